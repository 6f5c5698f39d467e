package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/headgate/headgate/internal/redistest"
)

// These tests follow docs/upgrading.md.

func TestAnUpgradeAndARollbackLoseNothing(t *testing.T) {
	released, redis := buildReleased(t), redistest.Start(t)
	args := slices.Concat(onRedis(redis.URL()), withAdmin, []string{"--policy", tempFile(t, "policy.yaml", mixedPolicy)})
	fleet := [2]*node{startNodeOf(t, released, args...), startNodeOf(t, released, args...)}
	t.Cleanup(sharedClient.CloseIdleConnections)
	counted := []string{"token_bucket", "leaky_bucket", "fixed_window", "sliding_log", "sliding_counter"}
	var used int64
	for step, program := range []string{binary, binary, released, released} {
		leaving, staying, key := fleet[step%2], fleet[1-step%2], fmt.Sprint("k", step)
		for _, rule := range counted {
			leaving.ask(t, "check", `{"rule": %q, "key": "a", "cost": 10}`, rule)
		}
		used += 10
		slot := leaving.ask(t, "check", `{"rule": "slots", "key": %q, "reserve": true, "ttl_ms": 600000}`, key)
		shareLockouts(t, leaving, staying, key)
		wantStatus(t, leaving.act("block", `{"rule": "api", "key": %q, "duration_ms": 3600000, "reason": "r"}`, key), http.StatusOK)

		if status := leaving.stop(syscall.SIGTERM); status != 0 {
			t.Errorf("step %d: exit status %d", step, status)
		}
		next := startNodeOf(t, program, args...)
		fleet[step%2] = next
		for _, rule := range counted {
			if left := next.ask(t, "check", `{"rule": %q, "key": "a", "peek": true}`, rule).Remaining; left != 100-used {
				t.Errorf("step %d: %s has %d left, want %d", step, rule, left, 100-used)
			}
		}
		if next.ask(t, "check", `{"rule": "slots", "key": %q, "reserve": true}`, key).Allowed || !next.ask(t, "settle", `{"reservation": %q}`, slot.Reservation).Settled {
			t.Errorf("step %d: the slot or its token was lost", step)
		}
		for earlier := range step + 1 {
			lockout := next.ask(t, "check", `{"rule": "login", "key": ["k%d", "b"]}`, earlier)
			if block := next.ask(t, "check", `{"rule": "api", "key": "k%d"}`, earlier); lockout.Reason != "blocked" || block.Reason != "blocked" {
				t.Errorf("step %d: the lockout of step %d gives %+v, and its block %+v", step, earlier, lockout, block)
			}
		}
	}
}

// Each rule is given with the fields that the release knows, and then with those that it does not.
var upgradedRules = [][2]string{
	{"name: monthly, algorithm: fixed_window, rate: 100/month", "anchor: attr.since, soft: true, meter: true, notify: [50%, 100%]"},
	{"name: regions, algorithm: fixed_window, rate: 100/366d", "tolerance: 20%"},
	{"name: login, algorithm: sliding_log, rate: 1/hour, block_for: 1h", ""},
	{"name: vendor, rate: 100/366d", "fair_by: attr.tenant"},
	{"name: workers, algorithm: concurrency, max: 2", "fair_by: attr.tenant"},
	{"name: flood, rate: 100/366d", "scope: node"},
}

func upgradePolicies() (before, after string) {
	before, after = "rules:\n", "rules:\n"
	for _, rule := range upgradedRules {
		before += "  - {match: {path: /none}, key: attr.k, " + rule[0] + "}\n"
		after += "  - {match: {path: /none}, key: attr.k, " + strings.TrimSuffix(rule[0]+", "+rule[1], ", ") + "}\n"
	}
	return before, strings.Replace(after, "block_for: 1h", "block_for: [1s, 2h, 3h]", 1)
}

// A mixedFleet has a node of the release with the old policy, and a present one with the new.
type mixedFleet struct {
	*testing.T
	old, present *node
	mailer       *mailer
	// since is an anchor whose window ends in about a fortnight, and never with the calendar's.
	since int
}

