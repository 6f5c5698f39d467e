package engine

import (
	"testing"
	"time"

	"github.com/headgate/headgate/internal/remote/remotetest"
	"github.com/headgate/headgate/internal/rules"
)

func TestAnIdleNodeIsNotDegradedByAFailureThatIsLongPast(t *testing.T) {
	for idle, want := range map[time.Duration]bool{time.Second: true, time.Minute: false} {
		onAFleet(t, "rules: [{name: r, rate: 1/s, on_failure: deny}]", func(t *testing.T, a, _ *Engine, link *remotetest.Node) {
			link.Set(remotetest.Faults{Down: true})
			must(a.Decide(t.Context(), &rules.Request{}, Once))
			link.Set(remotetest.Faults{})
			time.Sleep(idle)
			if must(a.Decide(t.Context(), &rules.Request{}, Once)); a.Limiter().Stats().Degraded != want {
				t.Errorf("%v after a failure, degraded should be %v", idle, want)
			}
		})
	}
}
