package admin

import (
	"encoding/json"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/engine"
	"github.com/headgate/headgate/internal/envoy"
	"github.com/headgate/headgate/internal/ops"
	"github.com/headgate/headgate/internal/redistest"
	"github.com/headgate/headgate/internal/rules"
	"github.com/headgate/headgate/internal/testenv"
	"github.com/headgate/headgate/redisstore"
)

const (
	token  = "the-token"
	secret = "sk_live_canary_0123456789"

	policy = `
version: 1
rules:
  - name: api
    match: {path: /api/*}
    except: {header.x-internal: canary-password}
    key: header.x-api-key
    rate: 2/hour
    burst: 4
    overrides:
      - {match: {header.x-plan: pro}, rate: 6/hour}
      - {match: {header.x-api-key: partner}, unlimited: true}
  - {name: quota, match: {path: /api/*}, key: header.x-api-key, algorithm: sliding_log, rate: 100/30d}
  - {name: trial, match: {path: /api/*}, key: header.x-api-key, rate: 3/hour, mode: shadow}
  - {name: login, match: {method: POST, path: /login}, key: ip, rate: 1/hour, count_status: 401, block_for: 1d}
  - {name: report, match: {path: "/users/{id}/report"}, key: [ip, path.id], algorithm: concurrency, max: 1}
  - {name: vendor, match: {path: /vendor}, algorithm: leaky_bucket, rate: 1/hour, queue: 0}
`
	envoyConfig = `
domain: shop
refusals: free
descriptors:
  - {key: user, rate_limit: {algorithm: token_bucket, unit: day, requests_per_unit: 2}}
  - {key: remote_address, rate_limit: {algorithm: token_bucket, unit: day, requests_per_unit: 5}}
`
)

// A node is a server's parts, without its listeners.
type node struct {
	*testing.T
	engine *engine.Engine
	agent  *ops.Agent
	envoy  http.Handler
	admin  http.Handler
	log    strings.Builder
}

// start keeps counters in memory if redis is nil.
func start(t *testing.T, redis *redistest.Server, policy, envoyConfig string) *node {
	t.Helper()
	config := headgate.Config{Timeout: time.Minute}
	if redis != nil {
		store, err := redisstore.Open(redis.URL(), redisstore.Options{Secret: "fleet", Logger: slog.New(slog.DiscardHandler)})
		must(t, err)
		t.Cleanup(func() { store.Close() })
		config.Store = store
	}
	limiter := headgate.New(config)
	t.Cleanup(func() { limiter.Close() })
	n := &node{T: t, agent: ops.Of(limiter)}
	if redis == nil {
		n.agent = ops.Local(t.Context())
	}
	set, err := rules.Parse("policy", []byte(policy))
	must(t, err)
	n.engine = engine.New(engine.Config{Limiter: limiter, Policy: rules.Fixed(set), Agent: n.agent})
	path := filepath.Join(t.TempDir(), "envoy.yaml")
	must(t, os.WriteFile(path, []byte(envoyConfig), 0o600))
	service, err := envoy.New(n.engine, path, envoy.Options{})
	must(t, err)
	n.envoy = service.Handler(func() bool { return true })
	n.admin = Handler(Config{Token: token, Engine: n.engine, Agent: n.agent, LocateEnvoy: service.Locate, Log: slog.New(slog.NewTextHandler(&n.log, nil))})
	return n
}

// onBothStores runs a test with the node that takes the traffic and the one that
// the operator calls. In memory they are the same.
func onBothStores(t *testing.T, policy string, test func(t *testing.T, worker, operator *node)) {
	t.Parallel()
	t.Run("memory", func(t *testing.T) {
		n := start(t, nil, policy, envoyConfig)
		test(t, n, n)
	})
	t.Run("redis", func(t *testing.T) {
		redis := redistest.Start(t)
		test(t, start(t, redis, policy, envoyConfig), start(t, redis, policy, envoyConfig))
	})
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// send takes a route such as "GET /v1/top", and headers as name, value, name, value...
func send(handler http.Handler, route, body string, headers ...string) *httptest.ResponseRecorder {
	method, path, _ := strings.Cut(route, " ")
	request, response := httptest.NewRequest(method, path, strings.NewReader(body)), httptest.NewRecorder()
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	handler.ServeHTTP(response, request)
	return response
}

func (n *node) call(route, body string) *httptest.ResponseRecorder {
	return send(n.admin, route, body, "Authorization", "Bearer "+token)
}

// ask also holds every answer to showing no secret.
func ask[Answer any](n *node, route, body string) (answer Answer) {
	n.Helper()
	response := n.call(route, body)
	if response.Code != http.StatusOK || strings.Contains(response.Body.String(), "canary") {
		n.Fatalf("%s %s: %d %s", route, body, response.Code, response.Body)
	}
	must(n.T, json.Unmarshal(response.Body.Bytes(), &answer))
	return answer
}

// act does something on the operator's node, and waits for the worker to follow.
func (n *node) act(worker *node, route, body string) Outcome {
	n.Helper()
	outcome := ask[Outcome](n, "POST /v1/"+route, body)
	testenv.Await(n, "the worker to follow", func() bool { return n.agent.Sync(n.Context()) == nil && worker.agent.Sync(n.Context()) == nil })
	return outcome
}

// listed waits until top shows a key under a rule.
func (n *node) listed(rule string, refusals int64) (key TopKey) {
	n.Helper()
	testenv.Await(n, "top to list a key of "+rule, func() bool {
		if keys := ask[Top](n, "GET /v1/top", "").Keys; len(keys) > 0 {
			for _, key = range keys {
				if key.Rule == rule && key.Refusals == refusals {
					return true
				}
			}
		}
		return false
	})
	return key
}

func (n *node) decide(r rules.Request, intent engine.Intent) *engine.Verdict {
	n.Helper()
	v, err := n.engine.Decide(n.Context(), &r, intent)
	must(n.T, err)
	return v
}

func withKey(key string) rules.Request {
	return rules.Request{Path: "/api/x", Header: http.Header{"X-Api-Key": {key}}}
}

// admits fails unless so many of some requests are admitted.
func (n *node) admits(r rules.Request, want, of int) {
	n.Helper()
	got := 0
	for range of {
		if n.decide(r, engine.Once).Allowed {
			got++
		}
	}
	if got != want {
		n.Fatalf("%d of %d requests were admitted, want %d", got, of, want)
	}
}

func (e Explanation) under(rule string) Finding {
	for _, finding := range e.Rules {
		if finding.Rule == rule {
			return finding
		}
	}
	return Finding{}
}
