package admin

import (
	"net/http"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/headgate/headgate/internal/engine"
	"github.com/headgate/headgate/internal/rules"
	"github.com/headgate/headgate/internal/testenv"
)

const addressPolicy = `
version: 1
rules:
  - {name: api, match: {path: /api/*}, key: header.x-api-key, rate: 2/hour}
  - {name: pages, match: {path: /pages}, except: {ip: 198.51.100.0/24}, key: ip, rate: 2/hour}
  - {name: login, match: {path: /login}, key: [ip, attr.user], rate: 1/hour}
  - {name: edge, match: {path: /edge}, key: header.x-real-ip, on_missing_key: skip, rate: 2/hour}
  - {name: strict, match: {path: /strict}, key: header.x-token, on_missing_key: refuse, rate: 2/hour}
`

func from(address, path string) rules.Request {
	return rules.Request{IP: rules.ParseAddr(address), Path: path}
}

// refuses fails unless a call gets a 400 that starts with want.
func (n *node) refuses(route, body, want string) {
	n.Helper()
	if got := n.call("POST /v1/"+route, body); got.Code != http.StatusBadRequest || !strings.Contains(got.Body.String(), `"detail":"`+want) {
		n.Errorf("%s %s: %d %s", route, body, got.Code, got.Body)
	}
}

// explains fails unless the explanation, as a terminal gets it, has each of wants.
func (n *node) explains(body string, wants ...string) Explanation {
	n.Helper()
	var out strings.Builder
	e := ask[Explanation](n, "POST /v1/explain", body)
	WriteExplanation(&out, &e)
	wantIn(n.T, out.String(), wants...)
	return e
}

func (o Outcome) says(t *testing.T, wants ...string) {
	t.Helper()
	var out strings.Builder
	WriteOutcome(&out, &o)
	wantIn(t, out.String(), wants...)
}

func wantIn(t *testing.T, text string, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if !strings.Contains(strings.Join(strings.Fields(text), " "), want) {
			t.Errorf("no %q in\n%s", want, text)
		}
	}
}

func TestABlockOfANetworkRefusesItEverywhere(t *testing.T) {
	onBothStores(t, addressPolicy, func(t *testing.T, worker, operator *node) {
		operator.act(worker, "block", `{"ip": "198.51.100.77/24", "reason": "r"}`).says(t, "Blocked 198.51.100.0/24 everywhere for 1h")
		keyed := from("198.51.100.9", "/api/x")
		keyed.Header = http.Header{"X-Api-Key": {"k"}}
		for _, r := range []rules.Request{keyed, from("198.51.100.1", "/pages"), from("::ffff:198.51.100.255", "/no/rule"), from("2002:c633:6401::1", "/")} {
			if v := worker.decide(r, engine.Track); v.Status() != http.StatusTooManyRequests || v.Reason != engine.Blocked || v.RetryAfter.Minutes() < 59 {
				t.Errorf("%+v got %+v", r, v.Answer)
			}
		}
		worker.admits(from("198.51.101.1", "/pages"), 2, 3)
		worker.envoyAdmits("198.51.100.9", 0, 3)
		operator.explains(`{"key": "198.51.100.9"}`, "Refused by the block of 198.51.100.0/24.")
		operator.explains(`{"ip": "198.51.100.9", "path": "/api/x", "headers": {"x-api-key": "k"}}`, "Refused by the block of", "api admits", "left 2 of 2")
		operator.refuses("block", `{"ip": "198.51.100.9", "undo": true}`, "undo: this is blocked as a part of 198.51.100.0/24")

		operator.act(worker, "rule", `{"all": true, "mode": "off", "reason": "r"}`)
		worker.admits(keyed, 1, 1)
		operator.act(worker, "block", `{"ip": "2001:db8::1", "reason": "r"}`).says(t, "Recorded the block", "no effect", "block 2001:db8::/64")
		operator.act(worker, "rule", `{"all": true, "undo": true}`)
		operator.act(worker, "block", `{"ip": "198.51.100.0/24", "undo": true}`)
		worker.admits(keyed, 2, 3)
		worker.envoyAdmits("198.51.100.9", 2, 3)
	})
}

