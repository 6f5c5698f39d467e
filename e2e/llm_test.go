package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/headgate/headgate/internal/testenv"
)

// sdks is a running sdks/call.mjs.
type sdks struct {
	t       *testing.T
	calls   *json.Encoder
	results chan sdkResult
}

type params = map[string]any

type sdkCall struct {
	API     string `json:"api"`
	BaseURL string `json:"baseURL"`
	Key     string `json:"apiKey"`
	Params  params `json:"params"`
	HangUp  bool   `json:"hangUp"`
}

type sdkResult struct {
	Text, Error, Message string
	Attempts             int
}

func startSDKs(t *testing.T) *sdks {
	cmd := exec.CommandContext(t.Context(), testenv.Program(t, "node"), "sdks/call.mjs")
	if _, err := os.Stat("sdks/node_modules"); err != nil && os.Getenv("CI") != "true" {
		t.Skip("the SDKs are not installed; make e2e installs them")
	}
	in, _ := cmd.StdinPipe()
	out, _ := cmd.StdoutPipe()
	cmd.Stderr, cmd.Env = os.Stderr, []string{}
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = cmd.Wait() })
	s := &sdks{t, json.NewEncoder(in), make(chan sdkResult, 8)}
	go func() {
		defer close(s.results)
		for lines := json.NewDecoder(out); ; {
			var result sdkResult
			if lines.Decode(&result) != nil {
				return
			}
			s.results <- result
		}
	}()
	return s
}

func (s *sdks) result() sdkResult {
	s.t.Helper()
	select {
	case result, ok := <-s.results:
		if ok {
			return result
		}
	case <-time.After(2 * patience):
	}
	s.t.Fatal("the SDK gave no result")
	return sdkResult{}
}

// A gateway is a node on one of the policies in examples/llm, in front of a vendor.
type gateway struct {
	*node
	*sdks
	vendor *vendor
}

// startGateway applies edits, given as old, new, ..., to the policy.
func startGateway(t *testing.T, s *sdks, name string, edits ...string) *gateway {
	const key = "Bearer canary-123"
	g := &gateway{sdks: &sdks{t, s.calls, s.results}}
	g.vendor = startVendor(t, func(r *http.Request) bool {
		return r.Host == "vendor.example" && strings.HasPrefix(r.URL.Path, "/vendor/v1/") && r.Header.Get("Authorization") == key && !strings.Contains(fmt.Sprint(r.Header), "demo-")
	})
	folder := filepath.Join(testenv.Root(), "examples", "llm") + "/"
	policy := strings.NewReplacer(append(edits, "file: ", "file: "+folder)...).Replace(testenv.Read(t, "examples/llm/"+name+".yaml"))
	g.node = startNode(t, "--policy", tempFile(t, "policy.yaml", policy), "--log-level=debug",
		"--upstream", g.vendor.URL+"/vendor", "--upstream-host=vendor.example", "--upstream-header-file", tempFile(t, "vendor.headers", "Authorization: "+key))
	t.Cleanup(func() {
		if log := g.finalOutput(); strings.Contains(log, "canary") || strings.Contains(log, "demo-search-key") || strings.Contains(log, `"WARN"`) {
			t.Error("the log has a key or a warning")
		}
	})
	return g
}

// send starts a call of the team "search", for the model "large" unless more says otherwise.
func (g *gateway) send(call sdkCall, prompt string) {
	all := params{"model": "large", "messages": []params{{"role": "user", "content": prompt}}, "max_tokens": 500}
	if call.API == "responses" || call.API == "embeddings" {
		all = params{"model": "large", "input": prompt}
	}
	maps.Copy(all, call.Params)
	if call.Params, call.BaseURL = all, g.url("listen", ""); call.Key == "" {
		call.Key = "demo-search-key"
	}
	if err := g.calls.Encode(call); err != nil {
		g.t.Fatal(err)
	}
}

func (g *gateway) call(call sdkCall, prompt string) sdkResult {
	g.t.Helper()
	g.send(call, prompt)
	return g.result()
}

func (n *node) remaining(t *testing.T, rule, key string) int64 {
	var answer struct{ Remaining int64 }
	if got := fetch("POST", n.url("api", "/v1/check"), fmt.Sprintf(`{"rule": %q, "key": %q, "peek": true}`, rule, key)); json.Unmarshal([]byte(got.body), &answer) != nil || got.status == 400 {
		t.Fatalf("peeking at %s: %+v", rule, got)
	}
	return answer.Remaining
}

