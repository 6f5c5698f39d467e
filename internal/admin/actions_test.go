package admin

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/headgate/headgate/internal/engine"
	"github.com/headgate/headgate/internal/redistest"
	"github.com/headgate/headgate/internal/rules"
	"github.com/headgate/headgate/internal/testenv"
)

func TestResetTouchesOneRuleUnlessAsked(t *testing.T) {
	onBothStores(t, policy, func(t *testing.T, worker, operator *node) {
		worker.admits(withKey(secret), 4, 6)
		key := operator.listed("api", 2)
		if shadow := operator.listed("trial", 3); key.Key != rules.Mask(secret) || key.Shadow || !shadow.Shadow {
			t.Fatalf("listed %+v and %+v", key, shadow)
		}
		left := func(target string, want ...int64) {
			t.Helper()
			var got []int64
			for _, finding := range ask[Explanation](operator, "POST /v1/explain", target).Rules {
				got = append(got, finding.Usage.Remaining)
			}
			if !slices.Equal(got, want) {
				t.Fatalf("%s has %v left, want %v", target, got, want)
			}
		}
		byID := fmt.Sprintf(`{"id": %q}`, key.ID)
		left(byID, 0, 96, 0)
		left(`{"key": "`+secret+`"}`, 0, 96, 0)
		left(`{"key": "`+key.Key+`", "rule": "quota"}`, 96)
		operator.act(worker, "reset", byID)
		left(byID, 4, 96, 0)
		operator.act(worker, "reset", fmt.Sprintf(`{"id": %q, "all_rules": true}`, key.ID))
		left(byID, 4, 100, 3)
	})
}

func TestResetLiftsALockoutAndItsCountOfFailures(t *testing.T) {
	onBothStores(t, strings.Replace(policy, "rate: 1/hour, count_status", "rate: 2/hour, count_status", 1), func(t *testing.T, worker, operator *node) {
		login := rules.Request{Method: "POST", Path: "/login", IP: rules.ParseAddr("2001:db8::1")}
		worker.admits(login, 2, 3)
		key := operator.listed("login", 1)
		if e := ask[Explanation](operator, "POST /v1/explain", `{"key": "2001:db8::2"}`); key.Key != "2001:db8::/64" || e.under("login").Verdict != "refuses: locked out for 1d" {
			t.Fatalf("listed %+v, explained %+v", key, e)
		}
		operator.act(worker, "reset", fmt.Sprintf(`{"id": %q}`, key.ID))
		testenv.Await(t, "the refusal to be forgotten", func() bool { return worker.decide(login, engine.Once).Allowed })
		worker.admits(login, 1, 2)
	})
}

func TestOverridesAndBlocks(t *testing.T) {
	onBothStores(t, policy, func(t *testing.T, worker, operator *node) {
		const target = `"rule": "api", "key": "` + secret + `"`
		worker.admits(withKey(secret), 4, 5)
		made := operator.act(worker, "override", `{`+target+`, "rate": "5/hour", "reason": "for `+secret+`", "by": "ops"}`).Changes[0]
		if made.Effect != "5/hour, burst 10" || made.Ends.Sub(made.Made) != time.Hour || made.Reason != "for "+made.Key {
			t.Errorf("made %+v", made)
		}
		worker.admits(withKey(secret), 6, 7)
		worker.admits(withKey("somebody else"), 4, 5)

		operator.act(worker, "override", `{`+target+`, "unlimited": true, "reason": "r"}`)
		worker.admits(withKey(secret), 20, 20)

		operator.act(worker, "block", `{`+target+`, "duration_ms": 864000000, "reason": "r"}`)
		if v := worker.decide(withKey(secret), engine.Track); v.Status() != http.StatusTooManyRequests || v.Reason != engine.Blocked || v.RetryAfter.Round(time.Hour) != 240*time.Hour {
			t.Errorf("a blocked key got %+v", v.Answer)
		}
		e := ask[Explanation](operator, "POST /v1/explain", fmt.Sprintf(`{"id": %q}`, made.ID))
		if api := e.under("api"); e.Allowed || api.Verdict != "refuses: blocked by an operator, for 10d" || len(api.Changes) != 2 || e.under("quota").Usage.Remaining != 70 {
			t.Errorf("explained %+v", e)
		}

		operator.act(worker, "block", fmt.Sprintf(`{"id": %q, "undo": true}`, made.ID))
		worker.admits(withKey(secret), 1, 1)
		operator.act(worker, "override", `{`+target+`, "undo": true}`)
		worker.admits(withKey(secret), 0, 1)

		var audited []string
		testenv.Await(t, "the audit to reach the other node", func() bool { return len(ask[Changes](worker, "GET /v1/changes", "").Audit) == 5 })
		for _, line := range ask[Changes](operator, "GET /v1/changes", "").Audit {
			audited = append(audited, line.Action)
		}
		log := operator.log.String()
		if !slices.Equal(audited, []string{"undo override", "undo block", "block", "override", "override"}) || strings.Count(log, "msg=audit") != 5 || strings.Contains(log, "canary") {
			t.Errorf("audited %q, logged %s", audited, log)
		}
	})
}

