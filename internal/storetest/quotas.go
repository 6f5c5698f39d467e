package storetest

import (
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/limits"
)

const day = 24 * hour

// monthly is 3 in each month that starts on a day. The clock starts on 1 March.
func monthly(anchor int) headgate.Limit {
	return headgate.FixedWindow("a", headgate.PerCalendar(3, headgate.Month, time.UTC)).WithAnchor(anchor, 0)
}

// quotas cover soft limits and anchors.
var quotas = map[string]scenario{
	"a soft limit admits and goes on counting": forEach(func(s *stage, algorithm string) {
		hard := Limit(algorithm, "a", 3, hour)
		soft := hard.Soft()
		if algorithm == limits.LeakyBucket {
			equal(s, "a soft queue", s.Allow(s.ctx, soft, "k").Reason, headgate.Invalid)
			return
		}
		equal(s, "admitted", s.admitted(soft, 5), 5)
		d := s.AllowN(s.ctx, soft, "k", 10)
		equal(s, "a cost above the capacity", [3]any{d.Allowed, d.Used(), d.Remaining}, [3]any{true, int64(15), int64(0)})

		s.AllowAll(s.ctx, soft.For("k"), Limit(algorithm, "closed", 0, hour).For("k"))
		equal(s, "used after another limit refused", s.Peek(s.ctx, soft, "k", 0).Used(), 15)
		equal(s, "the same counter under a hard limit", s.Allow(s.ctx, hard, "k").Reason, headgate.OverLimit)
		overall, _ := s.AllowAll(s.ctx, soft.For("k"), hard.For("k"))
		equal(s, "both in one group", overall.Reason, headgate.OverLimit)

		must(s, s.Block(s.ctx, soft, "k", minute))
		d = s.Allow(s.ctx, soft, "k")
		equal(s, "under a block", [2]any{d.Reason, d.RetryAfter}, [2]any{headgate.Blocked, minute})
	}),
	"a month from the 31st starts on a short month's last day": func(s *stage) {
		limit := monthly(31)
		for _, edge := range []time.Duration{30 * day, 60 * day, 91 * day} { // 31 March, 30 April, 31 May
			s.clock.Set(edge - time.Microsecond)
			s.admitted(limit, 3)
			equal(s, "the wait", s.Allow(s.ctx, limit, "k").RetryAfter, time.Microsecond)
			s.clock.Set(edge)
			equal(s, "admitted in the new window", s.admitted(limit, 4), 3)
		}
	},
	"a window in use runs to its end when the anchor changes": func(s *stage) {
		equal(s, "admitted", s.admitted(monthly(15), 2), 2)
		equal(s, "admitted under the new anchor", s.admitted(monthly(20), 2), 1)
		equal(s, "the wait", s.Allow(s.ctx, monthly(20), "k").RetryAfter, 14*day)
		s.clock.Set(14 * day)
		equal(s, "admitted in the short window", s.admitted(monthly(20), 4), 3)
		equal(s, "its length", s.Allow(s.ctx, monthly(20), "k").RetryAfter, 5*day)
	},
	"a settlement does not refund the window that a new anchor starts": func(s *stage) {
		r, _, _ := s.Reserve(s.ctx, monthly(15).For("k").WithCost(3))
		s.clock.Set(14 * day)
		equal(s, "admitted in the short window", s.admitted(monthly(20), 2), 2)
		must(s, r.Settle(s.ctx, monthly(15).For("k").WithCost(1)))
		equal(s, "used in it", s.Peek(s.ctx, monthly(20), "k", 0).Used(), 2)
	},
	"a block without the anchor starts no window": func(s *stage) {
		must(s, s.Block(s.ctx, monthly(1), "k", minute))
		s.clock.Set(minute)
		s.admitted(monthly(15), 3)
		equal(s, "the wait", s.Allow(s.ctx, monthly(15), "k").RetryAfter, 14*day-minute)
	},
	"a token carries its anchor": func(s *stage) {
		limit := monthly(15).Soft()
		r, _, _ := s.Reserve(s.ctx, limit.For("k").WithCost(5))
		token, err := r.Handoff(s.ctx, 20*day)
		must(s, err)
		s.clock.Set(14 * day)
		r, err = s.Resume(token)
		must(s, err)
		must(s, r.Settle(s.ctx, limit.For("k").WithCost(9)))
		d := s.Peek(s.ctx, limit, "k", 0)
		equal(s, "the new window", [2]any{d.Used(), d.ResetAfter}, [2]any{int64(4), 31 * day})
	},
}
