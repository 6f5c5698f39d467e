package e2e

import (
	"bufio"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/headgate/headgate/internal/limits"
	"github.com/headgate/headgate/internal/pgtest"
	"github.com/headgate/headgate/internal/redistest"
)

// onRedis gives the store so long that a busy machine cannot pass for an outage.
func onRedis(url string) []string { return []string{"--redis", url, "--store-timeout=20s"} }

func startFleet(t *testing.T, size int, policy string, args ...string) []*node {
	t.Helper()
	args = slices.Concat(args, []string{"--policy", tempFile(t, "policy.yaml", policy)})
	fleet := make([]*node, size)
	for i := range fleet {
		fleet[i] = startNode(t, args...)
	}
	t.Cleanup(sharedClient.CloseIdleConnections)
	return fleet
}

// An apiAnswer holds the fields of every route of the decision API.
type apiAnswer struct {
	Status                     int `json:"-"`
	Allowed, Degraded, Settled bool
	Reason, Reservation        string
	Remaining                  int64
}

func (n *node) ask(t *testing.T, route, format string, args ...any) apiAnswer {
	t.Helper()
	got := fetch("POST", n.url("api", "/v1/"+route), fmt.Sprintf(format, args...))
	answer := apiAnswer{Status: got.status}
	if err := json.Unmarshal([]byte(got.body), &answer); err != nil {
		t.Errorf("%s: %v in %q", route, err, got.body)
	}
	return answer
}

// thousandPolicy regains a unit only every few hours.
const thousandPolicy = `
version: 1
rules:
  - {name: token_bucket, match: {path: /none}, rate: 1000/366d}
  - {name: leaky_bucket, match: {path: /none}, algorithm: leaky_bucket, rate: 1000/366d, queue: 999, max_delay: 366d}
  - {name: fixed_window, match: {path: /none}, algorithm: fixed_window, rate: 1000/366d}
  - {name: sliding_log, match: {path: /none}, algorithm: sliding_log, rate: 1000/366d}
  - {name: sliding_counter, match: {path: /none}, algorithm: sliding_counter, rate: 1000/366d}
  - {name: proxied, rate: 1000/366d}
`

func TestTwelveNodesAdmitOneLimitBetweenThem(t *testing.T) {
	for _, test := range []struct {
		name        string
		args        func(*testing.T) []string
		least, most int
	}{
		{"on one Redis", func(t *testing.T) []string { return onRedis(redistest.Start(t).URL()) }, 1000, 1000},
		{"on one PostgreSQL", func(t *testing.T) []string { return onPostgres(pgtest.Start(t).URL()) }, 1000, 1000},
		{"with no store", func(*testing.T) []string { return []string{"--nodes=12"} }, 996, 1000},
	} {
		t.Run(test.name, func(t *testing.T) {
			fleet := startFleet(t, 12, thousandPolicy, test.args(t)...)
			for _, rule := range append(slices.Clone(limits.Algorithms), "proxied") {
				got := tally(3000, 96, func(i int) reply {
					if rule == "proxied" {
						return fetch("GET", fleet[i%12].url("listen", "/"), "")
					}
					return fetch("POST", fleet[i%12].url("api", "/v1/check"), `{"rule": "`+rule+`"}`)
				})
				t.Logf("%s: %v", rule, got)
				if got[200] < test.least || got[200] > test.most || got[200]+got[429] != 3000 {
					t.Errorf("%s: statuses %v", rule, got)
				}
			}
		})
	}
}

func TestEachTopologyIsReachedFromOneURL(t *testing.T) {
	for name, url := range map[string]func(*testing.T) string{
		"sentinel": func(t *testing.T) string { return redistest.StartSentinel(t).URL() },
		"cluster":  func(t *testing.T) string { return redistest.StartCluster(t).URL() },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			fleet := startFleet(t, 2, "version: 1\nrules: [{name: few, key: path, rate: 5/hour}]", onRedis(url(t))...)
			got := tally(200, 20, func(i int) reply { return fetch("GET", fleet[i%2].url("listen", fmt.Sprint("/", i/20)), "") })
			if got[200] != 50 || got[429] != 150 {
				t.Errorf("statuses %v", got)
			}
		})
	}
}

