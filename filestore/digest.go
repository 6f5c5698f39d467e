package filestore

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"

	"github.com/headgate/headgate/internal/memory"
	"github.com/headgate/headgate/internal/store"
)

// A secret is drawn once for a directory, so that clients cannot choose keys that collide.
type secret [16]byte

// A digest stands for a key under every limit.
type digest [16]byte

// hashOf allocates nothing for a short text.
func hashOf(prefix [16]byte, text string) [sha256.Size]byte {
	return sha256.Sum256(append(append(make([]byte, 0, 128), prefix[:]...), text...))
}

func (s secret) digest(key string) digest {
	sum := hashOf(s, key)
	return digest(sum[:])
}

func (d digest) String() string { return base64.RawURLEncoding.EncodeToString(d[:]) }

func parseDigest(text string) (d digest) {
	decoded, _ := base64.RawURLEncoding.DecodeString(text) // what is no digest names no counter
	copy(d[:], decoded)
	return d
}

// under names the key's counter under a limit.
func (d digest) under(limit *store.Limit) memory.RowID {
	sum := hashOf(d, limit.Identity)
	return rowID(sum[:])
}

const rowIDBytes = 10

func rowID(from []byte) memory.RowID {
	return memory.RowID{Hash: binary.BigEndian.Uint64(from), Tag: binary.BigEndian.Uint16(from[8:])}
}
