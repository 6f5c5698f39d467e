package e2e

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/headgate/headgate/internal/testenv"
)

const forwardAuthPolicy = `
version: 1
cors_origins: [https://shop.example]
rules:
  - {name: hourly, match: {path: /hourly/*}, key: ip, rate: 2/hour, algorithm: sliding_log}
  - {name: brief, match: {path: /brief}, key: ip, rate: 1/2s}
  - {name: writes, match: {method: POST, host: 127.0.0.1, path: /write}, key: header.x-api-key, rate: 1/hour}
  - {name: query, match: {path: /query}, key: query.k, rate: 1/hour, on_missing_key: refuse}
  - {name: paced, match: {path: /paced}, algorithm: leaky_bucket, rate: 10/s, queue: 10, max_delay: 2s}
  - {name: slow, match: {path: /slow}, algorithm: leaky_bucket, rate: 1/3s, queue: 1}
  - {name: strict, match: {path: /strict}, rate: 100/s, on_failure: deny}
`

// A frontProxy is a program that runs one of the shipped configs.
type frontProxy struct {
	name       string
	files      []string
	args       []string
	tokenEdits []string // the edits that the config's comments ask for, as old, new, ...

	headersWhenAdmitted bool
	statusWhenDown      int
}

var frontProxies = []frontProxy{{
	name: "nginx", files: []string{"nginx.conf"}, args: []string{"-p", ".", "-e", "stderr", "-c", "nginx.conf"},
	tokenEdits:          []string{"# proxy_set_header X-Headgate-Token", "proxy_set_header X-Headgate-Token"},
	headersWhenAdmitted: true, statusWhenDown: http.StatusOK,
}, {
	name: "traefik", files: []string{"traefik.yaml", "dynamic.yaml"}, args: []string{"--configFile", "traefik.yaml"},
	tokenEdits:     []string{"middlewares: [headgate]", "middlewares: [add-token, headgate, drop-token]"},
	statusWhenDown: http.StatusInternalServerError,
}, {
	name: "caddy", files: []string{"Caddyfile"}, args: []string{"run", "--config", "Caddyfile"},
	tokenEdits:          []string{"# header_up X-Headgate-Token", "header_up X-Headgate-Token"},
	headersWhenAdmitted: true, statusWhenDown: http.StatusBadGateway,
}}