type figures struct {
	apiAnswer
	RetryAfter int64 `json:"retry_after_ms"`
	ResetAfter int64 `json:"reset_after_ms"`
}

func (f *mixedFleet) check(n *node, rule, key, more string) (answer figures) {
	f.Helper()
	body := fmt.Sprintf(`{"rule": %q, "key": %q, "attrs": {"since": "%d", "tenant": "acme"}, %s}`, rule, key, f.since, more)
	got := fetch("POST", n.url("api", "/v1/check"), body)
	if err := json.Unmarshal([]byte(got.body), &answer); err != nil || got.status == http.StatusBadRequest {
		f.Fatalf("%s: %d %s", body, got.status, got.body)
	}
	return answer
}

func (f *mixedFleet) wantLeft(n *node, rule, key string, want int64) {
	f.Helper()
	if left := f.check(n, rule, key, `"peek": true`).Remaining; left != want {
		f.Errorf("%s has %d left for %s, want %d", rule, left, key, want)
	}
}

func (f *mixedFleet) wantBilled(key string, want int) {
	f.Helper()
	export := f.present.operate(f.T, "usage --rule monthly --all --csv")
	for line := range strings.Lines(export) {
		if cells := strings.Split(line, ","); cells[0] == strconv.Quote(key) && cells[4] == fmt.Sprint(want) {
			return
		}
	}
	f.Errorf("%s is not billed for %d:\n%s", key, want, export)
}

func TestTheReleaseRunsBesideNewFeatures(t *testing.T) {
	released, redis := buildReleased(t), redistest.Start(t)
	before, after := upgradePolicies()
	f := &mixedFleet{T: t, mailer: startMailer(t, eventsSecret("a")), since: min(max(time.Now().UTC().AddDate(0, 0, 14).Day(), 3), 28)}
	oldPolicy, shared := tempFile(t, "policy.yaml", before), slices.Concat(onRedis(redis.URL()), withAdmin)
	presentArgs := slices.Concat(shared, []string{"--policy", tempFile(t, "policy.yaml", after), "--events-url", f.mailer.URL + "/hooks", "--events-secret", eventsSecret("a")})
	f.old, f.present = startNodeOf(t, released, append(shared, "--policy", oldPolicy)...), startNode(t, presentArgs...)
	t.Cleanup(sharedClient.CloseIdleConnections)

	replaceBeside(t, oldPolicy, "policy.yaml", after)
	eventually(t, "the release refuses the new fields", func() bool { return f.old.hasMetric("headgate_policy_last_reload_successful 0") })

	f.shareQuotas()
	f.shareTokens()
	f.shareRisingLockouts()
	f.shareFairLimits()
	f.check(f.present, "flood", "k", `"cost": 30`)
	f.wantLeft(f.old, "flood", "k", 100)

	// The rollback comes with units that are not reported, sums that are not sent, and an event that is not delivered.
	f.mailer.setDown(true)
	f.check(f.present, "monthly", "late", `"cost": 70`)
	for range 3 {
		f.check(f.present, "regions", "k", `"cost": 2`)
	}
	if !f.present.hasMetric("headgate_tolerance_admitted_total 3") {
		t.Error("the tolerance did not act")
	}
	f.present.stop(syscall.SIGTERM)
	f.wantLeft(f.old, "regions", "k", 94)
	f.wantLeft(f.old, "monthly", "late", 30)

	f.mailer.setDown(false)
	f.present = startNode(t, presentArgs...)
	f.wantBilled("late", 70)
	f.wantBilled("anchored", 75)
	f.mailer.await(t, "anchored 100%", "anchored 50%", "late 50%")
}

