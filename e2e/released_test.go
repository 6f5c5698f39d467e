package e2e

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/headgate/headgate/internal/limits"
	"github.com/headgate/headgate/internal/redistest"
	"github.com/headgate/headgate/internal/testenv"
)

// releasedCommit wrote Redis format 1. A fleet runs it beside the present code during an upgrade.
const releasedCommit = "9ce12ef"

// buildReleased builds the released commit from the repository's history, once.
func buildReleased(t *testing.T) string {
	t.Helper()
	dir, program := t.TempDir(), filepath.Join(filepath.Dir(binary), "released")
	if _, err := os.Stat(program); err == nil {
		return program
	}
	run := func(in, name string, args ...string) ([]byte, error) {
		cmd := exec.CommandContext(t.Context(), name, args...)
		cmd.Dir = in
		return cmd.CombinedOutput()
	}
	archive := filepath.Join(dir, "source.tar")
	if out, err := run("..", testenv.Program(t, "git"), "archive", "--output", archive, releasedCommit); err != nil {
		if os.Getenv("CI") != "true" {
			t.Skipf("this checkout lacks the commit %s: %s", releasedCommit, out)
		}
		t.Fatalf("this checkout lacks the commit %s; fetch the whole history: %s", releasedCommit, out)
	}
	for _, command := range [][]string{{"tar", "-xf", archive}, {"go", "build", "-o", program, "./cmd/headgate"}} {
		if out, err := run(dir, command[0], command[1:]...); err != nil {
			t.Fatalf("%v: %v\n%s", command, err, out)
		}
	}
	return program
}

const mixedPolicy = `
version: 1
shedders: {fleet: {capacity: 2, reserved: 0}}
rules:
  - {name: token_bucket, match: {path: /none}, key: attr.k, rate: 100/366d}
  - {name: leaky_bucket, match: {path: /none}, key: attr.k, algorithm: leaky_bucket, rate: 100/366d, queue: 99, max_delay: 366d}
  - {name: fixed_window, match: {path: /none}, key: attr.k, algorithm: fixed_window, rate: 100/366d}
  - {name: sliding_log, match: {path: /none}, key: attr.k, algorithm: sliding_log, rate: 100/366d}
  - {name: sliding_counter, match: {path: /none}, key: attr.k, algorithm: sliding_counter, rate: 100/366d}
  - {name: slots, match: {path: /none}, key: attr.k, algorithm: concurrency, max: 1}
  - {name: login, match: {path: /none}, key: [attr.k, attr.j], algorithm: sliding_log, rate: 2/hour, count_status: [401], block_for: 1h}
  - {name: api, match: {path: /api}, key: header.x-api-key, rate: 1000/hour}
`

func TestTheReleaseRunsBesideThePresentCode(t *testing.T) {
	released := buildReleased(t)
	for name, url := range map[string]func(*testing.T) string{
		"one server": func(t *testing.T) string { return redistest.Start(t).URL() },
		"cluster":    func(t *testing.T) string { return redistest.StartCluster(t).URL() },
	} {
		t.Run(name, func(t *testing.T) {
			args := slices.Concat(onRedis(url(t)), withAdmin, []string{
				"--policy", tempFile(t, "policy.yaml", mixedPolicy), "--redis-secret=mixed",
				"--envoy-config", filepath.Dir(tempFile(t, "shop.yaml", envoyUserLimit(10))), "--envoy-http=127.0.0.1:0",
			})
			old, present := startNodeOf(t, released, args...), startNode(t, args...)
			t.Cleanup(sharedClient.CloseIdleConnections)
			shareCounters(t, [2]*node{old, present})
			for direction, pair := range map[string][2]*node{"from-release": {old, present}, "to-release": {present, old}} {
				t.Run(direction, func(t *testing.T) {
					shareReservations(t, pair[0], pair[1], direction)
					shareLockouts(t, pair[0], pair[1], direction)
					shareChanges(t, pair[0], pair[1], direction)
				})
			}
			keepMetricNames(t, old, present)
		})
	}
}

