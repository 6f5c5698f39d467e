package redisstore

import (
	"cmp"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"strings"

	"github.com/headgate/headgate/internal/remote"
)

// formatVersion is part of every key. docs/redis-format.md describes the format.
const formatVersion = "1"

// limitDigest stands for a limit's identity.
type limitDigest [12]byte

func digestLimit(identity string) limitDigest {
	sum := sha256.Sum256([]byte(identity))
	return limitDigest(sum[:])
}

// names makes the names of Redis keys.
type names struct {
	prefix string // with the format's version
}

func newNames(prefix string) names {
	return names{cmp.Or(prefix, "headgate") + ":" + formatVersion + ":"}
}

func checkPrefix(prefix string) error {
	if strings.ContainsAny(prefix, "{}") {
		return fmt.Errorf("redisstore: the prefix may not hold { or }, which steer Cluster's slots: %q", prefix)
	}
	return nil
}

// appendTag appends the start of every name of a key's counters, which decides their slot.
func (n names) appendTag(name []byte, key remote.Digest) []byte {
	name = append(append(name, n.prefix...), '{')
	return append(key.AppendText(name), '}')
}

func (n names) counter(key remote.Digest, limit limitDigest) string {
	name := append(n.appendTag(make([]byte, 0, 128), key), ':')
	return string(base64.RawURLEncoding.AppendEncode(name, limit[:]))
}

// probe is a key that is never written. With a tag, it hashes as the key of that name does.
func (n names) probe(tag string, number int) string {
	if tag != "" {
		tag = "{" + tag + "}"
	}
	// The digest spreads the names under hashes that map similar ones alike.
	sum := sha256.Sum256([]byte{byte(number)})
	return n.prefix + "probe:" + base64.RawURLEncoding.EncodeToString(sum[:6]) + tag + base64.RawURLEncoding.EncodeToString(sum[6:12])
}

func (n names) fleet() string { return n.prefix + "nodes" }
