package envoy_test

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/engine"
	"github.com/headgate/headgate/internal/envoy"
	"github.com/headgate/headgate/internal/remote/remotetest"
	"github.com/headgate/headgate/internal/testenv"
)

// Each of these calls needs more than one trip to the store.
func TestACallTakesOneTimeoutHoweverManyTripsItNeeds(t *testing.T) {
	const timeout = 100 * time.Millisecond
	for name, test := range map[string]struct {
		config string
		calls  []string
	}{
		"a repeated descriptor": {chargedConfig, []string{"site site site -> OK 9 8 7", "user user user -> OVER_LIMIT 1 0 over", "site#0 -> OK 7"}},
		"another quota":         {freeConfig, []string{"site small large -> OK 9 0 1", "site small large -> OK 8 over 0", "site#0 large#0 -> OK 8 0"}},
		"an overdraft":          {freeConfig, []string{"user#3 tokens#60 -> OVER_LIMIT over 40", "tokens#0 -> OK 40"}},
		"a refund":              {freeConfig, []string{"site#5 -> OK 5", "site#-2 -> OK 7", "site#-1 user -> OK 8 1", "site#0 -> OK 8"}},
		"a refund and a charge": {freeConfig, []string{"tokens#50 -> OK 50", "tokens#-10 tokens#30 -> OK 60 30", "tokens#0 -> OK 30"}},
	} {
		for condition, faults := range map[string]remotetest.Faults{"slow": {RoundTrip: 70 * time.Millisecond}, "stalled": {LoseRequests: true}} {
			t.Run(name+"/"+condition, func(t *testing.T) {
				testenv.OnVirtualTime(t, func(t *testing.T) {
					t.Cleanup(func() { time.Sleep(time.Minute) }) // for calls that outlast the store
					store := new(remotetest.Database).NewNode(t, nil)
					limiter := headgate.New(headgate.Config{Store: store, Nodes: 1, Timeout: timeout})
					defer limiter.Close()
					var degraded []bool
					service, err := envoy.New(engine.New(engine.Config{Limiter: limiter, Observers: []engine.Observer{
						func(_ context.Context, v *engine.Verdict) { degraded = append(degraded, v.Degraded) },
					}}), configDir(t, test.config), envoy.Options{})
					must(t, err)
					synctest.Wait()
					store.Set(faults)
					for _, line := range test.calls {
						start := time.Now()
						if (&fixture{Service: service, t: t}).expect(line); time.Since(start) > timeout {
							t.Errorf("%s took %v", line, time.Since(start))
						}
						time.Sleep(time.Second)
					}
					if want := slices.Repeat([]bool{faults.LoseRequests}, len(test.calls)); !slices.Equal(degraded, want) {
						t.Errorf("an observer heard degraded as %v, want %v", degraded, want)
					}
				})
			})
		}
	}
}
