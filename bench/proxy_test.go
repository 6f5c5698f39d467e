package bench

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/headgate/headgate/internal/testenv"
)

const proxyPolicy = `
version: 1
rules:
  - {name: address, key: ip, rate: 1000000/s}
  - {name: api, match: {path: /api/*}, key: header.x-api-key, rate: 1000000/s}
`

const proxyNginxLimits = `
limit_req_zone $binary_remote_addr zone=address:1m rate=1000000r/s;
limit_req_zone $http_x_api_key zone=api:1m rate=1000000r/s;
upstream app { server %s; keepalive 128; }
server {
    listen %s;
    location /api/ {
        limit_req zone=address burst=1000000 nodelay;
        limit_req zone=api burst=1000000 nodelay;
        proxy_pass http://app;
        proxy_http_version 1.1;
        proxy_set_header Connection "";
    }
}`

// BenchmarkProxy sends 3 s of wrk's load, on 64 connections, through each proxy
// to an nginx that answers at once. Headgate and nginx apply two rules that
// admit everything; the stock proxies apply none. wrk and the upstream share
// the machine, so cpu-ns/op, the proxy's own CPU for a request, is reported too.
func BenchmarkProxy(b *testing.B) {
	dir := b.TempDir()
	headgate, stock, policy := filepath.Join(dir, "headgate"), filepath.Join(dir, "stock"), filepath.Join(dir, "policy.yaml")
	for _, args := range [][]string{{"build", "-C", "..", "-o", headgate, "./cmd/headgate"}, {"build", "-o", stock, "./proxystock"}} {
		if out, err := exec.Command("go", args...).CombinedOutput(); err != nil {
			b.Fatalf("%v\n%s", err, out)
		}
	}
	if err := os.WriteFile(policy, []byte(proxyPolicy), 0o600); err != nil {
		b.Fatal(err)
	}
	upstream := testenv.FreeAddr(b)
	defer runProxy(b, upstream, nginxCommand(b, "1", fmt.Sprintf(`server { listen %s; return 200 "ok"; }`, upstream)))()

	for _, proxy := range []struct {
		name    string
		command func(listen string) *exec.Cmd
	}{
		{"headgate", func(listen string) *exec.Cmd {
			return exec.Command(headgate, "serve", "--policy", policy, "--listen", listen, "--api=off", "--upstream", "http://"+upstream)
		}},
		{"stock", func(listen string) *exec.Cmd { return exec.Command(stock, "-listen", listen, "-upstream", upstream) }},
		{"stock-keepalive", func(listen string) *exec.Cmd {
			return exec.Command(stock, "-listen", listen, "-upstream", upstream, "-idle", "100")
		}},
		{"nginx", func(listen string) *exec.Cmd {
			return nginxCommand(b, "auto", fmt.Sprintf(proxyNginxLimits, upstream, listen))
		}},
	} {
		b.Run(proxy.name, func(b *testing.B) {
			listen := testenv.FreeAddr(b)
			cmd := proxy.command(listen)
			stop := runProxy(b, listen, cmd)
			defer stop()
			requests, perSecond := runWrk(b, "-d3s", "-H", "X-Api-Key: k1", "http://"+listen+"/api/orders")
			stop()
			b.ReportMetric(1e9/perSecond, "ns/op")
			b.ReportMetric(perSecond, "req/s")
			b.ReportMetric(float64(cmd.ProcessState.UserTime()+cmd.ProcessState.SystemTime())/requests, "cpu-ns/op")
		})
	}
}

func nginxCommand(b *testing.B, workers, servers string) *exec.Cmd {
	dir := b.TempDir()
	config := fmt.Sprintf(`daemon off; pid nginx.pid; worker_processes %s; events { worker_connections 4096; }
http {
    access_log off; keepalive_requests 1000000;
    client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t; uwsgi_temp_path t; scgi_temp_path t;
    %s
}`, workers, servers)
	if err := os.WriteFile(filepath.Join(dir, "nginx.conf"), []byte(config), 0o600); err != nil {
		b.Fatal(err)
	}
	return exec.Command(testenv.Program(b, "nginx"), "-p", dir, "-e", "stderr", "-c", "nginx.conf")
}

// runProxy starts cmd and waits until it listens on address.
func runProxy(b *testing.B, address string, cmd *exec.Cmd) (stop func()) {
	if err := cmd.Start(); err != nil {
		b.Fatal(err)
	}
	stop = func() {
		_ = cmd.Process.Signal(syscall.SIGTERM)
		_ = cmd.Wait()
	}
	for range 1000 {
		if conn, err := net.Dial("tcp", address); err == nil {
			conn.Close()
			return stop
		}
		time.Sleep(10 * time.Millisecond)
	}
	stop()
	b.Fatalf("%s never listened", cmd)
	return nil
}

var (
	wrkTotals = regexp.MustCompile(`(?s)(\d+) requests in.*Requests/sec:\s+([\d.]+)`)
	wrkFaults = regexp.MustCompile(`Non-2xx|Socket errors`)
)

func runWrk(b *testing.B, args ...string) (requests, perSecond float64) {
	out, err := exec.Command(testenv.Program(b, "wrk"), append([]string{"-t1", "-c64"}, args...)...).CombinedOutput()
	totals := wrkTotals.FindSubmatch(out)
	if err != nil || totals == nil || wrkFaults.Match(out) {
		b.Fatalf("wrk: %v\n%s", err, out)
	}
	requests, _ = strconv.ParseFloat(string(totals[1]), 64)
	perSecond, _ = strconv.ParseFloat(string(totals[2]), 64)
	return requests, perSecond
}
