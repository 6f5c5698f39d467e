package storetest

import (
	"time"

	"github.com/headgate/headgate"
)

// operations cover what the vectors do not: modes, delays, blocks and saturation.
var operations = map[string]scenario{
	"each mode charges when it should": forEach(func(s *stage, algorithm string) {
		limit := Limit(algorithm, "a", 3, minute)
		ask := func(enforced, others int64) (headgate.Decision, []headgate.Decision) {
			return s.AllowAll(s.ctx,
				limit.For("enforce").WithCost(enforced),
				limit.For("shadow").WithCost(others).WithMode(headgate.Shadow),
				limit.For("dry").WithCost(others).WithMode(headgate.DryRun),
				limit.For("force").WithCost(others).WithMode(headgate.Force))
		}
		left := func() [4]int64 {
			return [4]int64{s.remaining(limit, "enforce"), s.remaining(limit, "shadow"), s.remaining(limit, "dry"), s.remaining(limit, "force")}
		}
		ask(2, 1)
		equal(s, "after an admitted group", left(), [4]int64{1, 2, 3, 2})

		overall, each := ask(2, 1)
		equal(s, "overall", overall.Reason, headgate.OverLimit)
		equal(s, "the shadow check fits", each[1].Allowed, true)
		equal(s, "its Remaining, uncharged", each[1].Remaining, 2)
		equal(s, "its Delay", each[1].Delay, 0)
		equal(s, "after a refused group", left(), [4]int64{1, 2, 3, 1})

		overall, each = ask(1, 3)
		equal(s, "admitted though others do not fit", overall.Allowed, true)
		equal(s, "shadow and force fit", each[1].Allowed || each[3].Allowed, false)
		equal(s, "after it", left(), [4]int64{0, 2, 3, 0})
		equal(s, "the forced key's debt", s.Peek(s.ctx, limit, "force", 0).Reason, headgate.OverLimit)
		equal(s, "its wait counts the charge", each[3].RetryAfter, s.Peek(s.ctx, limit, "force", 3).RetryAfter)
	}),
	"the overall answer is the tightest": func(s *stage) {
		short, long := Limit("fixed_window", "short", 1, second), Limit("fixed_window", "long", 2, hour)
		queue := headgate.LeakyBucket("queue", headgate.Per(1, second), 9)
		s.admitted(queue, 3)
		overall, _ := s.AllowAll(s.ctx, queue.For("k"), long.For("k"), short.For("k"))
		equal(s, "admitted: the least left", overall.Limit, short)
		equal(s, "with the longest delay", overall.Delay, 3*second)
		overall, _ = s.AllowAll(s.ctx, short.For("k"), long.For("k").WithCost(2))
		equal(s, "refused: the longest wait", overall.RetryAfter, hour)
		overall, _ = s.AllowAll(s.ctx, long.For("k").WithCost(2), short.For("k").WithCost(2))
		equal(s, "never is longest", overall.Reason, headgate.NeverFits)
		overall, each := s.AllowAll(s.ctx)
		equal(s, "no checks", overall.Allowed && len(each) == 0, true)
	},
	"checks on one counter act as one": forEach(func(s *stage, algorithm string) {
		free, pro := Limit(algorithm, "a", 5, minute), Limit(algorithm, "a", 50, minute)
		_, each := s.AllowAll(s.ctx, free.For("k"), free.For("k").WithCost(2))
		equal(s, "remaining", [2]int64{each[0].Remaining, each[1].Remaining}, [2]int64{2, 2})
		overall, _ := s.AllowAll(s.ctx, pro.For("k").WithCost(2), free.For("k"))
		equal(s, "under the tighter limit", overall.Reason, headgate.OverLimit)
		overall, _ = s.AllowAll(s.ctx, free.For("k"), free.For("k").WithMode(headgate.Shadow))
		equal(s, "with two modes", overall.Reason, headgate.Invalid)
		equal(s, "remaining after refusals", s.remaining(free, "k"), 2)
	}),
	"MaxDelay refuses uncharged": func(s *stage) {
		limit := headgate.LeakyBucket("a", headgate.Per(1, second), 9)
		s.admitted(limit, 5)
		check := limit.For("k").WithMaxDelay(2 * second)
		d, _ := s.AllowAll(s.ctx, check)
		equal(s, "wait", d.RetryAfter, 3*second)
		equal(s, "remaining", d.Remaining, 5)
		s.clock.Set(3*second - time.Microsecond)
		d, _ = s.AllowAll(s.ctx, check)
		equal(s, "a microsecond early", d.Allowed, false)
		s.clock.Set(3 * second)
		d, _ = s.AllowAll(s.ctx, check)
		equal(s, "delay", d.Delay, 2*second)
	},
	"a block refuses until it ends": forEach(func(s *stage, algorithm string) {
		limit := Limit(algorithm, "a", 2, minute)
		must(s, s.Block(s.ctx, limit, "k", hour))
		must(s, s.Block(s.ctx, limit, "k", second))
		s.clock.Set(10 * minute)
		d := s.Allow(s.ctx, limit, "k")
		equal(s, "reason", d.Reason, headgate.Blocked)
		equal(s, "wait, not shortened", d.RetryAfter, 50*minute)
		equal(s, "another key", s.Allow(s.ctx, limit, "other").Allowed, true)
		s.clock.Set(hour)
		equal(s, "admitted afterwards", s.admitted(limit, 3), 2)

		own := s.Peek(s.ctx, limit, "k", 1).RetryAfter
		must(s, s.Block(s.ctx, limit, "k", second))
		equal(s, "the limit's own wait is later", s.Allow(s.ctx, limit, "k").RetryAfter, own)
		must(s, s.Reset(s.ctx, limit, "k"))
		equal(s, "admitted after a reset", s.admitted(limit, 3), 2)
	}),
	"debt saturates and never wraps": forEach(func(s *stage, algorithm string) {
		limit := Limit(algorithm, "a", 1, 366*24*hour)
		for range 20 {
			must(s, s.Charge(s.ctx, limit, "k", 1e15))
			s.clock.Advance(second)
			d := s.Allow(s.ctx, limit, "k")
			equal(s, "refused with a wait", !d.Allowed && d.RetryAfter > 0 && d.ResetAfter > 0, true)
		}
	}),
	"a long log stays exact": func(s *stage) {
		limit := Limit("sliding_log", "a", 600, 10*minute)
		equal(s, "admitted", s.admittedAt(limit, every(second, 10*minute)...), 600)
		equal(s, "wait for 301", s.Peek(s.ctx, limit, "k", 301).RetryAfter, 301*second)
		must(s, s.Refund(s.ctx, limit, "k", 5, Start.Add(7*second)))
		equal(s, "wait after a refund", s.Peek(s.ctx, limit, "k", 2).RetryAfter, second)
		s.clock.Set(19 * minute)
		equal(s, "admitted once most expired", s.admitted(limit, 3), 3)
		equal(s, "remaining", s.remaining(limit, "k"), 538)
	},
}
