package engine

import (
	"testing"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/rules"
)

func TestAConcurrencyRuleMayHaveAnInternalName(t *testing.T) {
	for name, fleet := range map[string]string{"fleet:total": "fleet", "fleet:unreserved": "fleet", "eu:total": "eu", "headgate:tickets": "fleet"} {
		t.Run(name, func(t *testing.T) {
			text := `{rules: [{name: "` + name + `", algorithm: concurrency, max: 2}], shedders: {fleet: {capacity: 9, name: ` + fleet + `}},
				priorities: [{priority: critical, match: {path: /pay}}]}`
			onEachStore(t, text, func(t *testing.T, a, b *Engine) {
				token := reserve(t, a, "200 "+name+":1")
				critical := must(a.Decide(t.Context(), &rules.Request{Path: "/pay"}, Track))
				expect(t, b, Track, "429 "+name+":0:over_limit")
				if d := a.Limiter().Peek(t.Context(), headgate.Concurrency(fleet+":total", 9), "", 0); d.Remaining != 7 {
					t.Errorf("the shedder's own counter has %d left, want 7", d.Remaining)
				}
				must(0, b.Settle(t.Context(), token, Ending{Status: 200}))
				must(0, critical.Finish(t.Context(), Ending{Status: 200}))
				expect(t, a, Peek, "200 "+name+":2")
			})
		})
	}
}

func TestSettlingFindsTheRuleAndNotTheShedder(t *testing.T) {
	for _, name := range []string{"fleet:total", "envoy:descriptor"} {
		text := `{rules: [{name: "` + name + `", rate: 10/min, count_status: 401, block_for: 1h}], shedders: {fleet: {capacity: 1, reserved: 0}}}`
		onEachStore(t, text, func(t *testing.T, a, b *Engine) {
			must(0, b.Settle(t.Context(), reserve(t, a, "200 "+name+":9"), Ending{Status: 200}))
			must(0, b.Settle(t.Context(), reserve(t, a, "200 "+name+":9"), Ending{Status: 401}))
			must(0, b.Settle(t.Context(), reserve(t, a, "200 "+name+":8"), Ending{Costs: map[string]int64{name: 4}}))
			expect(t, a, Peek, "200 "+name+":5")
		})
	}
}

func TestARuleKeepsItsCountersUnlessTheyWouldClash(t *testing.T) {
	for text, keeps := range map[string]bool{
		`rules: [{name: "fleet:total", algorithm: concurrency, max: 1}]`:                                  true,
		`{rules: [{name: "fleet:total", rate: 1/s}], shedders: {fleet: {capacity: 1}}}`:                   true,
		`{rules: [{name: "eu:total", algorithm: concurrency, max: 1}], shedders: {fleet: {capacity: 1}}}`: true,
		`rules: [{name: "envoy:blocked", rate: 1/s}]`:                                                     true,
		`rules: [{name: "envoy:descriptor", rate: 1/s}]`:                                                  false,
	} {
		if rule := must(rules.Parse("policy.yaml", []byte(text))).Rules[0]; (rule.Limit.Name() == rule.Name) != keeps {
			t.Errorf("%s counts under %s", text, rule.Limit.Name())
		}
	}
	e := newEngine(t, `rules: [{name: "envoy:descriptor", key: attr.k, algorithm: fixed_window, rate: 1/min}]`)
	must(e.DecideKey(t.Context(), "envoy:descriptor", []string{"shop,user=a"}, &rules.Request{}, Once))
	if !e.Limiter().Allow(t.Context(), headgate.FixedWindow(rules.EnvoyLimit, headgate.Per(1, time.Minute)), "shop,user=a").Allowed {
		t.Error("a request under the policy used up a descriptor's limit")
	}
}