func shareCounters(t *testing.T, pair [2]*node) {
	for _, rule := range limits.Algorithms {
		got := tally(300, 15, func(i int) reply {
			return fetch("POST", pair[i%2].url("api", "/v1/check"), `{"key": "a", "rule": "`+rule+`"}`)
		})
		if got[200] != 100 || got[429] != 200 {
			t.Errorf("%s: statuses %v", rule, got)
		}
	}
	got := tally(30, 5, func(i int) reply { return fetch("POST", pair[i%2].url("envoy-http", "/json"), envoyUserJSON) })
	if got[200] != 10 || got[429] != 20 {
		t.Errorf("Envoy's service: statuses %v", got)
	}
	for _, n := range pair {
		eventually(t, "each node counts both", func() bool {
			return strings.Contains(fetch("GET", n.url("api", "/metrics"), "").body, "\nheadgate_nodes 2\n")
		})
	}
}

func shareReservations(t *testing.T, first, second *node, key string) {
	settle := func(n *node, token, more string) bool {
		return n.ask(t, "settle", `{"reservation": %q%s}`, token, more).Settled
	}

	estimate := first.ask(t, "check", `{"rule": "fixed_window", "key": %q, "cost": 60, "reserve": true}`, key)
	if !settle(second, estimate.Reservation, `, "costs": {"fixed_window": 10}`) || settle(first, estimate.Reservation, "") {
		t.Error("the reservation was not settled exactly once")
	}
	if left := first.ask(t, "check", `{"rule": "fixed_window", "key": %q, "peek": true}`, key).Remaining; left != 90 {
		t.Errorf("%d left after settling at 10, want 90", left)
	}

	const takeSlot, anyRequest = `{"rule": "slots", "key": %q, "reserve": true}`, `{"path": "/", "reserve": true}`
	slot := first.ask(t, "check", takeSlot, key)
	if !slot.Allowed || second.ask(t, "check", takeSlot, key).Allowed || !settle(second, slot.Reservation, "") {
		t.Error("the slot is not shared")
	}
	held := []apiAnswer{first.ask(t, "check", anyRequest), second.ask(t, "check", anyRequest)}
	if third := second.ask(t, "check", anyRequest); third.Reason != "overloaded" {
		t.Errorf("a third request in a fleet of capacity 2 got %+v", third)
	}
	for _, one := range held {
		if !settle(first, one.Reservation, "") {
			t.Errorf("%+v was not settled", one)
		}
	}
}

// shareLockouts has each node count one of the two failures that lock a key out.
func shareLockouts(t *testing.T, first, second *node, key string) {
	const attempt = `{"rule": "login", "key": [%q, "b"], "reserve": true}`
	for _, n := range []*node{first, second} {
		n.ask(t, "settle", `{"reservation": %q, "status": 401}`, n.ask(t, "check", attempt, key).Reservation)
	}
	if got := first.ask(t, "check", attempt, key); got.Reason != "blocked" {
		t.Errorf("after two failures: %+v", got)
	}
}

func shareChanges(t *testing.T, first, second *node, key string) {
	act := func(n *node, route, fields string) {
		t.Helper()
		body := fmt.Sprintf(`{"rule": "api", "key": %q, "reason": "upgrade", %s}`, key, fields)
		wantStatus(t, fetch("POST", n.url("admin", "/v1/"+route), body, "Authorization", "Bearer "+adminToken), http.StatusOK)
	}
	await := func(what string, n *node, status int, limit string) {
		t.Helper()
		eventually(t, what, func() bool {
			got := fetch("GET", n.url("listen", "/api"), "", "X-Api-Key", key)
			return got.status == status && (limit == "" || got.header.Get("X-RateLimit-Limit") == limit)
		})
	}
	act(first, "block", `"duration_ms": 3600000`)
	await("the other node refuses the key", second, http.StatusTooManyRequests, "")
	act(second, "block", `"undo": true`)
	await("the block is lifted", first, http.StatusOK, "")
	act(first, "override", `"rate": "5000/hour"`)
	await("the other node has the new numbers", second, http.StatusOK, "5000")
	eventually(t, "the audit is shared", func() bool {
		return strings.Contains(fetch("GET", second.url("admin", "/v1/changes"), "", "Authorization", "Bearer "+adminToken).body, `"action":"override"`)
	})
}