func TestANodeStartsWithoutRedisAndJoinsItLater(t *testing.T) {
	redis := redistest.Start(t)
	redis.Kill()
	const policy = `
version: 1
rules:
  - {name: usual, rate: 4/hour}
  - {name: lenient, rate: 1/hour, on_failure: allow}
  - {name: probe, rate: 1000/s}`
	local := startFleet(t, 1, policy, append(onRedis(redis.URL()), "--nodes=2")...)[0]
	strict := startFleet(t, 1, policy, append(onRedis(redis.URL()), "--on-failure=deny")...)[0]

	wantStatus(t, fetch("GET", local.url("api", "/readyz"), ""), 200)
	for i, step := range []struct {
		node   *node
		rule   string
		status int
	}{
		{local, "usual", 200}, {local, "usual", 200}, {local, "usual", 429},
		{strict, "usual", 503}, {strict, "lenient", 200}, {strict, "lenient", 200},
	} {
		if got := step.node.ask(t, "check", `{"rule": %q}`, step.rule); got.Status != step.status || !got.Degraded {
			t.Errorf("step %d: %+v", i, got)
		}
	}
	reserved := local.ask(t, "check", `{"rule": "probe", "reserve": true}`)
	if got := local.ask(t, "settle", `{"reservation": %q}`, reserved.Reservation); !reserved.Degraded || !got.Settled {
		t.Errorf("reserving during the outage: %+v, then %+v", reserved, got)
	}
	if got := strict.ask(t, "block", `{"rule": "usual", "duration_ms": 1}`); got.Status != 503 {
		t.Errorf("blocking during the outage: %+v", got)
	}
	eventually(t, "the metrics show the outage", func() bool {
		return local.hasMetric("headgate_store_degraded 1") && local.hasMetric("headgate_degraded_requests_total 4") &&
			strict.hasMetric(`headgate_requests_total{outcome="store_down"} 1`)
	})

	redis.Restart()
	for _, n := range []*node{local, strict} {
		eventually(t, "the node is on Redis", func() bool {
			return !n.ask(t, "check", `{"rule": "probe"}`).Degraded && n.hasMetric("headgate_store_degraded 0")
		})
	}
	eventually(t, "the two requests of the outage are charged to Redis", func() bool {
		return strict.ask(t, "check", `{"rule": "usual", "peek": true}`).Remaining == 2
	})
	if first, second := local.ask(t, "check", `{"rule": "usual"}`), strict.ask(t, "check", `{"rule": "usual"}`); first.Remaining != 1 || second.Remaining != 0 || !second.Allowed {
		t.Errorf("back on Redis: %+v, then %+v", first, second)
	}
	var about []string
	for line := range strings.Lines(local.output()) {
		if !json.Valid([]byte(line)) {
			t.Errorf("an unstructured log line: %s", line)
		}
		if strings.Contains(line, redis.Addr) {
			about = append(about, line)
		}
	}
	if len(about) != 2 {
		t.Errorf("want a log line for each change of state, got %q", about)
	}
}

