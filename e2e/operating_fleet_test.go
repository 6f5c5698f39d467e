package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/headgate/headgate/internal/redistest"
)

func (n *node) act(route, format string, args ...any) reply {
	return fetch("POST", n.url("admin", "/v1/"+route), fmt.Sprintf(format, args...), "Authorization", "Bearer "+adminToken)
}

// A partedFleet has a Redis user for each node, so that one can be cut off.
type partedFleet struct {
	redis                *redistest.Server
	admin, second, third *node
}

func startPartedFleet(t *testing.T) *partedFleet {
	f, policy := &partedFleet{redis: redistest.Start(t)}, tempFile(t, "policy.yaml", runbookPolicy)
	start := func(user string, args ...string) *node {
		f.redis.Do("acl", "setuser", user, "on", ">secret", "~*", "+@all")
		return startNode(t, slices.Concat(onRedis("redis://"+user+":secret@"+f.redis.Addr), []string{"--policy", policy}, args)...)
	}
	f.admin, f.second, f.third = start("admin", withAdmin...), start("second"), start("third")
	t.Cleanup(sharedClient.CloseIdleConnections)
	return f
}

func (f *partedFleet) cutOff(user string) {
	f.redis.Do("acl", "setuser", user, "off")
	f.redis.Do("client", "kill", "user", user)
}

func (f *partedFleet) reconnect(user string) { f.redis.Do("acl", "setuser", user, "on") }

func TestTheCommandsSayWhichNodesHaveAChange(t *testing.T) {
	f := startPartedFleet(t)
	says := func(command, want string) {
		t.Helper()
		if got := f.admin.operate(t, command); !strings.Contains(got, want) {
			t.Errorf("%s: no %q in\n%s", command, want, got)
		}
	}
	listed := func(state string, nodes int) bool { return strings.Count(f.admin.operate(t, "rule"), state) == nodes }
	eventually(t, "three nodes are listed", func() bool { return listed("healthy", 3) })
	says("block --ip 192.0.2.0/24 --reason r", "All 3 nodes have it.")
	if got := f.second.ask(t, "check", `{"ip": "192.0.2.1"}`); got.Reason != "blocked" {
		t.Errorf("a node that has confirmed the block answered %+v", got)
	}

	f.cutOff("second")
	says("block --ip 127.0.0.0/8 --reason r", "Confirmed by 2 of 3 nodes. Not by ")
	eventually(t, "the node is listed as silent", func() bool { return listed("silent for", 1) })
	says("changes", "2 of 3; unconfirmed: ")
	says("reset --rule api --key k", "may be counting on their own")
	wantStatus(t, fetch("GET", f.third.url("listen", "/"), "", "X-Api-Key", customer), http.StatusTooManyRequests)

	if f.third.stop(syscall.SIGTERM); !listed("healthy", 1) || !listed("silent for", 1) {
		t.Errorf("straight after a clean stop:\n%s", f.admin.operate(t, "rule"))
	}
	f.reconnect("second")
	eventually(t, "the node catches up", func() bool { return strings.Count(f.admin.operate(t, "changes"), "2 of 2") == 2 })

	f.cutOff("admin")
	says("block --ip 192.0.2.0/24 --undo", "this node only")
	says("changes", "pending, this one only")
	says("rule", "unknown: last seen")
}

func TestABlockedAddressIsRefusedByEveryListener(t *testing.T) {
	const policy = `{version: 1, rules: [{name: api, match: {path: /api}, except: {ip: 127.0.0.1}, key: ip, rate: 100/s}]}`
	n := startNode(t, slices.Concat(withAdmin, []string{"--policy", tempFile(t, "policy.yaml", policy)})...)
	t.Cleanup(sharedClient.CloseIdleConnections)
	n.operate(t, "block --ip 127.0.0.0/24 --reason r")
	for name, got := range map[string]reply{
		"the proxy":    fetch("GET", n.url("listen", "/api"), ""),
		"forward-auth": fetch("GET", n.url("api", "/v1/auth"), "", "X-Forwarded-For", "127.0.0.9", "X-Forwarded-Host", "shop", "X-Forwarded-Uri", "/", "X-Forwarded-Method", "GET"),
		"a request":    fetch("POST", n.url("api", "/v1/check"), `{"ip": "127.0.0.9", "reserve": true}`),
		"a key":        fetch("POST", n.url("api", "/v1/check"), `{"rule": "api", "key": "127.0.0.9"}`),
		"a peek":       fetch("POST", n.url("api", "/v1/check"), `{"rule": "api", "key": "127.0.0.9", "peek": true}`),
	} {
		if got.status != http.StatusTooManyRequests || len(got.header.Get("Retry-After")) != len("3600") || !strings.Contains(got.body, "ip#block") {
			t.Errorf("%s: %+v", name, got)
		}
	}
	if !n.hasMetric(`headgate_decisions_total{outcome="refused",rule="ip#block"} 4`) || !n.hasMetric(`headgate_live_changes{kind="all"} 0`) {
		t.Error("the metrics must count 4 refusals, and no switch over everything")
	}
}

func TestAPeekByKeySaysThatThePlanIsUnknown(t *testing.T) {
	n := startNode(t, "--policy", tempFile(t, "policy.yaml", plansPolicy))
	t.Cleanup(sharedClient.CloseIdleConnections)
	for fields, unknown := range map[string]bool{
		`"rule": "api", "peek": true`:                                true,
		`"rule": "api", "peek": true, "headers": {"x-plan": "pro"}`:  false,
		`"rule": "api", "peek": true, "headers": {"x-plan": "free"}`: false,
		`"rule": "daily", "peek": true`:                              false,
		`"rule": "api"`:                                              false,
	} {
		if got := fetch("POST", n.url("api", "/v1/check"), `{"key": "k", `+fields+`}`); strings.Contains(got.body, `"plan":"unknown"`) != unknown {
			t.Errorf("%s: %s", fields, got.body)
		}
	}
}