func TestChangesWinOverThePolicysOverrides(t *testing.T) {
	n := start(t, nil, policy, envoyConfig)
	if got := ask[Explanation](n, "POST /v1/explain", `{"rule": "api", "key": "partner"}`).Rules[0].Verdict; got != "admits: the key is unlimited" {
		t.Error(got)
	}
	n.act(n, "override", `{"rule": "api", "key": "partner", "burst": 1, "reason": "r"}`)
	n.admits(withKey("partner"), 1, 2)
	if notes := n.act(n, "override", `{"rule": "api", "key": "partner", "rate": "1/hour", "burst": 1, "reason": "r"}`).Notes; !strings.Contains(fmt.Sprint(notes), "api still refuses") {
		t.Errorf("an override that is not enough: %q", notes)
	}

	n.act(n, "override", `{"rule": "report", "key": ["192.0.2.1", 7], "max": 2, "reason": "r"}`)
	for i, want := range []bool{true, true, false} {
		v := n.decide(rules.Request{Path: "/users/7/report", IP: rules.ParseAddr("192.0.2.1")}, engine.Track)
		defer v.Finish(t.Context(), engine.Ending{}) //nolint:errcheck // memory does not fail
		if v.Allowed != want {
			t.Errorf("request %d in flight: %+v", i+1, v.Answer)
		}
	}
	if got := n.act(n, "override", `{"rule": "vendor", "queue": 9, "reason": "r"}`).Changes[0]; got.Effect != "1/hour, queue 9" {
		t.Errorf("%+v", got)
	}
}

func TestABlockNeedsAnEnforcedRuleAndEndsWithAReset(t *testing.T) {
	n := start(t, nil, policy, envoyConfig)
	if notes := n.act(n, "block", `{"rule": "trial", "key": "k", "reason": "r"}`).Notes; len(notes) != 1 {
		t.Errorf("a block under a shadow rule: %q", notes)
	}
	n.admits(withKey("k"), 1, 1)
	if made := n.act(n, "block", `{"all_rules": true, "key": "k", "reason": "r"}`).Changes; len(made) != 3 {
		t.Errorf("made %v", made)
	}
	n.act(n, "reset", `{"rule": "api", "key": "k"}`)
	if v := n.decide(withKey("k"), engine.Once); v.Allowed || v.Name != "quota" {
		t.Errorf("%s decided %+v", v.Name, v.Answer)
	}
}

func TestRulesAndSheddersAreSwitched(t *testing.T) {
	const shedding = policy + "shedders: {fleet: {capacity: 1, reserved: 100%}, worker: {capacity: 1000}}"
	onBothStores(t, shedding, func(t *testing.T, worker, operator *node) {
		decided := func(by, reason string) {
			t.Helper()
			v := worker.decide(withKey("k"), engine.Track)
			if must(t, v.Finish(t.Context(), engine.Ending{})); v.Reason != reason || reason != "" && v.Name != by {
				t.Fatalf("%s decided %+v", v.Name, v.Answer)
			}
		}
		decided(engine.FleetShedder, engine.Overloaded)
		operator.act(worker, "rule", `{"rule": "fleet_shedder", "mode": "shadow", "reason": "r"}`)
		decided("", "")
		operator.act(worker, "rule", `{"rule": "trial", "mode": "Enforce", "reason": "r"}`)
		worker.admits(withKey("k"), 2, 2)
		decided("trial", engine.OverLimit)
		operator.act(worker, "rule", `{"rule": "fleet_shedder", "undo": true}`)
		operator.act(worker, "rule", `{"all": true, "mode": "off", "reason": "r"}`)
		for range 10 {
			decided("", "")
		}
		operator.act(worker, "rule", `{"all": true, "undo": true}`)
		decided("trial", engine.OverLimit)

		status := ask[Status](worker, "GET /v1/status", "")
		traffic := map[string]string{"*": sum(status.Traffic, "admitted") + sum(status.Traffic, "refused") + sum(status.Traffic, "shed")}
		for _, rule := range status.Rules {
			traffic[rule.Name] = rule.Mode + " " + sum(rule.Traffic, "admitted") + sum(rule.Traffic, "refused") + sum(rule.Traffic, "shadow_refused") + sum(rule.Traffic, "shed")
		}
		if traffic["*"] != "1321" || traffic["trial"] != "enforce 3201" || traffic["fleet_shedder"] != "enforce 0011" {
			t.Errorf("admitted, refused, in shadow and shed: %v", traffic)
		}
	})
}

