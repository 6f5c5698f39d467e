package remote

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"hash"
	"sync"
)

// A Digest stands for a key outside this process: the start of its SHA-256, or of
// its HMAC under the fleet's secret. It is part of every stored format.
type Digest [16]byte

// AppendText appends the digest in unpadded URL-safe base64.
func (d Digest) AppendText(to []byte) []byte { return base64.RawURLEncoding.AppendEncode(to, d[:]) }

func (d Digest) String() string { return string(d.AppendText(nil)) }

func parseDigest(text string) (d Digest) {
	decoded, _ := base64.RawURLEncoding.DecodeString(text) // what is no digest names no counter
	copy(d[:], decoded)
	return d
}

type digester struct{ hashers sync.Pool }

type hasher struct {
	hash.Hash
	buffer [256]byte
}

func newDigester(secret string) *digester {
	d := new(digester)
	d.hashers.New = func() any {
		if secret == "" {
			return &hasher{Hash: sha256.New()}
		}
		return &hasher{Hash: hmac.New(sha256.New, []byte(secret))}
	}
	return d
}

func (d *digester) digest(key string) Digest {
	h := d.hashers.Get().(*hasher)
	defer d.hashers.Put(h)
	h.Reset()
	for key != "" {
		length := copy(h.buffer[:], key)
		h.Write(h.buffer[:length])
		key = key[length:]
	}
	return Digest(h.Sum(h.buffer[:0]))
}
