package engine

import (
	"context"
	"testing"
	"time"

	"github.com/headgate/headgate/internal/remote/remotetest"
	"github.com/headgate/headgate/internal/rules"
)

const unlimitedMonth = "rules: [" + meteredMonth + ", rate_from: attr.quota, cost_from_response: X-Used, on_failure: deny}]"

func unlimitedTenant(cost int64) *rules.Request {
	r := tenant("", cost)
	r.Attrs["quota"] = "unlimited"
	return r
}

func costing(cost int64) Ending { return Ending{Costs: map[string]int64{"m": cost}} }

func TestAnUnlimitedKeyIsBilledItsFinalCostsDuringAnOldLockout(t *testing.T) {
	onEachKindOfStore(t, unlimitedMonth, func(t *testing.T, e *Engine) {
		ctx := t.Context()
		must(0, e.Block(ctx, "m", []string{"acme"}, time.Hour))
		must(e.Decide(ctx, unlimitedTenant(1), Once))
		must(0, must(e.Decide(ctx, unlimitedTenant(100), Track)).Finish(ctx, costing(2)))
		must(0, e.Settle(ctx, must(e.Decide(ctx, unlimitedTenant(1), Reserve)).Handoff(ctx, time.Minute), costing(4)))
		wantTotals(t, e, "01-01 02-01 7")
		if used := must(e.Decide(ctx, tenant("", 1), Peek)).Used; used != 7 {
			t.Errorf("the counter has %d", used)
		}
	})
}

func TestAnUnlimitedKeyIsBilledItsFinalCostInAnOutageUnderDeny(t *testing.T) {
	onAFleet(t, unlimitedMonth, func(t *testing.T, a, _ *Engine, link *remotetest.Node) {
		link.Set(remotetest.Faults{Down: true})
		must(0, must(a.Decide(t.Context(), unlimitedTenant(100), Track)).Finish(t.Context(), costing(2)))
		link.Set(remotetest.Faults{})
		wantTotals(t, a, "01-01 02-01 2")
	})
}

func TestAnUnlimitedKeyIsNotBilledForAClientThatHasLeft(t *testing.T) {
	onEachKindOfStore(t, unlimitedMonth, func(t *testing.T, e *Engine) {
		gone, leave := context.WithCancel(t.Context())
		leave()
		must(e.Decide(gone, unlimitedTenant(100), Track))
		wantTotals(t, e)
	})
}
