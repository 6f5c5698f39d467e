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

func ExampleLimit_Soft() {
	ctx, limiter := context.Background(), headgate.New(headgate.Config{})
	defer limiter.Close()

	quota := headgate.FixedWindow("monthly", headgate.PerCalendar(1000, headgate.Month, time.UTC)).WithAnchor(31, 0).Soft()
	d := limiter.AllowN(ctx, quota, "acme", 1200)
	fmt.Println(d.Allowed, d.Used()-quota.Capacity())
	// Output: true 200
}

func TestTheBillingPageQuotesTheExample(t *testing.T) {
	testenv.Quotes(t, "docs/billing.md", "go", "quota_test.go")
}

func TestAnAnchorMustSuitItsLimit(t *testing.T) {
	per := func(unit headgate.CalendarUnit) headgate.Limit {
		return headgate.FixedWindow("a", headgate.PerCalendar(1, unit, nil))
	}
	for i, limit := range []headgate.Limit{
		per(headgate.Month).WithAnchor(0, 0), per(headgate.Month).WithAnchor(32, 0), per(headgate.Week).WithAnchor(8, 0), per(headgate.Day).WithAnchor(1, time.Hour),
		per(headgate.Month).WithAnchor(1, 24*time.Hour), per(headgate.Month).WithAnchor(1, -time.Second), per(headgate.Month).WithAnchor(1, time.Millisecond),
		headgate.FixedWindow("a", headgate.Per(1, time.Hour)).WithAnchor(2, 0),
	} {
		if invalid, ok := errors.AsType[*headgate.InvalidError](limit.Validate()); !ok || invalid.Field != "anchor" {
			t.Errorf("limit %d: %v", i, limit.Validate())
		}
	}
}
