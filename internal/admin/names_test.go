package admin

import (
	"testing"

	"github.com/headgate/headgate/internal/engine"
	"github.com/headgate/headgate/internal/rules"
)

func TestARuleWithAShedderNameIsOperatedApart(t *testing.T) {
	n := start(t, nil, "{rules: [{name: fleet_shedder, key: ip, rate: 1/hour}], shedders: {fleet: {capacity: 9}}}", envoyConfig)
	reason := func() string {
		v := n.decide(rules.Request{IP: rules.ParseAddr("192.0.2.1")}, engine.Track)
		must(t, v.Finish(t.Context(), engine.Ending{}))
		return v.Reason
	}
	n.act(n, "rule", `{"rule": "fleet_shedder", "mode": "off", "reason": "r"}`)
	if first, second := reason(), reason(); first != "" || second != engine.OverLimit {
		t.Fatalf("with the shedder off, the rule said %q and %q", first, second)
	}
	n.listed("fleet_shedder#rule", 1)
	n.act(n, "block", `{"rule": "fleet_shedder#rule", "key": "192.0.2.1", "reason": "r"}`)
	if got := reason(); got != engine.Blocked {
		t.Errorf("after a block: %q", got)
	}
	n.act(n, "rule", `{"rule": "fleet_shedder#rule", "mode": "off", "reason": "r"}`)
	if got := reason(); got != "" {
		t.Errorf("with the rule off: %q", got)
	}
}

func TestAnEnvoyRuleWithAPolicyRuleNameIsOperatedApart(t *testing.T) {
	n := start(t, nil, "rules: [{name: shop.user, rate: 0/hour}]", envoyConfig)
	n.act(n, "rule", `{"rule": "shop.user", "mode": "off", "reason": "r"}`)
	n.envoyAdmits("192.0.2.1", 2, 3)
	n.listed("shop.user#envoy", 1)
	n.act(n, "rule", `{"rule": "shop.user", "undo": true}`)
	n.act(n, "override", `{"rule": "shop.user#envoy", "key": "shop,user=canary\\,a\\=b\\\\c", "unlimited": true, "reason": "r"}`)
	n.act(n, "rule", `{"rule": "shop.user#envoy", "mode": "shadow", "reason": "r"}`)
	if n.envoyAdmits("192.0.2.2", 2, 2); n.decide(rules.Request{}, engine.Once).Allowed {
		t.Error("the policy's rule followed the changes to Envoy's")
	}
}
