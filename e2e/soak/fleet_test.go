//go:build linux

package soak

import (
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/headgate/headgate/internal/redistest"
	"github.com/headgate/headgate/internal/testenv"
)

const (
	// patience is how long a request may take before it counts as stuck. It
	// outlasts the 10 s that a client has for its headers.
	patience      = 25 * time.Second
	clientTimeout = 3 * time.Second
)

// A fleet is the nodes and all that they talk to. On a shared store node 0 is never
// restarted, so that a leak has the whole run to show.
type fleet struct {
	storage
	t            *testing.T
	program, dir string
	upstream     *upstream
	nodes        []atomic.Pointer[node]

	generation      int          // of the policy
	customers       atomic.Int64 // those that every node has in its table
	suffered        map[string]int
	outages         []outage
	endings         []time.Time              // of nodes
	primaries       [3]*redistest.Server     // by shard, when Redis was last whole
	victims         int                      // shards hit so far
	slowestRecovery map[string]time.Duration // by fault
}

func startFleet(t *testing.T, program string, open func(*fleet)) *fleet {
	f := &fleet{t: t, program: program, dir: t.TempDir(), upstream: startUpstream(t), suffered: map[string]int{}, slowestRecovery: map[string]time.Duration{}}
	open(f)
	f.nodes = make([]atomic.Pointer[node], f.size)
	f.write("customers.csv", customerTable(activeCustomers))
	f.customers.Store(activeCustomers)
	if err := os.Mkdir(filepath.Join(f.dir, "envoy"), 0o700); err != nil {
		t.Fatal(err)
	}
	f.write("envoy/soak.yaml", envoyConfig)
	f.write("policy.yaml", policy(0))
	for i := range f.nodes {
		f.startNode(i)
	}
	f.awaitSharing()
	return f
}

// write replaces a file in one step.
func (f *fleet) write(name, text string) {
	draft := filepath.Join(f.dir, "draft")
	if err := os.WriteFile(draft, []byte(text), 0o600); err != nil {
		f.t.Fatal(err)
	}
	if err := os.Rename(draft, filepath.Join(f.dir, name)); err != nil {
		f.t.Fatal(err)
	}
}

func (f *fleet) node(i int) *node { return f.nodes[i].Load() }

// anyNode plays the load balancer.
func (f *fleet) anyNode() *node {
	for {
		if n := f.node(rand.IntN(f.size)); !n.ending.Load() {
			return n
		}
		if f.size == 1 && f.t.Context().Err() != nil {
			return f.node(0)
		}
		time.Sleep(time.Millisecond)
	}
}

// A node is one life of a process. Each has ports of its own, so that an answer
// is never credited to the wrong one.
type node struct {
	listen, api, envoy, admin string
	process                   *exec.Cmd
	ending                    atomic.Bool // its connections may break
	fewestNodes               atomic.Int64
	// informedAt is when it had seen the closed keys in the store.
	informedAt, killedAt atomic.Pointer[time.Time]
}

func (f *fleet) startNode(i int) {
	t := f.t
	n := &node{listen: testenv.FreeAddr(t), api: testenv.FreeAddr(t), envoy: testenv.FreeAddr(t), admin: testenv.FreeAddr(t)}
	n.process = exec.Command(f.program, "serve", "--policy=policy.yaml", "--envoy-config=envoy",
		"--listen", n.listen, "--api", n.api, "--envoy-http", n.envoy, "--upstream", f.upstream.URL,
		"--admin", n.admin, "--admin-token", adminToken, "--events-url", f.upstream.URL+"/events", "--events-secret", eventsSecret,
		"--client-timeout", clientTimeout.String())
	n.process.Args = append(n.process.Args, f.flags...)
	var log strings.Builder
	n.process.Dir, n.process.Stderr = f.dir, &log
	n.process.Env = []string{"GOMAXPROCS=2"} // which sizes the pools of connections
	testenv.EndWithParent(n.process)
	if err := n.process.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		n.kill()
		if strings.Contains(log.String(), "panic") {
			t.Errorf("node %d panicked:\n%s", i, &log)
		} else if t.Failed() {
			t.Logf("the end of the log of node %d at %s:\n%s", i, n.api, log.String()[max(log.Len()-1000, 0):])
		}
	})
	testenv.Await(t, "a node to start", func() bool { return len(n.metrics()) > 0 })
	n.noteFleetSize()
	f.nodes[i].Store(n)
}

func (n *node) kill() {
	n.killedAt.CompareAndSwap(nil, new(time.Now()))
	n.ending.Store(true)
	_ = n.process.Process.Kill() // fails only if it has ended
	_ = n.process.Wait()
}

func (n *node) stop(t *testing.T) {
	n.ending.Store(true)
	n.signal(t, syscall.SIGTERM)
	defer time.AfterFunc(2*patience, func() { _ = n.process.Process.Kill() }).Stop()
	if err := n.process.Wait(); err != nil {
		t.Errorf("after SIGTERM: %v", err)
	}
}

func (n *node) signal(t *testing.T, signal os.Signal) {
	if err := n.process.Process.Signal(signal); err != nil {
		t.Fatal(err)
	}
}

// observer keeps no connection, which would count among a node's goroutines.
var observer = &http.Client{Timeout: patience, Transport: &http.Transport{DisableKeepAlives: true}}

// metrics is empty if the node does not answer.
func (n *node) metrics() map[string]float64 {
	response, err := observer.Get("http://" + n.api + "/metrics")
	if err != nil {
		return nil
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(response.Body)
	values := map[string]float64{}
	for line := range strings.Lines(string(text)) {
		if fields := strings.Fields(line); len(fields) == 2 {
			values[fields[0]], _ = strconv.ParseFloat(fields[1], 64)
		}
	}
	return values
}

// peek reports false if the node gave no decision.
func (n *node) peek(fields string) (a answer, ok bool) {
	status, err := post(observer, "http://"+n.api+"/v1/check", `{"peek": true, `+fields+`}`, &a)
	return a, err == nil && status != http.StatusBadRequest
}

// awaitNodes waits for a condition on each node in turn.
func (f *fleet) awaitNodes(what string, condition func(*node) bool) {
	f.t.Helper()
	for i := range f.nodes {
		testenv.Await(f.t, fmt.Sprintf("node %d %s", i, what), func() bool {
			if condition(f.node(i)) {
				return true
			}
			time.Sleep(50 * time.Millisecond) // asking is load too
			return false
		})
	}
}

// awaitSharing waits until every node gets answers from every shard.
func (f *fleet) awaitSharing() {
	f.t.Helper()
	for key := range 7 * f.keys {
		f.awaitNodes("to use the store", func(n *node) bool {
			a, ok := n.peek(fmt.Sprintf(`"rule": "visitors", "key": %d`, key))
			return ok && !a.Degraded
		})
	}
}

// awaitCalm waits until every node has seen the closed keys, counts the others, and reports no failure.
func (f *fleet) awaitCalm() {
	f.t.Helper()
	f.awaitNodes("to be calm", func(n *node) bool {
		return n.seesClosedKeys() && n.noteFleetSize() >= int64(f.size) && n.metrics()["headgate_store_degraded"] == 0
	})
}
