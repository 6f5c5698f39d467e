package bench

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/headgate/headgate/internal/testenv"
)

// proxyPolicy and proxyNginxLimits take a rate that admits everything, or one that admits next to nothing.
const proxyPolicy = `
version: 1
rules:
  - {name: address, key: ip, rate: %s}
  - {name: api, match: {path: /api/*}, key: header.x-api-key, rate: 1000000/s}
`

const proxyNginxLimits = `
limit_req_zone $binary_remote_addr zone=address:1m rate=%s;
limit_req_zone $http_x_api_key zone=api:1m rate=1000000r/s;
limit_req_status 429;
limit_req_log_level info;
upstream app { server %s; keepalive 128; }
server {
    listen %s;
    location /api/ {
        limit_req zone=address burst=%d nodelay;
        limit_req zone=api burst=1000000 nodelay;
        proxy_pass http://app;
        proxy_http_version 1.1;
        proxy_set_header Connection "";
    }
}`

const proxyTraefikRoutes = `
http:
  routers: {app: {rule: "PathPrefix(` + "`/`" + `)", service: app}}
  services: {app: {loadBalancer: {servers: [{url: "http://%s"}]}}}
`

const proxyCaddyfile = `{
	admin off
	auto_https off
}
http://%s {
	bind 127.0.0.1
	reverse_proxy %s {
		transport http {
			keepalive_idle_conns_per_host 128
		}
	}
}
`

// An httpServer is a program that wrk is run against.
type httpServer struct {
	name    string
	command func(listen string) *exec.Cmd
}

// proxyBench has the programs and the upstream that the servers share.
type proxyBench struct {
	*testing.B
	headgateProgram, stockProgram, upstream string
}

func newProxyBench(b *testing.B) proxyBench {
	dir := b.TempDir()
	p := proxyBench{b, filepath.Join(dir, "headgate"), filepath.Join(dir, "stock"), testenv.FreeAddr(b)}
	for _, args := range [][]string{{"build", "-C", "..", "-o", p.headgateProgram, "./cmd/headgate"}, {"build", "-o", p.stockProgram, "./proxystock"}} {
		if out, err := exec.Command("go", args...).CombinedOutput(); err != nil {
			b.Fatalf("%v\n%s", err, out)
		}
	}
	b.Cleanup(runProxy(b, p.upstream, nginxCommand(b, "1", fmt.Sprintf(`server { listen %s; return 200 "ok"; }`, p.upstream))))
	return p
}

func (p proxyBench) file(name, format string, args ...any) string {
	path := filepath.Join(p.TempDir(), name)
	if err := os.WriteFile(path, fmt.Appendf(nil, format, args...), 0o600); err != nil {
		p.Fatal(err)
	}
	return path
}

func (p proxyBench) headgate(rate string) httpServer {
	return httpServer{"headgate", func(listen string) *exec.Cmd {
		return exec.Command(p.headgateProgram, "serve", "--policy", p.file("policy.yaml", proxyPolicy, rate), "--listen", listen, "--api=off", "--upstream", "http://"+p.upstream)
	}}
}

func (p proxyBench) nginx(rate string, burst int) httpServer {
	return httpServer{"nginx", func(listen string) *exec.Cmd {
		return nginxCommand(p.B, "auto", fmt.Sprintf(proxyNginxLimits, rate, p.upstream, listen, burst))
	}}
}

func (p proxyBench) stock(name string, args ...string) httpServer {
	return httpServer{name, func(listen string) *exec.Cmd {
		return exec.Command(p.stockProgram, append([]string{"-listen", listen, "-upstream", p.upstream}, args...)...)
	}}
}

// peer runs a program with a home folder of its own.
func (p proxyBench) peer(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(testenv.Program(p.B, program), args...)
	cmd.Env = []string{"HOME=" + p.TempDir()}
	return cmd
}

// run sends 3 s of wrk's load, on 64 connections, to each server, whose answers
// must have the status. wrk and the upstream share the machine, so cpu-ns/op, the
// server's own CPU for a request, is reported too.
func (p proxyBench) run(status int, path string, wrkArgs []string, servers ...httpServer) {
	for _, c := range servers {
		p.Run(c.name, func(b *testing.B) {
			listen := testenv.FreeAddr(b)
			cmd := c.command(listen)
			stop := runProxy(b, listen, cmd)
			defer stop()
			// Traefik listens before it has its routes, and a flood must first use up its limit.
			testenv.Await(b, "status "+strconv.Itoa(status), func() bool { return statusOf("http://"+listen+path) == status })
			requests, perSecond := runWrkFor(b, status, append(wrkArgs, "-d3s", "-H", "X-Api-Key: k1", "http://"+listen+path)...)
			stop()
			b.ReportMetric(1e9/perSecond, "ns/op")
			b.ReportMetric(perSecond, "req/s")
			b.ReportMetric(float64(cmd.ProcessState.UserTime()+cmd.ProcessState.SystemTime())/requests, "cpu-ns/op")
		})
	}
}

func statusOf(url string) int {
	method := http.MethodGet
	if strings.HasSuffix(url, "/v1/check") {
		method = http.MethodPost
	}
	request, _ := http.NewRequest(method, url, strings.NewReader("{}"))
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return 0
	}
	defer response.Body.Close()
	return response.StatusCode
}

// BenchmarkProxy passes requests to an nginx that answers at once. Headgate and
// nginx apply two rules that admit everything; the others apply none.
func BenchmarkProxy(b *testing.B) {
	p := newProxyBench(b)
	p.run(http.StatusOK, "/api/orders", nil, p.headgate("1000000/s"), p.nginx("1000000r/s", 1000000), p.stock("stock"), p.stock("stock-keepalive", "-idle", "100"),
		httpServer{"traefik", func(listen string) *exec.Cmd {
			return p.peer("traefik", "--global.checkNewVersion=false", "--global.sendAnonymousUsage=false", "--entryPoints.web.address="+listen,
				"--providers.file.filename="+p.file("routes.yaml", proxyTraefikRoutes, p.upstream))
		}},
		httpServer{"caddy", func(listen string) *exec.Cmd {
			return p.peer("caddy", "run", "--config", p.file("Caddyfile", proxyCaddyfile, listen, p.upstream))
		}})
}

// BenchmarkProxyFlood has the first of the same two rules refuse everything. nginx
// does not log its refusals, and "bare" is a net/http handler that only writes 429.
func BenchmarkProxyFlood(b *testing.B) {
	p := newProxyBench(b)
	p.run(http.StatusTooManyRequests, "/api/orders", nil, p.headgate("1/min"), p.nginx("1r/m", 1), p.stock("bare", "-status", "429"))
}

const checkScript = `wrk.method, wrk.body = "POST", '{"ip": "192.0.2.1", "path": "/api/orders", "headers": {"x-api-key": "k1"}}'`

// BenchmarkProxyAPI asks the decision API about a request that the same two rules admit,
// beside a net/http handler that only writes 200.
func BenchmarkProxyAPI(b *testing.B) {
	p := newProxyBench(b)
	p.run(http.StatusOK, "/v1/check", []string{"-s", p.file("check.lua", checkScript)}, p.stock("bare", "-status", "200"),
		httpServer{"headgate", func(listen string) *exec.Cmd {
			return exec.Command(p.headgateProgram, "serve", "--policy", p.file("policy.yaml", proxyPolicy, "1000000/s"), "--listen=off", "--api", listen)
		}})
}