func TestSecretsReachNoLogMetricOrRedisCommand(t *testing.T) {
	redis := redistest.Start(t, "user limiter on >canary-password ~* &* +@all")
	monitor, err := net.Dial("tcp", redis.Addr)
	if err != nil {
		t.Fatal(err)
	}
	defer monitor.Close()
	_ = monitor.SetDeadline(time.Now().Add(patience))
	commands := bufio.NewScanner(monitor)
	commands.Buffer(nil, 1<<20)
	if fmt.Fprint(monitor, "MONITOR\r\n"); !commands.Scan() {
		t.Fatal(commands.Err())
	}

	const policy = "version: 1\nrules: [{name: api, key: header.x-api-key, rate: 1/hour}]"
	var nodes []*node
	start := func(prefix, secret string) *node {
		n := startFleet(t, 1, policy, "--log-level=debug", "--store-timeout=20s", "--redis-prefix", prefix,
			"--redis-file", tempFile(t, "url", "redis://limiter:canary-password@"+redis.Addr+"\n"),
			"--redis-secret-file", tempFile(t, "secret", secret+"\n"),
			"--api-token-file", tempFile(t, "token", "canary-token\n"))[0]
		nodes = append(nodes, n)
		return n
	}
	n := start("shop", "canary-secret")
	get := func(n *node) reply { return fetch("GET", n.url("listen", "/"), "", "X-Api-Key", "canary-123") }
	wantStatus(t, get(n), 200)
	wantStatus(t, get(start("shop", "canary-secret")), 429)
	wantStatus(t, get(start("shop", "canary-other")), 200)
	wantStatus(t, get(start("blog", "canary-secret")), 200)
	wantStatus(t, get(n), 429)
	const reserve = `{"rule": "api", "key": "canary-456", "reserve": true}`
	// The wrong token goes first, as only one refusal a second is logged.
	wantStatus(t, fetch("POST", n.url("api", "/v1/check"), reserve, "Authorization", "Bearer canary-wrong"), 401)
	wantStatus(t, fetch("POST", n.url("api", "/v1/check"), reserve), 401)
	wantStatus(t, fetch("POST", n.url("api", "/v1/check"), reserve, "Authorization", "Bearer canary-token"), 200)

	// The marker is random because a script's source, comments included, is among the commands.
	marker := rand.Text()
	redis.Do("ECHO", marker)
	var sent strings.Builder
	for commands.Scan() && !strings.Contains(commands.Text(), marker) {
		sent.WriteString(commands.Text() + "\n")
	}
	if !strings.Contains(commands.Text(), marker) {
		t.Fatalf("MONITOR ended before the last command: %v", commands.Err())
	}
	redis.Kill()
	get(n)
	n.awaitLog(t, "store degraded")
	metrics := wantStatus(t, fetch("GET", n.url("api", "/metrics"), ""), 200).body
	var logs string
	for _, n := range nodes {
		logs += n.finalOutput()
	}
	wantText(t, logs, `"msg":"refused"`, "no valid token", `"msg":"stopped"`)
	for where, text := range map[string]string{"Redis": sent.String(), "the logs": logs, "the metrics": metrics} {
		if text == "" || strings.Contains(text, "canary") {
			t.Errorf("%s got:\n%s", where, text)
		}
	}
	for _, write := range []string{`"SETEX" "shop:1:{`, `"SETEX" "blog:1:{`, `"ZADD" "shop:1:{`} {
		if !strings.Contains(sent.String(), write) {
			t.Errorf("Redis never got %s, the write of a counter or a reservation:\n%s", write, &sent)
		}
	}
}

func TestAnyNodeSettlesRenewsAndBlocks(t *testing.T) {
	fleet := startFleet(t, 3, "version: 1\nrules: [{name: tokens, key: attr.team, algorithm: sliding_log, rate: 100/hour}]",
		onRedis(redistest.Start(t).URL())...)
	var reservation atomic.Value
	got := tally(5, 5, func(i int) reply {
		answer := fleet[i%3].ask(t, "check", `{"rule": "tokens", "key": "a", "cost": 60, "reserve": true}`)
		if answer.Allowed {
			reservation.Store(answer.Reservation)
		}
		return reply{status: answer.Status}
	})
	if got[200] != 1 || got[429] != 4 {
		t.Fatalf("five reservations of 60 against 100: statuses %v", got)
	}
	for _, n := range fleet {
		if got := n.ask(t, "renew", `{"reservation": %q}`, reservation.Load()); got.Status != 200 {
			t.Errorf("renewing: %+v", got)
		}
	}

	var settled atomic.Int64
	got = tally(12, 12, func(i int) reply {
		answer := fleet[i%3].ask(t, "settle", `{"reservation": %q, "costs": {"tokens": 25}}`, reservation.Load())
		if answer.Settled {
			settled.Add(1)
		}
		return reply{status: answer.Status}
	})
	if left := fleet[0].ask(t, "check", `{"rule": "tokens", "key": "a", "peek": true}`).Remaining; got[200] != 12 || settled.Load() != 1 || left != 75 {
		t.Errorf("statuses %v; settled %d times, leaving %d", got, settled.Load(), left)
	}
	if got := fleet[1].ask(t, "renew", `{"reservation": %q}`, reservation.Load()); got.Status != http.StatusGone {
		t.Errorf("renewing after the end: %+v", got)
	}

	fleet[1].ask(t, "block", `{"rule": "tokens", "key": "a", "duration_ms": 600000}`)
	if got := fleet[2].ask(t, "check", `{"rule": "tokens", "key": "a"}`); got.Reason != "blocked" {
		t.Errorf("after another node's block: %+v", got)
	}
}

