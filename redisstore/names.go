package redisstore

import (
	"cmp"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"hash"
	"strings"
	"sync"
)

// formatVersion is part of every key. docs/redis-format.md describes the format.
const formatVersion = "1"

var keyText = base64.RawURLEncoding

// digest stands for a key in Redis.
type digest [16]byte

func (d digest) String() string { return keyText.EncodeToString(d[:]) }

func parseDigest(text string) (d digest) {
	decoded, _ := keyText.DecodeString(text) // what is no digest names no counter
	copy(d[:], decoded)
	return d
}

// limitDigest stands for a limit's identity.
type limitDigest [12]byte

func digestLimit(identity string) limitDigest {
	sum := sha256.Sum256([]byte(identity))
	return limitDigest(sum[:])
}

// names makes the names of Redis keys.
type names struct {
	prefix  string // with the format's version
	hashers sync.Pool
}

type hasher struct {
	hash.Hash
	buffer [256]byte
}

func checkPrefix(prefix string) error {
	if strings.ContainsAny(prefix, "{}") {
		return fmt.Errorf("redisstore: the prefix may not hold { or }, which steer Cluster's slots: %q", prefix)
	}
	return nil
}

func newNames(prefix, secret string) *names {
	n := &names{prefix: cmp.Or(prefix, "headgate") + ":" + formatVersion + ":"}
	n.hashers.New = func() any {
		if secret == "" {
			return &hasher{Hash: sha256.New()}
		}
		return &hasher{Hash: hmac.New(sha256.New, []byte(secret))}
	}
	return n
}

func (n *names) digest(key string) digest {
	h := n.hashers.Get().(*hasher)
	defer n.hashers.Put(h)
	h.Reset()
	for key != "" {
		length := copy(h.buffer[:], key)
		h.Write(h.buffer[:length])
		key = key[length:]
	}
	return digest(h.Sum(h.buffer[:0]))
}

// appendTag appends the start of every name of a key's counters, which decides their slot.
func (n *names) appendTag(name []byte, key digest) []byte {
	name = append(append(name, n.prefix...), '{')
	return append(keyText.AppendEncode(name, key[:]), '}')
}

func (n *names) counter(key digest, limit limitDigest) string {
	name := append(n.appendTag(make([]byte, 0, 128), key), ':')
	return string(keyText.AppendEncode(name, limit[:]))
}

func (n *names) fleet() string { return n.prefix + "nodes" }
