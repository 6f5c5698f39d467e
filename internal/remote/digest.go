package remote

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"hash"
	"hash/maphash"
	"strings"
	"sync"
	"sync/atomic"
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

// longestHotKey bounds the memory that the cache of digests holds.
const longestHotKey = 256

// A digester caches the digests of hot keys, for which hashing is a tenth of a call's work.
type digester struct {
	hashers sync.Pool
	seed    maphash.Seed
	slots   [64]digestSlot
}

// A digestSlot takes a key that misses twice in a row, so that most cold keys allocate nothing.
type digestSlot struct {
	hot      atomic.Pointer[hotKey]
	lastMiss atomic.Uint64
}

type hotKey struct {
	key    string
	digest Digest
}

type hasher struct {
	hash.Hash
	buffer [256]byte
}

func newDigester(secret string) *digester {
	d := &digester{seed: maphash.MakeSeed()}
	d.hashers.New = func() any {
		if secret == "" {
			return &hasher{Hash: sha256.New()}
		}
		return &hasher{Hash: hmac.New(sha256.New, []byte(secret))}
	}
	return d
}

func (d *digester) digest(key string) Digest {
	if len(key) > longestHotKey {
		return d.compute(key)
	}
	sum := maphash.String(d.seed, key)
	slot := &d.slots[sum%uint64(len(d.slots))]
	if hot := slot.hot.Load(); hot != nil && hot.key == key {
		return hot.digest
	}
	digest := d.compute(key)
	if slot.lastMiss.Swap(sum) == sum {
		slot.hot.Store(&hotKey{strings.Clone(key), digest})
	}
	return digest
}

func (d *digester) compute(key string) Digest {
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