func TestAnActionThatCannotTakeEffectIsRefused(t *testing.T) {
	n := start(t, nil, addressPolicy, envoyConfig)
	n.admits(from("203.0.113.9", "/api/x"), 2, 3)
	n.admits(from("203.0.113.9", "/strict"), 0, 1)
	for body, want := range map[string]string{
		`"rule": "api", "key": "203.0.113.9"`:               "key: is an address, and the rule api does not count by address alone",
		`"rule": "login", "key": "203.0.113.9"`:             "key: is an address",
		`"rule": "pages", "key": "203.0.113.0/24"`:          "key: is a network",
		`"all_rules": true, "key": "2001:db8::/48"`:         "key: is a network",
		`"rule": "login", "key": ["203.0.113.0/24", "ann"]`: "key: is a network",
		`"rule": "pages", "key": "198.51.100.1"`:            "key: this would have no effect: the rule pages never counts this key, as its except lists it",
		`"all_rules": true, "key": "203.0.113"`:             "key: looks like an address",
		`"rule": "pages", "key": "203.0.113.*"`:             "key: looks like an address",
		`"rule": "api", "key": "203.0.113.256"`:             "key: looks like an address",
		`"rule": "login", "key": ["2001:db8:1", "ann"]`:     "key: looks like an address",
		`"id": "` + n.listed("strict", 1).ID + `"`:          "key: this would have no effect: the rule strict refuses every request that lacks its key",
	} {
		n.refuses("block", `{"reason": "r", `+body+`}`, want)
	}
	n.refuses("override", `{"rule": "api", "key": "192.0.2.1", "unlimited": true, "reason": "r"}`, "key: is an address")
	n.refuses("explain", `{"key": "203.0.113"}`, "key: looks like an address")
	if len(n.agent.Changes()) > 0 {
		t.Errorf("in force: %v", n.agent.Changes())
	}

	// These can: a header that holds addresses, an IPv6 key, and keys that only look like addresses.
	n.act(n, "block", `{"rule": "edge", "key": "192.0.2.1", "reason": "r"}`)
	n.admits(rules.Request{Path: "/edge", Header: http.Header{"X-Real-Ip": {"192.0.2.1"}}}, 0, 1)
	n.act(n, "block", `{"rule": "pages", "key": "2001:db8::/64", "reason": "r"}`)
	n.admits(from("2001:db8::7", "/pages"), 0, 1)
	for _, key := range []string{"1.2.3", "192.0.2.2"} {
		n.admits(withKey(key), 1, 1)
		n.act(n, "block", `{"rule": "api", "key": "`+key+`", "reason": "r"}`)
		n.admits(withKey(key), 0, 1)
	}
	n.act(n, "block", `{"rule": "api", "key": "203.0.113.9 (no key)", "reason": "r"}`).says(t, "only the requests that lack the rule's key", "block --ip")
}

func TestExplainingAnAddressFindsItsKeylessAndCompoundCounters(t *testing.T) {
	onBothStores(t, addressPolicy, func(t *testing.T, worker, operator *node) {
		login := from("203.0.113.9", "/login")
		login.Attrs = map[string]string{"user": "ann"}
		worker.admits(login, 1, 2)
		worker.admits(from("203.0.113.9", "/api/x"), 2, 2)
		worker.envoyAdmits("203.0.113.9", 2, 2)
		compound := operator.listed("login", 1).Key
		for _, body := range []string{`{"key": "203.0.113.9"}`, `{"ip": "203.0.113.9"}`} {
			operator.explains(body, "api as 203.0.113.9 (no key)", "login as "+compound, "it counts by address the requests that lack header.x-api-key")
		}
		operator.explains(`{"key": "203.0.113.0/24"}`, "Refused by login as "+compound+".")
		operator.explains(`{"ip": "192.0.2.0/24"}`, "No counter of 192.0.2.0/24 was found")
		operator.explains(`{"key": "198.51.100.1", "rule": "pages"}`, "Admitted: no rule matches.", "its except lists it")

		operator.act(worker, "reset", `{"key": "203.0.113.9", "rule": "api"}`).says(t, "Reset 203.0.113.9 (no key) under api.")
		operator.act(worker, "reset", `{"key": "203.0.113.9", "all_rules": true}`).says(t, "Reset "+compound+" under login.")
		operator.explains(`{"key": "203.0.113.9"}`, "Admitted now")
	})
}

func TestARequestInAQueueIsRefusedOnceItsAddressIsBlocked(t *testing.T) {
	testenv.OnVirtualTime(t, func(t *testing.T) {
		n := start(t, nil, `rules: [{name: paced, algorithm: leaky_bucket, rate: 1/s, queue: 5}]`, envoyConfig)
		request := from("203.0.113.9", "/")
		n.admits(request, 1, 1)
		verdict := make(chan *engine.Verdict, 1)
		go func() { verdict <- n.decide(request, engine.Once|engine.Wait) }()
		synctest.Wait()
		n.act(n, "block", `{"ip": "203.0.113.0/24", "reason": "r"}`)
		if v := <-verdict; v.Reason != engine.Blocked || v.Name != engine.AddressBlock {
			t.Errorf("%s decided %+v", v.Name, v.Answer)
		}
	})
}
