package events

import (
	"encoding/json"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/engine"
	"github.com/headgate/headgate/internal/remote/remotetest"
	"github.com/headgate/headgate/internal/rules"
	"github.com/headgate/headgate/internal/testenv"
)

const (
	testSecret = "whsec_AAECAwQFBgcICQoLDA0ODxAREhMUFRYX"
	testPolicy = `
rules:
  - name: daily
    match: {path: /api}
    key: attr.tenant
    algorithm: fixed_window
    rate: 100/day
    notify: [100%, 80%, 150%]
    overrides:
      - {match: {attr.plan: soft}, soft: true}
      - {match: {attr.plan: small}, rate: 10/day}
      - {match: {attr.plan: large}, rate: 1000/day}
      - {match: {attr.plan: unlimited}, unlimited: true}
  - {name: login, match: {path: /login}, key: attr.tenant, rate: 1/min, block_for: [15m, 1h]}
  - {name: password, match: {path: /password}, key: attr.tenant, rate: 6/hour, count_status: 401, block_for: 15m}
  - {name: trial, match: {path: /trial}, key: attr.tenant, algorithm: fixed_window, rate: 1/day, notify: 1, block_for: 1m, mode: shadow}
`
)

// A fleet is nodes on one store, and the receiver of their events. It runs on virtual time.
type fleet struct {
	*testing.T
	database remotetest.Database

	mu       sync.Mutex
	answer   func(Event) (status int, after time.Duration) // nil takes everything at once
	attempts []Event
	taken    []Event
}

func run(t *testing.T, test func(f *fleet)) {
	testenv.OnVirtualTime(t, func(t *testing.T) {
		t.Cleanup(func() { time.Sleep(time.Minute) }) // for calls that outlast the store
		test(&fleet{T: t})
	})
}

func (f *fleet) RoundTrip(r *http.Request) (*http.Response, error) {
	var e Event
	if body, _ := io.ReadAll(r.Body); json.Unmarshal(body, &e) != nil || r.Header.Get("Webhook-Id") != e.ID {
		f.Errorf("the body %s has the headers %v", body, r.Header)
	}
	status, after := http.StatusNoContent, time.Duration(0)
	f.mu.Lock()
	if f.attempts = append(f.attempts, e); f.answer != nil {
		status, after = f.answer(e)
	}
	f.mu.Unlock()
	select {
	case <-time.After(after):
	case <-r.Context().Done():
		return nil, r.Context().Err()
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	w := httptest.NewRecorder()
	if status == http.StatusTooManyRequests {
		w.Header().Set("Retry-After", "120")
	}
	if w.WriteHeader(status); status/100 == 2 {
		f.taken = append(f.taken, e)
	}
	return w.Result(), nil
}

func (f *fleet) answerWith(status int, after time.Duration) {
	f.answerBy(func(Event) (int, time.Duration) { return status, after })
}

func (f *fleet) answerBy(answer func(Event) (int, time.Duration)) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.answer = answer
}

func (f *fleet) tried() []Event {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.attempts
}

// received waits, and returns the events that were taken since the last call.
func (f *fleet) received(wait time.Duration) (events []Event) {
	time.Sleep(wait)
	synctest.Wait()
	f.mu.Lock()
	defer f.mu.Unlock()
	events, f.taken = f.taken, nil
	return events
}

// want takes each event as "KEY THRESHOLD", or for a lockout "KEY LENGTH", in sorted order.
func (f *fleet) want(wait time.Duration, want ...string) {
	f.Helper()
	var got []string
	for _, e := range f.received(wait) {
		if e.Type == LockoutStarted {
			e.Threshold = e.Window.End.Sub(e.Window.Start).String()
		}
		got = append(got, e.Key+" "+e.Threshold)
	}
	if slices.Sort(got); !slices.Equal(got, want) {
		f.Fatalf("got the events %q, want %q", got, want)
	}
}

type node struct {
	*Sender
	t      *testing.T
	engine *engine.Engine
	store  *remotetest.Node
}

func (f *fleet) start() *node {
	store := f.database.NewNode(f.T, nil)
	n := f.startWith(headgate.Config{Store: store})
	n.store = store
	return n
}

func (f *fleet) startWith(config headgate.Config) *node {
	set, err := rules.Parse("policy.yaml", []byte(testPolicy))
	if err != nil {
		f.Fatal(err)
	}
	limiter := headgate.New(config)
	receiver, _ := NewReceiver("http://127.0.0.1:1/", testSecret)
	receiver.Transport = f
	n := &node{Sender: Start(limiter, receiver, slog.New(slog.DiscardHandler)), t: f.T}
	n.engine = engine.New(engine.Config{Limiter: limiter, Policy: rules.Fixed(set), Notifier: n.Sender})
	f.Cleanup(func() {
		n.Close()
		limiter.Close()
	})
	return n
}

// decide takes a request as "PATH TENANT [PLAN]".
func (n *node) decide(request string, cost int64, intent engine.Intent) *engine.Verdict {
	words := append(strings.Fields(request), "")
	v, err := n.engine.Decide(n.t.Context(), &rules.Request{Path: words[0], Attrs: map[string]string{"tenant": words[1], "plan": words[2]}, Cost: &cost}, intent)
	if err != nil {
		n.t.Error(err)
	}
	return v
}

func (n *node) use(request string, cost int64) { n.decide(request, cost, engine.Once) }

const promptly = 5 * time.Second
