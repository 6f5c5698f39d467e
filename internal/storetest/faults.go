package storetest

import (
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/headgate/headgate"
)

const second, minute, hour = time.Second, time.Minute, time.Hour

// faults are mistakes that rate limiters are known to have shipped.
var faults = map[string]scenario{
	"remainders are not lost": func(s *stage) {
		equal(s, "admitted", s.admittedAt(Limit("token_bucket", "a", 10, 30*second), every(second, minute)...), 29)
	},
	"a very fast rate still limits": func(s *stage) {
		equal(s, "admitted", s.admitted(headgate.TokenBucket("a", headgate.Per(2_000_000_000, second), 1), 3), 1)
	},
	"a negative cost changes nothing": forEach(func(s *stage, algorithm string) {
		limit := Limit(algorithm, "a", 5, minute)
		s.admitted(limit, 2)
		d := s.AllowN(s.ctx, limit, "k", -1)
		equal(s, "reason", d.Reason, headgate.Invalid)
		failsWith(s, "AllowN", d.Err, headgate.ErrInvalid)
		failsWith(s, "Charge", s.Charge(s.ctx, limit, "k", -1), headgate.ErrInvalid)
		failsWith(s, "Refund", s.Refund(s.ctx, limit, "k", -1, s.clock.Now()), headgate.ErrInvalid)
		equal(s, "remaining", s.remaining(limit, "k"), 3)
	}),
	"a clock that steps back creates no units": forEach(func(s *stage, algorithm string) {
		equal(s, "admitted", s.admittedAt(Limit(algorithm, "a", 1, second), 10*second, 9*second, 10*second, 9*second, 10*second), 1)
	}),
	"the wait is not the whole window": func(s *stage) {
		for algorithm, want := range map[string]time.Duration{"fixed_window": 5 * second, "sliding_counter": 11 * second} {
			limit := Limit(algorithm, "a", 10, minute)
			s.clock.Set(0)
			s.admitted(limit, 10)
			s.clock.Set(55 * second)
			equal(s, algorithm, s.Allow(s.ctx, limit, "k").RetryAfter, want)
		}
	},
	"a short expiry does not round to nothing": func(s *stage) {
		equal(s, "admitted", s.admitted(headgate.TokenBucket("a", headgate.Per(3, second), 1), 10), 1)
	},
	"parallel calls do not all pass": forEach(func(s *stage, algorithm string) {
		var (
			callers  sync.WaitGroup
			admitted atomic.Int64
			left     [5]atomic.Int64
		)
		for range 100 {
			callers.Go(func() {
				if d := s.Allow(s.ctx, Limit(algorithm, "a", 5, minute), "k"); d.Allowed {
					admitted.Add(1)
					left[d.Remaining].Add(1)
				}
			})
		}
		callers.Wait()
		equal(s, "admitted", admitted.Load(), 5)
		for i := range left {
			equal(s, "callers told of one Remaining", left[i].Load(), 1)
		}
	}),
	"calls at one instant each count": func(s *stage) {
		equal(s, "admitted", s.admitted(Limit("sliding_log", "a", 5, minute), 20), 5)
	},
	"refusals use no quota": func(s *stage) {
		for _, algorithm := range []string{"fixed_window", "sliding_log"} {
			equal(s, algorithm, s.admittedAt(Limit(algorithm, "a", 100, minute), every(400*time.Millisecond, 3*minute)...), 300)
		}
	},
	"one limit does not drain another": forEach(func(s *stage, algorithm string) {
		for _, order := range []string{"site-first", "user-first"} {
			site, user := Limit(algorithm, order+":site", 10, minute), Limit(algorithm, order+":user", 2, minute)
			admitted := map[string]int{}
			for _, key := range strings.Split("AAAAAAAAAABB", "") {
				checks := []headgate.Check{site.For(""), user.For(key)}
				if order == "user-first" {
					checks[0], checks[1] = checks[1], checks[0]
				}
				if d, _ := s.AllowAll(s.ctx, checks...); d.Allowed {
					admitted[key]++
				}
			}
			equal(s, order+", A and B", [2]int{admitted["A"], admitted["B"]}, [2]int{2, 2})
			equal(s, order+", left for the site", s.remaining(site, ""), 6)
		}
	}),
	"a raised limit governs at once": func(s *stage) {
		s.admitted(Limit("token_bucket", "a", 1, hour), 1)
		equal(s, "admitted", s.admittedAt(headgate.TokenBucket("a", headgate.Per(3600, hour), 1), 3*second), 1)
	},
	"keys cannot steer a slot": func(s *stage) {
		site, user := Limit("token_bucket", "site", 10, minute), Limit("token_bucket", "user", 2, minute)
		for _, key := range []string{"a", "{}", "}x{", "\x00\r\n" + strings.Repeat("long", 1<<16)} {
			for i := range 3 {
				d, _ := s.AllowAll(s.ctx, site.For(""), user.For(key))
				must(s, d.Err)
				equal(s, "admitted", d.Allowed, i < 2)
			}
		}
	},
}
