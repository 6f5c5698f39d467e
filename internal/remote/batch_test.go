package remote

import (
	"testing"
	"time"

	"github.com/headgate/headgate/internal/store"
	"github.com/headgate/headgate/internal/testenv"
)

func TestALateBatchWakesItsCallersBeforeAnyOfThemGivesUp(t *testing.T) {
	for _, earlier := range []time.Duration{0, time.Microsecond, wakeEarly, 30 * time.Millisecond} {
		testenv.OnVirtualTime(t, func(t *testing.T) {
			first := &store.Request{GiveUp: time.Now().Add(100 * time.Millisecond)}
			second := &store.Request{GiveUp: first.GiveUp.Add(-earlier)}
			b := newBatch(first)
			b.prepareForWaiting(first)
			b.add(first, nil)
			b.add(second, nil)
			<-b.wake
			if left := time.Until(second.GiveUp); left < 0 || left > wakeEarly {
				t.Errorf("a caller that gives up %v earlier woke with %v left", earlier, left)
			}
		})
	}
}
