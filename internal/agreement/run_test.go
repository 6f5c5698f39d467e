package agreement_test

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/admin"
	"github.com/headgate/headgate/internal/ops"
	"github.com/headgate/headgate/internal/remote/remotetest"
	"github.com/headgate/headgate/internal/rules"
	"github.com/headgate/headgate/internal/server"
	"github.com/headgate/headgate/internal/testenv"
)

const storeTimeout = 100 * time.Millisecond

// A condition is the state of the store for the whole of a scenario. The node is
// alone, so in an outage its share is the whole limit and the answers are the same.
type condition struct {
	name            string
	inMemory, byKey bool
	faults          remotetest.Faults
}

var conditions = []condition{
	{name: "in memory", inMemory: true},
	{name: "on a store"},
	{name: "on a cluster", byKey: true},
	{name: "on a slow store", faults: remotetest.Faults{RoundTrip: 70 * time.Millisecond}},
	{name: "with the store down", faults: remotetest.Faults{Down: true}},
	{name: "with the store stalled", faults: remotetest.Faults{LoseRequests: true}},
}

func (c condition) isOutage() bool { return c.faults.Down || c.faults.LoseRequests }

func TestEveryFrontEndAgrees(t *testing.T) {
	for _, s := range scenarios {
		t.Run(s.name, func(t *testing.T) {
			t.Parallel()
			for _, f := range frontEnds {
				for _, c := range conditions {
					if f.supports(s, c) {
						t.Run(f.name+" "+c.name, func(t *testing.T) {
							testenv.OnVirtualTime(t, func(t *testing.T) { run(t, s, f, c) })
						})
					}
				}
			}
			if s.needs&^replayFeatures == 0 {
				t.Run("replay", func(t *testing.T) { runReplay(t, s) })
			}
		})
	}
}

func (f frontEnd) supports(s scenario, c condition) bool {
	has := f.has
	if f.isLibrary && c.inMemory {
		has &^= liveChanges // operators reach a program through its store
	}
	return s.needs&^has == 0 && (s.onFailure == 0 || c.isOutage()) && (!s.noOutage || !c.isOutage())
}

// longestAnswer is one timeout, or two if the fleet shedder decides apart from the limits.
func (f frontEnd) longestAnswer(s scenario) time.Duration {
	if f.chainsShedders && s.fleet > 0 {
		return 2 * storeTimeout
	}
	return storeTimeout
}

// A stage is one node that runs a scenario.
type stage struct {
	*testing.T
	scenario
	limiter *headgate.Limiter
	agent   *ops.Agent
	node    *server.Node
	admin   admin.Config
	// target is how an operator names a limit and a user's key under it.
	target func(limit, user string) (rule, key string)
}

func run(t *testing.T, s scenario, f frontEnd, c condition) {
	t.Cleanup(func() { time.Sleep(10 * time.Second) }) // for calls that outlast the store
	config := headgate.Config{Nodes: 1, Timeout: storeTimeout, OnFailure: s.onFailure}
	var store *remotetest.Node
	if !c.inMemory {
		store = (&remotetest.Database{ByKey: c.byKey}).NewNode(t, nil)
		config.Store = store
	}
	st := &stage{T: t, scenario: s, limiter: headgate.New(config), target: func(limit, user string) (string, string) { return limit, user }}
	defer st.limiter.Close()
	if st.agent = ops.Of(st.limiter); c.inMemory {
		st.agent = ops.Local(t.Context())
	}
	st.useNode(s.policy("header.x-user"))
	send := f.open(st)
	if synctest.Wait(); store != nil {
		store.Set(c.faults)
	}

	var running sync.WaitGroup
	for _, change := range s.changes {
		running.Go(func() {
			time.Sleep(seconds(change.at))
			st.apply(change)
		})
	}
	for _, r := range s.requests {
		running.Go(func() {
			time.Sleep(seconds(r.at) + r.lateBy)
			got, took := st.try(send, r)
			want := r.want
			if want == unavailable && f.saysOnlyOverLimit {
				want = limited
			}
			if got != want || took.Round(time.Second) != seconds(r.after) {
				t.Errorf("%s at %d s: %s after %v, want %s after %d s", r.user, r.at, got, took, want, r.after)
			}
			if c.isOutage() && r.after == 0 && took > f.longestAnswer(s) {
				t.Errorf("%s at %d s: took %v, which is more than one timeout for each decision", r.user, r.at, took)
			}
		})
	}
	running.Wait()
}

// try returns a request's answer, and how long it took to be served or refused.
func (st *stage) try(send sender, r request) (got answer, took time.Duration) {
	ctx, start, worked := st.Context(), time.Now(), false
	if r.deadline > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, seconds(r.deadline))
		defer cancel()
	}
	got = send(ctx, r.user, func() int {
		took, worked = time.Since(start), true
		time.Sleep(seconds(r.lasts))
		return cmp.Or(r.status, http.StatusOK)
	})
	if worked != (got == served) {
		st.Errorf("%s at %d s: %s, but whether the work was done is %v", r.user, r.at, got, worked)
	}
	if !worked {
		took = time.Since(start)
	}
	return got, took
}

func (st *stage) useNode(policy string) {
	log := slog.New(slog.DiscardHandler)
	st.node = server.NewNode(server.NodeConfig{Limiter: st.limiter, Policy: rules.Fixed(parse(st.T, policy)), Log: log, Agent: st.agent})
	st.admin = admin.Config{Token: "token", Engine: st.node.Engine, Agent: st.agent, Log: log}
}

func (st *stage) apply(c change) {
	rule, key := st.target(c.limit, c.user)
	body := fmt.Sprintf(`{"reason": "a test", "rule": %q, %s`, rule, c.terms)
	if c.user != "" {
		body += fmt.Sprintf(`, "key": %q`, key)
	}
	response := call(st.Context(), admin.Handler(st.admin), http.MethodPost, "/v1/"+c.route, body+"}", "Authorization", "Bearer token")
	if response.Code != http.StatusOK {
		st.Errorf("%s: %d %s", body, response.Code, response.Body)
	}
}

// policy writes the scenario as a policy that finds the user in an attribute.
func (s scenario) policy(userAttribute string) string {
	text := "version: 1\nrules:\n"
	for _, l := range s.limits {
		fields := []string{"name: " + l.name, "algorithm: " + l.algorithm, fmt.Sprintf("rate: %d/min", l.perMinute)}
		switch l.algorithm {
		case "concurrency":
			fields[2] = fmt.Sprint("max: ", l.perMinute)
		case "leaky_bucket":
			fields = append(fields, fmt.Sprint("queue: ", l.queue))
		}
		if l.tolerance != "" {
			fields = append(fields, "tolerance: "+l.tolerance)
		}
		if !l.shared {
			fields = append(fields, "key: "+userAttribute)
		}
		text += "- {" + strings.Join(append(fields, strings.ReplaceAll(l.more, "$user", userAttribute)), ", ") + "}\n"
	}
	switch {
	case s.fleet > 0:
		text += fmt.Sprintf("shedders: {fleet: {capacity: %d, reserved: 0}}", s.fleet)
	case s.worker > 0:
		text += fmt.Sprintf("shedders: {worker: {capacity: %d, ramp: %v}}", s.worker, workerRamp)
	}
	return text
}

func parse(t *testing.T, policy string) *rules.Set {
	set, err := rules.Parse("policy.yaml", []byte(policy))
	must(t, err)
	return set
}

func seconds(n int) time.Duration { return time.Duration(n) * time.Second }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
