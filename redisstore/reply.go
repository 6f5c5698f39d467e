package redisstore

import (
	"encoding/binary"
	"errors"
	"math"

	"github.com/headgate/headgate/internal/algorithm"
	"github.com/headgate/headgate/internal/store"
)

const numberBytes, ttlBytes = 8, 4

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

// counters appends the counters of a call as it found them, not yet advanced.
func (r *reply) counters(to []store.Counter, items []item) []store.Counter {
	for i := range items {
		var c store.Counter
		c.At, c.Units, c.Rest = r.number(), r.number(), r.number()
		c.Expires, c.BlockedUntil = c.At+r.number(), r.number()
		r.take(ttlBytes)
		if items[i].Limit.Kind.ListsCharges() {
			c.Charges = &summary{
				units: c.Units, expires: c.Expires, oldestExpires: c.Rest,
				roomAt: c.At + r.number(), unitsAfter: r.number(), expiresAfter: c.At + r.number(), found: r.take(1) != "\x00",
			}
		}
		to = append(to, c)
	}
	return to
}

// summary stands in for a charge list that stays in Redis. It knows the answers to
// the questions of one item, until the oldest entry expires.
type summary struct {
	units, expires int64
	oldestExpires  int64
	roomAt         int64 // when the item's cost fits

	found                    bool // by the item's refund
	unitsAfter, expiresAfter int64
}

func (s *summary) Read(int64) (units, expires int64) { return s.units, s.expires }
func (s *summary) Wait(now, _ int64) int64           { return s.roomAt - now }

func (s *summary) Add(int64, algorithm.Entry) {}

func (s *summary) Remove(int64, algorithm.Entry) bool {
	s.units, s.expires = s.unitsAfter, s.expiresAfter
	return s.found
}
