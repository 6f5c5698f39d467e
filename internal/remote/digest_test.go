package remote

import (
	"crypto/sha256"
	"strings"
	"testing"
)

func TestAKeysDigestIsTheSameHotOrCold(t *testing.T) {
	d := newDigester("")
	for length := range 2 * longestHotKey {
		key := strings.Repeat("k", length)
		sum := sha256.Sum256([]byte(key))
		for call := range 3 {
			if got := d.digest(key); got != Digest(sum[:]) {
				t.Fatalf("call %d for a key of %d bytes: got %s", call, length, got)
			}
		}
	}
}
