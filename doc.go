// Package headgate limits rates and concurrency, exactly, in one process or
// across a fleet.
//
// A [Limit] says how much is allowed, by one of five algorithms. A [Limiter]
// keeps the counters, in memory or in a [Store], and answers with a [Decision]:
//
//	limiter := headgate.New(headgate.Config{})
//	defer limiter.Close()
//
//	perKey := headgate.TokenBucket("api", headgate.Per(10, time.Second), 100)
//	if d := limiter.Allow(ctx, perKey, apiKey); !d.Allowed {
//		// come back after d.RetryAfter
//	}
//
// Time is counted in whole microseconds and units in integers, so every store
// gives the same answer, digit for digit. A refusal charges nothing.
//
// Package filestore keeps counters across restarts.
// Packages redisstore and pgstore share limits between nodes. Packages httplimit and
// grpclimit put them in front of handlers and behind clients.
package headgate
