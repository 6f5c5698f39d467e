package engine

import (
	"slices"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/logqueue"
	"github.com/headgate/headgate/internal/rules"
)

// notePrices keeps what cost_from_response needs from the request, for [Verdict.Finish].
func (v *Verdict) notePrices(attributes *rules.Attributes) {
	for i := range v.Rules {
		if rule := v.Rules[i].Rule; rule.CostFromResponse != nil && v.intent == Track {
			attributes.NotePrices(rule, &v.prices)
		}
	}
}

// ReadsResponseBody reports whether Finish needs [Ending.Body].
func (v *Verdict) ReadsResponseBody() bool {
	return v.reservation != nil && slices.ContainsFunc(v.Rules, func(r Result) bool { return r.Rule.ReadsResponseBody() })
}

// reportedCost is the cost under a rule with cost_from_response.
func (end Ending) reportedCost(rule *rules.Rule, estimate headgate.Check) int64 {
	if end.of == nil {
		return estimate.Cost()
	}
	cost, gap := rule.CostFromResponse.Final(estimate.Cost(), end.of.prices, &rules.Response{Header: end.Header, Body: end.Body, ClientGone: end.clientGone})
	if gap != "" && !rules.IsTenantKey(estimate.Key()) { // the shared counter reports it
		end.of.engine.usageMissing(rule, gap)
	}
	return cost
}

func (e *Engine) usageMissing(rule *rules.Rule, gap string) {
	if e.hooks.usageMissing(rule, gap) {
		return
	}
	if _, logged := e.loggedGaps.LoadOrStore([2]string{rule.Name, gap}, true); !logged {
		logqueue.Default().Warn("a response gave no usage for cost_from_response, so its estimate stands; this is logged once",
			"rule", rule.Name, "reason", gap)
	}
}
