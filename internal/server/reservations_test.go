package server

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

const reservationPolicy = `
version: 1
rules:
  - {name: tokens, match: {path: /chat}, key: attr.team, algorithm: fixed_window, rate: 100/hour, cost: attr.estimate}
  - {name: calls, match: {path: /chat}, key: attr.team, algorithm: fixed_window, rate: 10/hour}
  - {name: jobs, algorithm: concurrency, match: {path: /job}, max: 2}
  - {name: login, match: {path: /login}, key: ip, algorithm: sliding_log, rate: 2/15m, count_status: [401]}
`

const reserveChat = `{"path": "/chat", "attrs": {"team": "a", "estimate": 60}, "reserve": true}`

// settle reports whether the call was the one that settled.
func (n *testNode) settle(reservation, fields string) bool {
	n.t.Helper()
	return strings.Contains(n.post("settle", fmt.Sprintf(`{"reservation": %q%s}`, reservation, fields), 200).body, `"settled":true`)
}

func (n *testNode) wantLeft(rule string, want int64) {
	n.t.Helper()
	if got := decision(n.t, n.call("POST", "/v1/check", `{"rule": "`+rule+`", "key": "a", "peek": true}`)); got.Remaining != want {
		n.t.Errorf("%s has %d left, want %d", rule, got.Remaining, want)
	}
}

// fiveReservationsOfSixty spreads its calls over the nodes.
func fiveReservationsOfSixty(t *testing.T, nodes ...*testNode) {
	node := func(i int) *testNode { return nodes[i%len(nodes)] }
	got := atOnce(5, func(i int) answer { return node(i).call("POST", "/v1/check", reserveChat) })
	if len(got[200]) != 1 || len(got[429]) != 4 || decision(t, got[429][0]).Reservation != "" {
		t.Fatalf("got %+v", got)
	}
	node(0).wantLeft("tokens", 40)

	body := fmt.Sprintf(`{"reservation": %q, "costs": {"tokens": 25}}`, decision(t, got[200][0]).Reservation)
	settled := atOnce(10, func(i int) answer { return node(i).call("POST", "/v1/settle", body) })
	if all := fmt.Sprint(settled); len(settled[200]) != 10 || strings.Count(all, `"settled":true`) != 1 {
		t.Errorf("ten calls to settle gave %s", all)
	}
	node(1).wantLeft("tokens", 75)
	node(1).wantLeft("calls", 9)
}

func TestFiveReservationsOfSixtyAdmitOneAndSettleOnce(t *testing.T) {
	fiveReservationsOfSixty(t, newTestNode(t, reservationPolicy))
}

func TestOverspendingBecomesDebt(t *testing.T) {
	n := newTestNode(t, reservationPolicy)
	n.settle(n.check(reserveChat, 200).Reservation, `, "costs": {"tokens": 130}`)
	n.check(`{"rule": "tokens", "key": "a", "cost": 0}`, 429)
}

func TestABadSettlementLeavesTheReservationOpen(t *testing.T) {
	n := newTestNode(t, reservationPolicy)
	reservation := n.check(reserveChat, 200).Reservation
	for fields, want := range map[string]string{
		`"costs": {"tokns": 1}`: "did you mean", `"costs": {"tokens": -1}`: "costs.tokens", `"costs": {"tokens": null}`: "costs", `"status": 42`: "status",
	} {
		if got := n.post("settle", fmt.Sprintf(`{"reservation": %q, %s}`, reservation, fields), 400); !strings.Contains(got.body, want) {
			t.Errorf("%s: got %s", fields, got.body)
		}
	}
	if !n.settle(reservation, `, "costs": {"tokens": 0}`) {
		t.Error("the reservation had ended")
	}
	n.wantLeft("tokens", 100)
}

func TestAnUnsettledReservationStaysCharged(t *testing.T) {
	n := newTestNode(t, reservationPolicy)
	reservation := n.check(reserveChat, 200).Reservation
	n.advance(defaultTTL)
	if n.settle(reservation, `, "costs": {"tokens": 1}`) {
		t.Error("it was settled after its ttl")
	}
	n.wantLeft("tokens", 40)
}

func TestSlotsAreHeldUntilSettledOrExpired(t *testing.T) {
	n := newTestNode(t, reservationPolicy)
	const job = `{"path": "/job", "reserve": true, "ttl_ms": 5000}`
	renew := func(reservation string, status int) {
		t.Helper()
		n.post("renew", fmt.Sprintf(`{"reservation": %q, "ttl_ms": 60000}`, reservation), status)
	}
	kept, abandoned := n.check(job, 200).Reservation, n.check(job, 200).Reservation
	n.advance(4999 * time.Millisecond)
	n.check(job, 429)
	renew(kept, 200)

	n.advance(time.Millisecond)
	n.check(job, 200)
	renew(abandoned, 410)
	n.settle(abandoned, "")
	n.check(job, 429)

	n.settle(kept, "")
	renew(kept, 410)
	n.check(job, 200)
}

func TestSettlingWithAStatusCountsOnlyFailures(t *testing.T) {
	n := newTestNode(t, reservationPolicy)
	const login = `{"ip": "192.0.2.1", "path": "/login", "reserve": true}`
	for _, status := range []string{"200", "200", "200", "401", "401"} {
		n.settle(n.check(login, 200).Reservation, `, "status": `+status)
	}
	n.check(login, 429)
}

func TestARequestUnderNoRuleCanBeSettledLikeAnyOther(t *testing.T) {
	n := newTestNode(t, reservationPolicy)
	if !n.settle(n.check(`{"path": "/free", "reserve": true}`, 200).Reservation, `, "costs": {"tokens": 5}`) {
		t.Error("not settled")
	}
}
