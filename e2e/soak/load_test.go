//go:build linux

package soak

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	mathrand "math/rand/v2"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/headgate/headgate/internal/testenv"
)

// Each kind of client has few requests in flight, so that a busy machine gets less load and no backlog.
// Those that hold a slot or a connection for a while need more.
const quickInFlight, slowInFlight = 3, 12

// load is the clients, and what they saw.
type load struct {
	*fleet
	client  *http.Client
	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup

	mu          sync.Mutex
	outcomes    map[string]map[string]int // by kind of client
	problems    []string
	latencies   []time.Duration // of decisions
	admissions  map[counter][]span
	asked       map[string]int // by rule
	purchases   []purchase
	holders     map[string][]span // by rule
	settlements []settlement
	samples     []map[string]float64 // of node 0
}

// A counter is one key of one rule, in the store or in one node's memory.
type counter struct {
	rule, key string
	local     *node
}

// A settlement is a reservation that two nodes were asked to settle.
type settlement struct {
	span
	acted int
}

type answer struct {
	Allowed, Degraded         bool
	Rule, Reason, Reservation string
	Remaining, Limit, Used    int
	Delay                     int `json:"delay_ms"`
	Rules                     []answer
}

func newLoad(t *testing.T, f *fleet) *load {
	// A node closes a connection that sends no request, so a spare one must not wait for long.
	transport := &http.Transport{MaxIdleConnsPerHost: 64, IdleConnTimeout: time.Second}
	l := &load{
		fleet: f, client: &http.Client{Timeout: patience, Transport: transport},
		outcomes: map[string]map[string]int{}, admissions: map[counter][]span{}, holders: map[string][]span{}, asked: map[string]int{},
	}
	l.ctx, l.cancel = context.WithCancel(t.Context())
	t.Cleanup(l.stop)
	return l
}

// A visit is one client's errand. It returns an error for any answer that the manual does not allow.
type visit func(*node) (outcome string, err error)

// start offers each watched key twice its limit.
func (l *load) start() {
	for _, rule := range keyedRules {
		l.pace("check", float64(2*perSecond*l.keys), func(n *node) (string, error) {
			key := l.anyKey(rule.name)
			return l.check(n, fmt.Sprintf(`{"rule": %q, "key": %q}`, rule.name, key), map[string]string{rule.name: key})
		})
	}
	l.pace("check of two keys", float64(2*perSecond*l.keys), func(n *node) (string, error) {
		keys := map[string]string{"pair_user": l.anyKey("user"), "pair_team": l.anyKey("team")}
		attrs, _ := json.Marshal(keys)
		return l.check(n, fmt.Sprintf(`{"path": "/pair", "attrs": %s}`, attrs), keys)
	})
	l.pace("check", 5, l.checkQuota)
	scale := float64(l.keys) / 3
	l.pace("proxy", 40*scale, func(n *node) (string, error) { return l.browse("http://" + n.listen + "/visit") })
	l.pace("forward-auth", 20*scale, func(n *node) (string, error) { return l.browse("http://" + n.api + "/v1/auth") })
	l.pace("envoy", 20*scale, l.askAsEnvoy)
	l.paceUpTo(slowInFlight, "proxy with a slot", 25*scale, func(n *node) (string, error) { return l.work(n, "work") })
	l.paceUpTo(slowInFlight, "proxy with a slot", 25*scale, func(n *node) (string, error) { return l.work(n, "strict") })
	l.pace("reservation", 10, l.reserve)
	l.startOutageClients()
	l.pace("billed check", 20, func(n *node) (string, error) { return l.buy(n, l.customers.Load()-1-mathrand.Int64N(activeCustomers)) })
	l.startVanishingClients()
	if l.redis != nil { // these reach no store, so one fleet is enough
		l.startRudeClients()
	}
	if l.isShared() {
		l.pace("metrics", 1, l.sample)
	}
}

func (l *load) stop() {
	l.cancel()
	l.running.Wait()
}

func (l *load) anyKey(prefix string) string { return prefix + strconv.Itoa(mathrand.IntN(l.keys)) }

// anyVisitor is mostly a key that never comes again.
func anyVisitor() string {
	if mathrand.IntN(3) == 0 {
		return "regular"
	}
	return rand.Text()
}

// pace starts visits at a rate a second, whether or not earlier ones have ended.
func (l *load) pace(kind string, rate float64, v visit) { l.paceUpTo(quickInFlight, kind, rate, v) }

func (l *load) paceUpTo(maxInFlight int, kind string, rate float64, v visit) {
	l.running.Go(func() {
		ticker, inFlight := time.NewTicker(time.Duration(float64(time.Second)/rate)), make(chan struct{}, maxInFlight)
		defer ticker.Stop()
		for ; l.ctx.Err() == nil; <-ticker.C {
			inFlight <- struct{}{}
			l.running.Go(func() {
				defer func() { <-inFlight }()
				n := l.anyNode()
				outcome, err := v(n)
				l.note(kind, n, outcome, err)
			})
		}
	})
}

var errUnexpected = errors.New("unexpected status")

func expect(status int, err error, allowed ...int) (string, error) {
	if err == nil && !slices.Contains(allowed, status) {
		err = fmt.Errorf("%w %d", errUnexpected, status)
	}
	return strconv.Itoa(status), err
}

