package headgate_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/testenv"
)

func noon() time.Time { return time.Date(2027, time.March, 1, 12, 0, 0, 0, time.UTC) }

func Example() {
	ctx, apiKey := context.Background(), "k1"

	limiter := headgate.New(headgate.Config{}) // in memory
	defer limiter.Close()

	perKey := headgate.TokenBucket("api", headgate.Per(10, time.Second), 100)
	if d := limiter.Allow(ctx, perKey, apiKey); d.Allowed {
		fmt.Println(d.Remaining, "left")
	} else {
		fmt.Println("come back in", d.RetryAfter)
	}
	// Output: 99 left
}

func ExampleLimiter_AllowAll() {
	ctx, limiter := context.Background(), headgate.New(headgate.Config{Clock: noon})
	defer limiter.Close()

	site := headgate.SlidingCounter("site", headgate.Per(1000, time.Minute))
	tokens := headgate.FixedWindow("tokens", headgate.PerCalendar(500, headgate.Day, time.UTC))
	for range 2 {
		overall, each := limiter.AllowAll(ctx, site.For(""), tokens.For("k1").WithCost(300))
		fmt.Println(overall.Allowed, overall.RetryAfter, each[0].Remaining)
	}
	// Output:
	// true 0s 999
	// false 12h0m0s 999
}

func ExampleLimiter_Wait() {
	limiter := headgate.New(headgate.Config{})
	defer limiter.Close()

	vendor := headgate.LeakyBucket("vendor", headgate.Per(1, time.Minute), 50)
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	fmt.Println(limiter.Wait(ctx, vendor.For("")))
	fmt.Println(errors.Is(limiter.Wait(ctx, vendor.For("")), headgate.ErrDeadline))
	// Output:
	// <nil>
	// true
}

func ExampleLimiter_Reserve() {
	ctx, limiter := context.Background(), headgate.New(headgate.Config{Clock: noon})
	defer limiter.Close()

	tokens := headgate.SlidingLog("tokens", headgate.Per(1000, time.Minute))
	slots := headgate.Concurrency("slots", 4)
	r, d, _ := limiter.Reserve(ctx, tokens.For("k1").WithCost(600), slots.For("k1"))
	if d.Allowed {
		// Do the work, and learn that it took 250 tokens.
		err := r.Settle(ctx, tokens.For("k1").WithCost(250))
		fmt.Println(limiter.Peek(ctx, tokens, "k1", 1).Remaining, err)
	}
	// Output: 750 <nil>
}

func ExampleParseRate() {
	rate, err := headgate.ParseRate("100 per 15 minutes")
	fmt.Println(rate, err)
	// Output: 100/15m <nil>
}

func TestTheManualQuotesTheExamples(t *testing.T) {
	testenv.Quotes(t, "README.md", "go", "example_test.go")
	testenv.Quotes(t, "docs/library.md", "go", "example_test.go")
}