func (f *mixedFleet) shareQuotas() {
	// Whoever charges a window first decides when it ends.
	for key, pair := range map[string][2]*node{"anchored": {f.present, f.old}, "calendar": {f.old, f.present}} {
		first, second := f.check(pair[0], "monthly", key, `"cost": 10`), f.check(pair[1], "monthly", key, `"cost": 10`)
		ends := time.Now().UTC().Add(time.Duration(second.ResetAfter)*time.Millisecond + time.Hour)
		if first.Remaining != 90 || second.Remaining != 80 || (ends.Day() == 1) != (key == "calendar") {
			f.Errorf("%s: %+v, then %+v, which ends on %v", key, first, second, ends)
		}
	}
	// The release passes 50% unseen, and is not metered. The next present node to see the key sends the event.
	f.check(f.old, "monthly", "anchored", `"cost": 35`)
	f.check(f.present, "monthly", "anchored", `"cost": 1`)
	f.mailer.await(f.T, "anchored 50%")
	if !f.check(f.present, "monthly", "anchored", `"cost": 64`).Allowed || f.check(f.old, "monthly", "anchored", `"cost": 1`).Reason != "over_limit" {
		f.Error("only the present node should admit overage")
	}
	f.mailer.await(f.T, "anchored 100%", "anchored 50%")
	f.wantBilled("anchored", 75)
}

// shareTokens has each node settle the other's reservation. Each bills only what it does itself.
func (f *mixedFleet) shareTokens() {
	for key, c := range map[string]struct {
		maker, settler *node
		billed         int
	}{"from-present": {f.present, f.old, 20}, "from-release": {f.old, f.present, 5}} {
		token := f.check(c.maker, "monthly", key, `"cost": 20, "reserve": true`).Reservation
		const settle = `{"reservation": %q, "costs": {"monthly": 25}}`
		if !c.settler.ask(f.T, "settle", settle, token).Settled || c.maker.ask(f.T, "settle", settle, token).Settled {
			f.Errorf("%s was not settled exactly once", key)
		}
		f.wantLeft(c.maker, "monthly", key, 75)
		f.wantBilled(key, c.billed)
	}
}

func (f *mixedFleet) shareRisingLockouts() {
	attempt := func(n *node, key string) figures { return f.check(n, "login", key, `"cost": 1`) }
	attempt(f.present, "k")
	attempt(f.present, "k")
	eventually(f.T, "the second lockout starts", func() bool { return attempt(f.present, "k").RetryAfter > time.Hour.Milliseconds() })
	if got := attempt(f.old, "k"); got.Reason != "blocked" || got.RetryAfter <= time.Hour.Milliseconds() {
		f.Errorf("the release does not hold a second lockout: %+v", got)
	}
	// Its reset lifts the lockout, and leaves the memory of it.
	wantStatus(f.T, f.old.act("reset", `{"rule": "login", "key": "k", "reason": "r"}`), http.StatusOK)
	eventually(f.T, "the lockout is lifted", func() bool { return attempt(f.present, "k").Allowed })
	if got := attempt(f.present, "k"); got.RetryAfter <= time.Hour.Milliseconds() {
		f.Errorf("the key has started over: %+v", got)
	}
}

func (f *mixedFleet) shareFairLimits() {
	admitted := 0
	for i := range 200 {
		if f.check([]*node{f.present, f.old}[i%2], "vendor", "k", `"cost": 1`).Allowed {
			admitted++
		}
	}
	if admitted != 100 {
		f.Errorf("a shared bucket of 100 admitted %d", admitted)
	}
	take := func(n *node) figures { return f.check(n, "workers", "k", `"reserve": true, "ttl_ms": 600000`) }
	first, second := take(f.present), take(f.old)
	if !first.Allowed || !second.Allowed || take(f.present).Allowed || take(f.old).Allowed {
		f.Error("two slots are not shared")
	}
	f.old.ask(f.T, "settle", `{"reservation": %q}`, first.Reservation)
	f.present.ask(f.T, "settle", `{"reservation": %q}`, second.Reservation)
	if first, second = take(f.present), take(f.present); !first.Allowed || !second.Allowed {
		f.Error("a slot, or a tenant's count of it, was not freed")
	}
}