func TestTheWorkerShedderIsSwitched(t *testing.T) {
	n := start(t, nil, "{version: 1, rules: [{name: api, rate: 1000000/s}], shedders: {worker: {capacity: 1, ramp: 1ms}}}", envoyConfig)
	n.decide(rules.Request{}, engine.Track) // stays in flight
	shed := func() bool { return n.decide(rules.Request{}, engine.Track).Name == engine.WorkerShedder }
	for _, body := range []string{`"rule": "worker_shedder", "mode": "shadow"`, `"rule": "worker_shedder", "mode": "off"`, `"all": true, "mode": "off"`} {
		testenv.Await(t, "shedding", func() bool { return n.engine.Shedding(0) == 1 && shed() })
		if n.act(n, "rule", `{`+body+`, "reason": "r"}`); shed() {
			t.Errorf("still shedding after %s", body)
		}
		target, _, _ := strings.Cut(body, ",")
		n.act(n, "rule", `{`+target+`, "undo": true}`)
	}
}

func TestARuleThatOnlyAnotherNodeHas(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	worker, operator := start(t, redis, policy, envoyConfig), start(t, redis, "{version: 1, rules: [{name: other, rate: 1/s}]}", "domain: other")
	pro := withKey(secret)
	pro.Header.Set("X-Plan", "pro")
	worker.admits(pro, 6, 7)
	operator.listed("api", 1)
	if got := ask[Explanation](operator, "POST /v1/explain", `{"key": "`+secret+`"}`).under("api"); got.Allowed || got.Usage.Limit != "6/hour, burst 6" {
		t.Errorf("explained %+v", got)
	}
	operator.act(worker, "rule", `{"rule": "api", "mode": "off", "reason": "r"}`)
	worker.admits(pro, 1, 1)
	operator.act(worker, "block", `{"rule": "quota", "key": "`+secret+`", "reason": "r"}`)
	worker.admits(pro, 0, 1)

	operator.listed("quota", 1)
	for _, name := range redis.Client.Keys(t.Context(), "*").Val() {
		if stored := fmt.Sprint(name, redis.Client.HGetAll(t.Context(), name).Val()); strings.Contains(stored, "canary") {
			t.Errorf("Redis holds %s", stored)
		}
	}

	redis.Kill()
	worker.admits(pro, 0, 1)
	if got := ask[Outcome](worker, "POST /v1/block", `{"rule": "quota", "key": "`+secret+`", "undo": true}`); got.Scope != Pending {
		t.Errorf("in an outage: %+v", got)
	}
	worker.admits(pro, 1, 1)
	if status := ask[Status](worker, "GET /v1/status", ""); status.Scope != Partial || status.Store != "degraded" {
		t.Errorf("in an outage: %+v", status)
	}
	var explained strings.Builder
	WriteExplanation(&explained, new(ask[Explanation](worker, "POST /v1/explain", `{"rule": "quota", "key": "k"}`)))
	if !strings.Contains(explained.String(), "by the failure mode") {
		t.Errorf("in an outage: %s", &explained)
	}
	if got := worker.call("POST /v1/reset", `{"rule": "api", "key": "k"}`); got.Code != http.StatusServiceUnavailable {
		t.Errorf("a reset in an outage: %d %s", got.Code, got.Body)
	}
}