var metricType = regexp.MustCompile(`(?m)^# TYPE headgate_\w+ \w+$`)

func keepMetricNames(t *testing.T, old, present *node) {
	names := func(n *node) []string {
		return metricType.FindAllString(fetch("GET", n.url("api", "/metrics"), "").body, -1)
	}
	released, now := names(old), names(present)
	if len(released) == 0 {
		t.Error("the release has no metrics")
	}
	for _, name := range released {
		if !slices.Contains(now, name) {
			t.Errorf("the present code lacks %q", name)
		}
	}
}

// A node of the release hangs through an undo and a flush, and then writes back what it has.
func TestTheReleaseFollowsManyChangesAndBringsNoneBack(t *testing.T) {
	redis := redistest.Start(t)
	args := slices.Concat(onRedis(redis.URL()), withAdmin, []string{"--policy", tempFile(t, "policy.yaml", mixedPolicy)})
	old, present := startNodeOf(t, buildReleased(t), args...), startNode(t, args...)
	t.Cleanup(sharedClient.CloseIdleConnections)
	override := func(from, to int, fields string) {
		t.Helper()
		got := tally(to-from, 4, func(i int) reply {
			return present.act("override", `{"rule": "api", "key": "k%d", %s}`, from+i, fields)
		})
		if got[http.StatusOK] != to-from {
			t.Fatalf("statuses %v", got)
		}
	}
	follow := func(overrides, blocks int) {
		t.Helper()
		for _, n := range []*node{old, present} {
			eventually(t, fmt.Sprintf("each node has %d overrides and %d blocks", overrides, blocks), func() bool {
				return n.hasMetric(fmt.Sprintf(`headgate_live_changes{kind="override"} %d`, overrides)) &&
					n.hasMetric(fmt.Sprintf(`headgate_live_changes{kind="block"} %d`, blocks))
			})
		}
	}
	const forAYear = `"unlimited": true, "duration_ms": 31536000000, "reason": "r"`
	override(0, 2000, forAYear)
	wantStatus(t, present.act("override", `{"rule": "api", "key": "one more", %s}`, forAYear), http.StatusConflict)
	follow(2000, 0)

	check(t, testenv.Pause(old.cmd.Process))
	override(0, 100, `"undo": true`)
	override(2000, 2050, forAYear)
	check(t, testenv.Pause(present.cmd.Process))
	redis.Do("flushall")
	check(t, testenv.Resume(old.cmd.Process))
	eventually(t, "the release has written back what it had", func() bool { return redis.Do("zcard", "headgate:1:{list:changes}:expiry") == int64(2000) })
	check(t, testenv.Resume(present.cmd.Process))
	present.operate(t, "block --rule api --key k0 --reason r")
	follow(1950, 1)

	eventually(t, "the release is listed", func() bool { return strings.Contains(present.operate(t, "rule"), "(older release)") })
	if got := present.operate(t, "block --ip 127.0.0.0/8 --reason r"); !strings.Contains(got, "1 of 2 nodes") || !strings.Contains(got, "An older release cannot block by address") {
		t.Errorf("a block that the release cannot follow:\n%s", got)
	}
	wantStatus(t, fetch("GET", present.url("listen", "/"), ""), http.StatusTooManyRequests)
	wantStatus(t, fetch("GET", old.url("listen", "/"), ""), http.StatusOK)
}
