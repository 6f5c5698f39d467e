package limits

import (
	"testing"
	"time"

	"github.com/headgate/headgate"
)

func TestASpecBuildsTheLimitThatItDescribes(t *testing.T) {
	perSecond := headgate.Per(10, time.Second)
	for want, limit := range map[string]headgate.Limit{
		"10/s, burst 100": headgate.TokenBucket("a", perSecond, 100).WithFailureMode(headgate.FailClosed),
		"10/s, queue 5":   headgate.LeakyBucket("a", perSecond, 5),
		"10/s, queue 0":   headgate.LeakyBucket("a", perSecond, 0),
		"7/month":         headgate.FixedWindow("a", headgate.PerCalendar(7, headgate.Month, nil)),
		"10/s":            headgate.SlidingLog("a", perSecond),
		"3 in flight":     headgate.Concurrency("a", 3).WithLease(time.Minute),
	} {
		spec := SpecOf(limit)
		built, err := spec.Build()
		if err != nil || spec.String() != want || built.String() != limit.String() ||
			built.Capacity() != limit.Capacity() || built.FailureMode() != limit.FailureMode() {
			t.Errorf("%v is described as %q and built as %v (%v), want %q", limit, spec, built, err, want)
		}
	}
}