// wantCharge runs do, and waits until the team "search" has been charged exactly so much more.
func (g *gateway) wantCharge(what string, tokens, money int64, do func()) {
	g.t.Helper()
	left := func() [2]int64 {
		return [2]int64{g.remaining(g.t, "tokens", "search"), g.remaining(g.t, "spend", "search")}
	}
	before := left()
	do()
	if !testenv.Poll(func() bool { return left() == [2]int64{before[0] - tokens, before[1] - money} }) {
		g.t.Fatalf("%s: want %d tokens and %d millionths; %v became %v", what, tokens, money, before, left())
	}
}

const requestRate = "rate: 10/s"

func TestTheVendorsSDKs(t *testing.T) {
	s := startSDKs(t)
	streamed := params{"stream": true}
	withUsage := params{"stream": true, "stream_options": params{"include_usage": true}}
	const (
		openAIPrice    = 5833 // 1001 × 2.5 + 333 × 10, rounded up
		anthropicPrice = 5780 // 901 × 2.5 + 60 × 3.125 + 40 × 0.25 + 333 × 10
	)
	for _, api := range []struct {
		vendor, name string
		stream       params
		price        int64
	}{{"openai", "chat", withUsage, openAIPrice}, {"openai", "responses", streamed, openAIPrice}, {"anthropic", "messages", streamed, anthropicPrice}} {
		t.Run(api.name, func(t *testing.T) {
			g := startGateway(t, s, api.vendor, requestRate, "rate: 1000/s")
			want := func(got, want sdkResult) {
				t.Helper()
				if !strings.Contains(got.Message, want.Message) || got.Text != want.Text || got.Error != want.Error || got.Attempts != want.Attempts {
					t.Fatalf("got %+v, want %+v", got, want)
				}
			}
			hello := sdkResult{Text: "Hello, world", Attempts: 1}
			g.wantCharge("a whole reply", 1334, api.price, func() { want(g.call(sdkCall{API: api.name}, "hi"), hello) })
			g.wantCharge("a stream", 1334, api.price, func() { want(g.call(sdkCall{API: api.name, Params: api.stream}, "hi"), hello) })
			g.wantCharge("a stream that is abandoned", 1334, api.price, func() {
				want(g.call(sdkCall{API: api.name, Params: api.stream, HangUp: true}, "please pause"), sdkResult{Text: "Hello", Attempts: 1})
				time.Sleep(100 * time.Millisecond) // so that the hang-up comes first
				g.vendor.resume <- struct{}{}
			})
			g.wantCharge("calls that fail", 0, 0, func() {
				want(g.call(sdkCall{API: api.name}, "please fail"), sdkResult{Error: "InternalServerError", Attempts: 3})
				want(g.call(sdkCall{API: api.name, Params: params{"model": "new"}}, "hi"), sdkResult{Error: "BadRequestError", Message: "has no price", Attempts: 1})
				want(g.call(sdkCall{API: api.name, Params: params{"max_tokens": -1}}, "hi"), sdkResult{Error: "BadRequestError", Message: "json.max_tokens: must be a number", Attempts: 1})
				want(g.call(sdkCall{API: api.name, Key: "made-up"}, "hi"), sdkResult{Error: "AuthenticationError", Message: "known-callers", Attempts: 1})
			})

			want(g.call(sdkCall{API: api.name, Key: "demo-trial-key"}, "be costly"), hello)
			// A peek by key sees the rule's own 5,000,000, and the team has 1,000,000.
			eventually(t, "the budget is spent", func() bool { return g.remaining(t, "spend", "trial") < 4_000_000 })
			want(g.call(sdkCall{API: api.name, Key: "demo-trial-key"}, "hi"), sdkResult{Error: "RateLimitError", Message: "The limit spend is used up", Attempts: 1})

			// The SDK's own two backoffs come to 1.5 s at most, so it must obey the answer to get through.
			paced := startGateway(t, s, api.vendor, requestRate, "rate: 1/3s")
			paced.wantCharge("two calls, one of which waits", 2*1334, 2*api.price, func() {
				paced.send(sdkCall{API: api.name}, "hi")
				paced.send(sdkCall{API: api.name}, "hi")
				want(paced.result(), hello)
				if second := paced.result(); second.Text != hello.Text || second.Attempts < 2 {
					t.Errorf("the call that had to wait: %+v", second)
				}
			})
		})
	}

	t.Run("embeddings and estimates", func(t *testing.T) {
		g := startGateway(t, s, "openai", requestRate, "rate: 1000/s")
		g.wantCharge("an embedding", 1001, 21, func() {
			if got := g.call(sdkCall{API: "embeddings", Params: params{"model": "embedding"}}, "hi"); got.Text != "1,2" {
				t.Errorf("got %+v", got)
			}
		})
		for _, test := range []struct {
			limits params
			output int64
		}{{params{"max_tokens": 500}, 500}, {params{"max_tokens": nil}, 16384}, {params{"max_tokens": 0}, 16384}, {params{"max_tokens": 1, "max_completion_tokens": 900}, 900}} {
			call := sdkCall{API: "chat", Params: params{"stream": true, "model": "large", "messages": []params{}}}
			maps.Copy(call.Params, test.limits)
			body, _ := json.Marshal(call.Params)
			size := int64(len(body))
			g.wantCharge(fmt.Sprint("a stream with no usage and ", test.limits), test.output+(size+3)/4, 10*test.output+(5*size+7)/8, func() { g.call(call, "") })
		}
		eventually(t, "the estimates are counted", func() bool {
			return strings.Contains(fetch("GET", g.url("api", "/metrics"), "").body, `headgate_usage_missing_total{reason="absent",rule="spend"} 4`)
		})
		if got := g.call(sdkCall{API: "chat", Params: params{"stream": true, "n": 50}}, "hi"); got.Error != "BadRequestError" {
			t.Errorf("fifty choices with no usage: %+v", got)
		}
	})

	t.Run("the recipe", func(t *testing.T) {
		const page = "docs/recipes/llm.md"
		rule := testenv.Example(t, page, "spend-rule")
		if !strings.Contains(testenv.Read(t, "examples/llm/openai.yaml"), rule) {
			t.Errorf("the recipe's rule is not the example's:\n%s", rule)
		}
		testenv.Quotes(t, page, "csv", "examples/llm/prices.csv")
		g := startGateway(t, s, "openai", "rules:\n", "rules:\n"+testenv.Example(t, page, "require-usage"))
		for want, asked := range map[string]params{"BadRequestError": streamed, "": withUsage} {
			if got := g.call(sdkCall{API: "chat", Params: asked}, "hi"); got.Error != want {
				t.Errorf("%v: %+v", asked, got)
			}
		}
	})
}