// start runs the shipped config with its ports moved and edits applied, and returns its URL.
func (p frontProxy) start(t *testing.T, headgate *node, app *application, edits ...string) string {
	t.Helper()
	program, dir, address := testenv.Program(t, p.name), t.TempDir(), testenv.FreeAddr(t)
	_, port, _ := net.SplitHostPort(address)
	replacer := strings.NewReplacer(append(edits,
		":8000", ":"+port, "127.0.0.1:8081", headgate.addrs["api"], "127.0.0.1:3000", app.Listener.Addr().String())...)
	for _, file := range p.files {
		config, err := os.ReadFile(filepath.Join("..", "examples", p.name, file))
		if err == nil {
			err = os.WriteFile(filepath.Join(dir, file), []byte(replacer.Replace(string(config))), 0o600)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	cmd := exec.Command(program, p.args...)
	cmd.Dir, cmd.Env = dir, []string{"HOME=" + dir}
	startProcess(t, cmd)
	t.Cleanup(sharedClient.CloseIdleConnections)
	url := "http://" + address
	eventually(t, p.name+" reaches the application", func() bool { return fetch("GET", url+"/unlimited", "").status == http.StatusOK })
	return url
}

func echoApplication(t *testing.T) *application {
	return startApplication(t, func(w http.ResponseWriter, r *http.Request) {
		if strings.HasSuffix(r.URL.Path, "/forbidden") {
			w.WriteHeader(http.StatusForbidden)
		}
		body, _ := io.ReadAll(r.Body)
		fmt.Fprintf(w, "%s %s %s%s", r.Method, r.RequestURI, body, r.Header.Get("X-Headgate-Token"))
	})
}

func wantStatus(t *testing.T, got reply, want int) reply {
	t.Helper()
	if got.status != want {
		t.Fatalf("want status %d, got %+v", want, got)
	}
	return got
}

func TestForwardAuth(t *testing.T) {
	for _, proxy := range frontProxies {
		t.Run(proxy.name, func(t *testing.T) {
			t.Parallel()
			app, headgate := echoApplication(t), startNode(t, "--policy", tempFile(t, "policy.yaml", forwardAuthPolicy))
			url := proxy.start(t, headgate, app)

			t.Run("200 turns into 429", func(t *testing.T) {
				first := wantStatus(t, fetch("GET", url+"/hourly/a", ""), 200)
				if proxy.headersWhenAdmitted && (first.header.Get("X-RateLimit-Remaining") != "1" || !strings.HasPrefix(first.header.Get("RateLimit"), `"hourly";r=1`)) {
					t.Errorf("admitted with headers %v", first.header)
				}
				if own := wantStatus(t, fetch("GET", url+"/hourly/forbidden", ""), 403); own.body != "GET /hourly/forbidden " {
					t.Errorf("the application's own 403 became %q", own.body)
				}
				refused := wantStatus(t, fetch("GET", url+"/hourly/a.html", "", "Origin", "https://shop.example"), 429)
				wait, _ := strconv.Atoi(refused.header.Get("Retry-After"))
				if wait < 3500 || wait > 3600 || refused.header.Get("RateLimit") != fmt.Sprintf(`"hourly";r=0;t=%d`, wait) ||
					refused.header.Get("Content-Type") != "application/problem+json" ||
					refused.header.Get("Access-Control-Allow-Origin") != "https://shop.example" ||
					!strings.Contains(refused.body, `"violated-policies":["hourly"]`) {
					t.Errorf("refused with %+v", refused)
				}
			})
			t.Run("forged headers gain nothing", func(t *testing.T) {
				for _, forged := range [][]string{
					{"X-Forwarded-For", "192.0.2.1"}, {"X-Forwarded-For", "192.0.2.2, 192.0.2.3"}, {"X-Real-IP", "192.0.2.4"},
					{"Forwarded", "for=192.0.2.5"}, {"X-Forwarded-Uri", "/unlimited"},
				} {
					wantStatus(t, fetch("GET", url+"/hourly/a?peek=true&cost=0", "", forged...), 429)
				}
				wantStatus(t, fetch("GET", url+"/%48ourly/a", ""), 429)
				if got := len(app.arrived("/hourly/a")); got != 1 {
					t.Errorf("the application was reached %d times", got)
				}
			})
			t.Run("method, host, headers and query are judged", func(t *testing.T) {
				if got := wantStatus(t, fetch("POST", url+"/write?a=1", "order", "X-Api-Key", "k1"), 200); got.body != "POST /write?a=1 order" {
					t.Errorf("the application got %q", got.body)
				}
				wantStatus(t, fetch("POST", url+"/write", "", "X-Api-Key", "k1", "X-Forwarded-Method", "GET", "X-Forwarded-Host", "other"), 429)
				wantStatus(t, fetch("POST", url+"/write", "", "X-Api-Key", "k2"), 200)
				wantStatus(t, fetch("GET", url+"/query?k=1", ""), 200)
				wantStatus(t, fetch("GET", url+"/query?k=1", ""), 429)
				wantStatus(t, fetch("GET", url+"/query?k=1&k=2", ""), 400)
				if got := fetch("GET", url+"/query", ""); got.status/100 != 4 || !strings.Contains(got.body, "query.k") {
					t.Errorf("without the key: %+v", got)
				}
			})
			t.Run("an unlimited path has no headers", func(t *testing.T) {
				for name := range fetch("GET", url+"/unlimited", "").header {
					if strings.Contains(name, "Ratelimit") {
						t.Errorf("got %s", name)
					}
				}
			})
			t.Run("Retry-After is true", func(t *testing.T) {
				var refused reply
				eventually(t, "a request is refused", func() bool { refused = fetch("GET", url+"/brief", ""); return refused.status == 429 })
				wait, err := strconv.Atoi(refused.header.Get("Retry-After"))
				if err != nil || wait > 2 {
					t.Fatalf("refused with %+v", refused)
				}
				time.Sleep(time.Duration(wait) * time.Second)
				wantStatus(t, fetch("GET", url+"/brief", ""), 200)
			})
			t.Run("a leaky bucket paces", func(t *testing.T) {
				start := time.Now()
				if got := tally(5, 5, func(int) reply { return fetch("GET", url+"/paced", "") }); got[200] != 5 {
					t.Fatalf("statuses %v", got)
				}
				wantPaced(t, app.arrived("/paced"), start, 100*time.Millisecond)
			})
			t.Run("Headgate is down", func(t *testing.T) {
				headgate.stop(syscall.SIGKILL)
				wantStatus(t, fetch("GET", url+"/hourly/a", ""), proxy.statusWhenDown)
			})
		})
	}
}

// wantPaced checks that no request came before its turn. A busy machine can
// make one late, but never early.
func wantPaced(t *testing.T, arrivals []time.Time, start time.Time, gap time.Duration) {
	t.Helper()
	for i, at := range arrivals {
		if after := at.Sub(start); after < time.Duration(i)*gap-time.Millisecond {
			t.Errorf("request %d arrived after %v, before its turn", i, after)
		}
	}
}

func TestForwardAuthWithATokenAndAStoreThatIsDown(t *testing.T) {
	for _, proxy := range frontProxies {
		t.Run(proxy.name, func(t *testing.T) {
			t.Parallel()
			headgate := startNode(t, "--policy", tempFile(t, "policy.yaml", forwardAuthPolicy),
				"--api-token", "the token", "--redis", "redis://"+testenv.FreeAddr(t))
			url := proxy.start(t, headgate, echoApplication(t), proxy.tokenEdits...)

			if got := wantStatus(t, fetch("GET", url+"/hourly/a", "", "Authorization", "Bearer the client's"), 200); strings.Contains(got.body, "the token") {
				t.Errorf("the token reached the application: %q", got.body)
			}
			if got := wantStatus(t, fetch("GET", url+"/strict", ""), 503); got.header.Get("Retry-After") == "" {
				t.Errorf("no Retry-After in %+v", got)
			}
		})
	}
}

func TestNginxConfig(t *testing.T) {
	headgate := startNode(t, "--policy", tempFile(t, "policy.yaml", forwardAuthPolicy))
	url := frontProxies[0].start(t, headgate, echoApplication(t), "location / {", `
		location /hourly/ { try_files /absent /redirected; }
		location /private { deny all; }
		location / {`)

	t.Run("an internal redirect counts once", func(t *testing.T) {
		got := wantStatus(t, fetch("GET", url+"/hourly/a", ""), 200)
		if !strings.HasPrefix(got.body, "GET /redirected") || got.header.Get("X-RateLimit-Remaining") != "1" {
			t.Errorf("got %+v", got)
		}
		wantStatus(t, fetch("GET", url+"/hourly/a", ""), 200)
		wantStatus(t, fetch("GET", url+"/hourly/a", ""), 429)
	})
	t.Run("nginx's own 403 stays", func(t *testing.T) {
		if got := wantStatus(t, fetch("GET", url+"/private", ""), 403); got.header.Get("Content-Type") != "text/html" {
			t.Errorf("got %+v", got)
		}
	})
	t.Run("a request that Headgate cannot read does not pass", func(t *testing.T) {
		conn, err := net.Dial("tcp", strings.TrimPrefix(url, "http://"))
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close()
		fmt.Fprint(conn, "GET /hourly/a HTTP/1.0\r\nX-Odd: a\x01b\r\n\r\n")
		if got, _ := io.ReadAll(conn); !strings.HasPrefix(string(got), "HTTP/1.1 500") {
			t.Errorf("got %q", got)
		}
	})
	t.Run("a wait longer than the timeout is served in full", func(t *testing.T) {
		start := time.Now()
		wantStatus(t, fetch("GET", url+"/slow", ""), 200)
		got := wantStatus(t, fetch("POST", url+"/slow", "order", "X-Headgate-No-Wait", "1"), 200)
		if took := time.Since(start); took < 3*time.Second || got.body != "POST /slow order" || got.header.Get("X-RateLimit-Limit") != "2" {
			t.Errorf("after %v: %+v", took, got)
		}
	})
	t.Run("a full queue refuses", func(t *testing.T) {
		if got := tally(3, 3, func(int) reply { return fetch("GET", url+"/slow", "") }); got[429] == 0 || got[200]+got[429] != 3 {
			t.Errorf("statuses %v", got)
		}
	})
	t.Run("the locations that ask are closed to clients", func(t *testing.T) {
		wantStatus(t, fetch("GET", url+"/_headgate/ask", ""), 404)
		wantStatus(t, fetch("GET", url+"/_headgate/wait", ""), 404)
	})
	t.Run("a stalled Headgate counts as down", func(t *testing.T) {
		if err := headgate.cmd.Process.Signal(syscall.SIGSTOP); err != nil {
			t.Fatal(err)
		}
		defer headgate.stop(syscall.SIGKILL)
		eventually(t, "requests pass", func() bool { return fetch("GET", url+"/hourly/a", "").status == 200 })
	})
}

func TestNginxConfigCanFailClosed(t *testing.T) {
	headgate := startNode(t)
	url := frontProxies[0].start(t, headgate, echoApplication(t), "error_page 502 504 = @headgate_down;", "")
	headgate.stop(syscall.SIGKILL)
	wantStatus(t, fetch("GET", url, ""), 500)
}
