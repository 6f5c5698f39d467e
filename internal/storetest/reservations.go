package storetest

import (
	"context"
	"encoding/base64"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/headgate/headgate"
)

// slots has a lease so long that no renewal falls within a test.
var slots = headgate.Concurrency("slots", 2).WithLease(hour)

func (s *stage) reserve(checks ...headgate.Check) *headgate.Reservation {
	s.Helper()
	r, d, _ := s.Reserve(s.ctx, checks...)
	if !d.Allowed || d.Err != nil {
		s.Fatalf("Reserve: %+v", d)
	}
	return r
}

func (s *stage) handOff(r *headgate.Reservation, ttl time.Duration) string {
	s.Helper()
	token, err := r.Handoff(s.ctx, ttl)
	must(s, err)
	return token
}

func (s *stage) resume(token string) *headgate.Reservation {
	s.Helper()
	r, err := s.Resume(token)
	must(s, err)
	return r
}

var reservations = map[string]scenario{
	"settling corrects each estimate once": forEach(func(s *stage, algorithm string) {
		down, up, kept := Limit(algorithm, "down", 100, minute), Limit(algorithm, "up", 100, minute), Limit(algorithm, "kept", 100, minute)
		r := s.reserve(down.For("a").WithCost(60), up.For("b").WithCost(60), kept.For("a").WithCost(5))
		failsWith(s, "a check that was not reserved", r.Settle(s.ctx, down.For("b")), headgate.ErrInvalid)
		ended, cancel := context.WithCancel(s.ctx)
		cancel()
		must(s, r.Settle(ended, down.For("a").WithCost(10), up.For("b").WithCost(130)))
		failsWith(s, "again", r.Settle(s.ctx, down.For("a").WithCost(0)), headgate.ErrSettled)
		equal(s, "settled down", s.remaining(down, "a"), 90)
		equal(s, "settled up, into debt", s.Peek(s.ctx, up, "b", 0).Reason, headgate.OverLimit)
		equal(s, "not named", s.remaining(kept, "a"), 95)
	}),
	"a late refund credits no new window": func(s *stage) {
		limit := Limit("fixed_window", "a", 100, minute)
		r := s.reserve(limit.For("k").WithCost(60))
		s.clock.Set(minute)
		s.admitted(limit, 10)
		must(s, r.Settle(s.ctx, limit.For("k").WithCost(0)))
		equal(s, "remaining", s.remaining(limit, "k"), 90)
	},
	"slots join a group": func(s *stage) {
		rate := Limit("fixed_window", "a", 3, minute)
		equal(s, "Allow takes no slot", s.Allow(s.ctx, slots, "k").Reason, headgate.Invalid)
		first := s.reserve(slots.For("k"), rate.For("site"))
		s.reserve(slots.For("k"), rate.For("site"))
		r, d, _ := s.Reserve(s.ctx, slots.For("k"), rate.For("site"))
		equal(s, "a third", r == nil && d.Reason == headgate.OverLimit && d.Limit == slots, true)
		equal(s, "which drains no rate", s.remaining(rate, "site"), 1)
		must(s, first.Settle(s.ctx))
		_, d, _ = s.Reserve(s.ctx, slots.For("k"), rate.For("site").WithCost(2))
		equal(s, "over the rate", d.Limit, rate)
		equal(s, "which holds no slot", s.remaining(slots, "k"), 1)
	},
	"a dead holder's slots return, and its late release frees nothing": func(s *stage) {
		dead := s.reserve(slots.For("k").WithCost(2))
		s.clock.Set(hour - time.Microsecond)
		equal(s, "before the lease ends", s.remaining(slots, "k"), 0)
		s.clock.Set(hour)
		s.reserve(slots.For("k").WithCost(2))
		must(s, dead.Settle(s.ctx))
		equal(s, "after the late release", s.remaining(slots, "k"), 0)
	},
	"a token settles once, however many try": func(s *stage) {
		user, site := Limit("sliding_log", "user", 100, minute), Limit("token_bucket", "site", 100, minute)
		token := s.handOff(s.reserve(user.For("k").WithCost(60), site.For("").WithCost(10), slots.For("k")), minute)
		var (
			settlers sync.WaitGroup
			settled  atomic.Int64
		)
		for range 10 {
			r := s.resume(token)
			settlers.Go(func() {
				if r.Settle(s.ctx, user.For("k").WithCost(50), site.For("").WithCost(20)) == nil {
					settled.Add(1)
				}
			})
		}
		settlers.Wait()
		equal(s, "somebody settled", settled.Load() > 0, true)
		equal(s, "left", [3]int64{s.remaining(user, "k"), s.remaining(site, ""), s.remaining(slots, "k")}, [3]int64{50, 80, 2})
		failsWith(s, "once more", s.resume(token).Settle(s.ctx), headgate.ErrSettled)
	},
	"an unsettled token stays charged while its slot expires": func(s *stage) {
		zone := time.FixedZone("somewhere", 3600)
		quota := headgate.FixedWindow("quota", headgate.PerCalendar(100, headgate.Month, zone))
		token := s.handOff(s.reserve(quota.For("k").WithCost(60), slots.For("k")), minute)
		s.clock.Set(50 * second)
		must(s, s.resume(token).Renew(s.ctx, minute))
		s.clock.Set(100 * second)
		equal(s, "slots, renewed", s.remaining(slots, "k"), 1)
		equal(s, "the token's limit", s.remaining(s.resume(token).Checks()[0].Limit(), "k"), 40)
		s.clock.Set(110 * second)
		failsWith(s, "Renew", s.resume(token).Renew(s.ctx, minute), headgate.ErrSettled)
		failsWith(s, "Settle", s.resume(token).Settle(s.ctx, quota.For("k").WithCost(0)), headgate.ErrSettled)
		equal(s, "left", [2]int64{s.remaining(quota, "k"), s.remaining(slots, "k")}, [2]int64{40, 2})
	},
	"an altered token settles nothing": func(s *stage) {
		limit := Limit("token_bucket", "a", 100, minute)
		s.admitted(limit, 30)
		payload, err := base64.RawURLEncoding.DecodeString(s.handOff(s.reserve(limit.For("k").WithCost(11)), minute))
		must(s, err)
		altered := s.resume(base64.RawURLEncoding.EncodeToString([]byte(strings.Replace(string(payload), `"c":11`, `"c":99`, 1))))
		equal(s, "the altered cost", altered.Checks()[0].Cost(), 99)
		failsWith(s, "Settle", altered.Settle(s.ctx, limit.For("k").WithCost(0)), headgate.ErrSettled)
		equal(s, "remaining", s.remaining(limit, "k"), 59)
		_, err = s.Resume("not a token")
		failsWith(s, "Resume", err, headgate.ErrInvalid)
	},
}