func TestTheTokenPolicyReadsEveryVendor(t *testing.T) {
	policy := strings.Replace(testenv.Read(t, "examples/policies/llm.yaml"), "100_000/min", "100_000/366d", 1)
	n := startNode(t, "--policy", tempFile(t, "policy.yaml", policy), "--upstream", startVendor(t, func(*http.Request) bool { return true }).URL)
	for path, reply := range vendorReplies {
		for i, body := range []string{`{}`, `{"stream":true,"stream_options":{"include_usage":true}}`, `{"input":"please fail"}`} {
			if i == 1 && reply.events == nil {
				continue
			}
			key, want := fmt.Sprint(path, i), int64(1334)
			if i == 2 {
				want = 0
			} else if path == "/v1/embeddings" {
				want = 1001
			}
			fetch("POST", n.url("listen", path), body, "Authorization", key)
			if !testenv.Poll(func() bool { return n.remaining(t, "tokens", key) == 100_000-want }) {
				t.Fatalf("%s %s: %d tokens are left, and it should have cost %d", path, body, n.remaining(t, "tokens", key), want)
			}
		}
	}
}

func TestTheVendorsKeyIsFollowedAndGuarded(t *testing.T) {
	app := startApplication(t, func(w http.ResponseWriter, r *http.Request) { _, _ = io.WriteString(w, r.Header.Get("X-Api-Key")) })
	headers := tempFile(t, "vendor.headers", "X-Api-Key: canary-1\n")
	policy := tempFile(t, "policy.yaml", "rules: [{name: strangers, except: {bearer: k1}, rate: 0/s}]")
	n := startNode(t, "--policy", policy, "--upstream", app.URL, "--upstream-header-file", headers)
	rewrite := func(path, text, logged string) {
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		eventually(t, "the log says "+logged, func() bool { return strings.Contains(n.output(), logged) })
	}
	wantKey := func(want string) {
		t.Helper()
		if got := fetch("GET", n.url("listen", "/"), "", "Authorization", "Bearer k1", "X-Api-Key", "mine"); got.body != want {
			t.Errorf("want the key %s, got %+v", want, got)
		}
	}
	const warning = "no rule refuses unknown callers"

	wantKey("canary-1")
	rewrite(headers, "\ufeffx-api-key: canary-2\r\n", "a changed file was read")
	wantKey("canary-2")
	rewrite(headers, "canary-3\n", "its last value stays in force")
	wantKey("canary-2")
	if log := n.output(); strings.Contains(log, warning) || strings.Contains(log, "canary") {
		t.Error("the log has a warning or a key")
	}
	rewrite(policy, "rules: [{name: any-key, key: bearer, on_missing_key: refuse, rate: 1/s}]", warning)
}