func TestASettlementCanBeRetriedThroughAStall(t *testing.T) {
	redis := redistest.Start(t)
	n := startFleet(t, 1, "version: 1\nrules: [{name: tokens, key: attr.team, algorithm: sliding_log, rate: 100/hour}]",
		"--redis", redis.URL(), "--store-timeout=2s")[0]
	const reserve, settle = `{"rule": "tokens", "key": %q, "cost": 60, "reserve": true}`, `{"reservation": %q, "costs": {"tokens": 70}}`
	before := n.ask(t, "check", reserve, "a")

	redis.Pause()
	if got := n.ask(t, "settle", settle, before.Reservation); before.Degraded || got.Status != 503 {
		t.Errorf("reserved with %+v, then settled during the stall with %+v", before, got)
	}
	if got := n.ask(t, "check", reserve, "b"); got.Status != 200 || !got.Degraded || got.Reservation == "" {
		t.Errorf("reserving during the stall: %+v", got)
	}

	redis.Resume()
	eventually(t, "a retry is answered", func() bool { return n.ask(t, "settle", settle, before.Reservation).Status == 200 })
	if got := n.ask(t, "check", `{"rule": "tokens", "key": "a", "peek": true}`); got.Degraded || got.Remaining != 30 {
		t.Errorf("afterwards: %+v", got)
	}
}

func TestConcurrencyNeverExceedsMaxAcrossNodes(t *testing.T) {
	var inFlight, exceeded, full atomic.Int64
	app := startApplication(t, func(http.ResponseWriter, *http.Request) {
		defer inFlight.Add(-1)
		switch now := inFlight.Add(1); {
		case now > 4:
			exceeded.Store(now)
		case now == 4:
			full.Add(1)
		}
		time.Sleep(20 * time.Millisecond)
	})
	fleet := startFleet(t, 3, "version: 1\nrules: [{name: jobs, algorithm: concurrency, max: 4}]",
		append(onRedis(redistest.Start(t).URL()), "--upstream", app.URL)...)

	eventually(t, "the slots have been full often", func() bool {
		got := tally(600, 24, func(i int) reply { return fetch("GET", fleet[i%3].url("listen", "/"), "") })
		if got[200]+got[429] != 600 {
			t.Fatalf("statuses %v", got)
		}
		return full.Load() >= 20
	})
	if exceeded.Load() != 0 {
		t.Errorf("%d requests were in flight at once", exceeded.Load())
	}
	eventually(t, "every slot is back", func() bool { return fleet[0].ask(t, "check", `{"rule": "jobs", "peek": true}`).Remaining == 4 })
}

func TestANodeThatEndsGivesItsSlotsBack(t *testing.T) {
	const lease = 2 * time.Second
	for name, signal := range map[string]syscall.Signal{"SIGKILL": syscall.SIGKILL, "SIGTERM": syscall.SIGTERM} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			app := startApplication(t, func(_ http.ResponseWriter, r *http.Request) {
				if r.URL.Path == "/endless" {
					<-r.Context().Done()
				}
			})
			fleet := startFleet(t, 2, "version: 1\nrules: [{name: jobs, algorithm: concurrency, max: 2, lease: 2s}]",
				append(onRedis(redistest.Start(t).URL()), "--upstream", app.URL, "--drain-timeout=10ms")...)
			holder, other := fleet[0], fleet[1]
			for range 2 {
				go fetch("GET", holder.url("listen", "/endless"), "")
			}
			eventually(t, "both slots are taken", func() bool { return len(app.arrived("/endless")) == 2 })
			time.Sleep(lease + lease/4) // a living holder renews
			wantStatus(t, fetch("GET", other.url("listen", "/"), ""), 429)

			holder.stop(signal)
			if signal == syscall.SIGKILL {
				time.Sleep(lease)
			}
			if got := other.ask(t, "check", `{"rule": "jobs", "peek": true}`); got.Remaining != 2 {
				t.Errorf("got %+v", got)
			}
			wantStatus(t, fetch("GET", other.url("listen", "/"), ""), 200)
		})
	}
}