func (l *load) note(kind string, n *node, outcome string, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case err == nil:
	case os.IsTimeout(err):
		outcome = "stuck"
	case n.ending.Load() && !errors.Is(err, errUnexpected):
		outcome, err = "node-ended", nil
	default:
		outcome = "wrong"
	}
	if err != nil {
		l.problems = append(l.problems, fmt.Sprintf("%s %s: %v", time.Now().Format(clock), kind, err))
	}
	if l.outcomes[kind] == nil {
		l.outcomes[kind] = map[string]int{}
	}
	l.outcomes[kind][outcome]++
}

func post(client *http.Client, url, body string, result any) (status int, err error) {
	request, _ := http.NewRequest(http.MethodPost, url, strings.NewReader(body))
	return send(client, request, result)
}

func send(client *http.Client, request *http.Request, result any) (status int, err error) {
	response, err := client.Do(request)
	if err != nil {
		return 0, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil && result != nil {
		err = json.Unmarshal(body, result)
	}
	return response.StatusCode, err
}

// check notes an admission under each rule, with the span in which its turn must have come.
func (l *load) check(n *node, body string, keys map[string]string) (string, error) {
	var a answer
	sent := time.Now()
	status, err := post(l.client, "http://"+n.api+"/v1/check", body, &a)
	answered := time.Now()
	if err != nil {
		return "", err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.latencies = append(l.latencies, answered.Sub(sent))
	for _, rule := range a.Rules {
		if l.asked[rule.Rule]++; !a.Allowed {
			continue
		}
		c, delay := counter{rule: rule.Rule, key: keys[rule.Rule]}, time.Duration(rule.Delay)*time.Millisecond
		if rule.Degraded {
			c.local = n
		}
		// The delay was rounded up.
		l.admissions[c] = append(l.admissions[c], span{sent.Add(max(delay-time.Millisecond, 0)), answered.Add(delay)})
	}
	if a.Degraded {
		outcome, err := expect(status, nil, 200, 429, 503)
		return outcome + "-degraded", err
	}
	return expect(status, nil, 200, 429)
}

func (l *load) checkQuota(n *node) (string, error) { return l.check(n, `{"rule": "quota"}`, nil) }

// spendQuota uses up a limit that must then stay spent through every fault.
func (l *load) spendQuota() {
	testenv.Await(l.t, "the quota to run out", func() bool {
		outcome, _ := l.checkQuota(l.anyNode())
		return outcome == "429"
	})
}

func (l *load) browse(url string) (string, error) {
	request, _ := http.NewRequest(http.MethodGet, url, nil)
	request.Header = http.Header{
		"X-Visitor": {anyVisitor()}, "X-Forwarded-For": {"192.0.2.1"},
		"X-Forwarded-Method": {"GET"}, "X-Forwarded-Host": {"soak"}, "X-Forwarded-Uri": {"/visit"},
	}
	status, err := send(l.client, request, nil)
	return expect(status, err, 200, 429)
}

func (l *load) askAsEnvoy(n *node) (string, error) {
	body := fmt.Sprintf(`{"domain": "soak", "descriptors": [{"entries": [{"key": "visitor", "value": %q}]}]}`, anyVisitor())
	status, err := post(l.client, "http://"+n.envoy+"/json", body, nil)
	return expect(status, err, 200, 429)
}

// work holds a slot, now and then for longer than its lease.
func (l *load) work(n *node, rule string) (string, error) {
	hold := 300 * time.Millisecond
	if mathrand.IntN(50) == 0 {
		hold = lease + time.Second
	}
	var w worked
	status, err := post(l.client, fmt.Sprintf("http://%s/%s/for/%v", n.listen, rule, hold), "", &w)
	if err == nil && status == http.StatusOK {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.holders[rule] = append(l.holders[rule], span{epoch.Add(w.From), epoch.Add(w.To)})
	}
	if slotRules[rule] == "deny" {
		return expect(status, err, 200, 429, 503)
	}
	return expect(status, err, 200, 429)
}

// reserve takes a slot, and either abandons it or has two nodes race to settle it.
func (l *load) reserve(n *node) (string, error) {
	var a answer
	began := time.Now()
	status, err := post(l.client, "http://"+n.api+"/v1/check", fmt.Sprintf(`{"rule": "jobs", "reserve": true, "ttl_ms": %d}`, lease.Milliseconds()), &a)
	if err != nil || !a.Allowed {
		return expect(status, err, 429, 503)
	}
	if mathrand.IntN(10) == 0 {
		return "abandoned", nil
	}
	var (
		racing  sync.WaitGroup
		results [2]struct{ Settled bool }
	)
	for i, settler := range []*node{n, l.anyNode()} {
		racing.Go(func() {
			status, err := post(l.client, "http://"+settler.api+"/v1/settle", fmt.Sprintf(`{"reservation": %q}`, a.Reservation), &results[i])
			outcome, err := expect(status, err, 200, 503)
			l.note("settlement", settler, outcome, err)
		})
	}
	racing.Wait()
	s := settlement{span: span{began, time.Now()}}
	for _, result := range results {
		if result.Settled {
			s.acted++
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.settlements = append(l.settlements, s)
	return "200", nil
}

func (l *load) sample(*node) (string, error) {
	values := l.node(0).metrics()
	if len(values) == 0 {
		return "", fmt.Errorf("%w: no metrics", errUnexpected)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.samples = append(l.samples, values)
	return "200", nil
}
