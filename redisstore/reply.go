package redisstore

import (
	"encoding/binary"
	"errors"
	"math"

	"github.com/headgate/headgate/internal/remote"
	"github.com/headgate/headgate/internal/store"
)

const numberBytes, ttlBytes = 8, 4

// noRoom stands in for the end of a block, in a counter that a full server could not make.
const noRoom = -1

var errReply = errors.New("redisstore: the script's reply is malformed; something else may be writing under this prefix")

// reply reads the answer of a script that decides.
type reply struct {
	rest  string
	short bool
}

func (r *reply) take(n int) string {
	if len(r.rest) < n {
		r.short, r.rest = true, string(make([]byte, n))
	}
	taken := r.rest[:n]
	r.rest = r.rest[n:]
	return taken
}

func (r *reply) number() int64 {
	return int64(math.Float64frombits(binary.LittleEndian.Uint64([]byte(r.take(numberBytes)))))
}

// readReply gives each call of a script the time, and the counters that it found.
func readReply(text string, calls []*remote.Call) error {
	r := reply{rest: text}
	now := r.number()
	for _, c := range calls {
		c.At = now
		for i := range c.Items {
			item := &c.Items[i]
			r.counter(&item.Found, item.Limit.Kind.ListsCharges())
			item.NoRoom = item.Found.BlockedUntil == noRoom
		}
	}
	if r.short || r.rest != "" {
		return errReply
	}
	return nil
}

func (r *reply) counter(c *store.Counter, listsCharges bool) {
	c.At, c.Units, c.Rest = r.number(), r.number(), r.number()
	c.Expires, c.BlockedUntil = c.At+r.number(), r.number()
	r.take(ttlBytes)
	if listsCharges {
		c.Charges = &remote.Summary{
			Units: c.Units, Expires: c.Expires, OldestExpires: max(c.Rest, r.number()),
			RoomAt: c.At + r.number(), UnitsAfter: r.number(), ExpiresAfter: c.At + r.number(), Found: r.take(1) != "\x00",
		}
	}
}
