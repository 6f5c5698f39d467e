package bench

import (
	"fmt"
	"net"
	"net/http"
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
	wrkTotals   = regexp.MustCompile(`(?s)(\d+) requests in.*Requests/sec:\s+([\d.]+)`)
	wrkFaults   = regexp.MustCompile(`Socket errors`)
	wrkRefusals = regexp.MustCompile(`Non-2xx or 3xx responses: (\d+)`)
)

func runWrk(b *testing.B, args ...string) (requests, perSecond float64) {
	return runWrkFor(b, http.StatusOK, args...)
}

// runWrkFor fails unless every answer is a success or, for another status, none is.
func runWrkFor(b *testing.B, status int, args ...string) (requests, perSecond float64) {
	out, err := exec.Command(testenv.Program(b, "wrk"), append([]string{"-t1", "-c64"}, args...)...).CombinedOutput()
	totals, refusals := wrkTotals.FindSubmatch(out), wrkRefusals.FindSubmatch(out)
	if err != nil || totals == nil || wrkFaults.Match(out) || (refusals == nil) != (status == http.StatusOK) ||
		refusals != nil && string(refusals[1]) != string(totals[1]) {
		b.Fatalf("wrk: %v\n%s", err, out)
	}
	requests, _ = strconv.ParseFloat(string(totals[1]), 64)
	perSecond, _ = strconv.ParseFloat(string(totals[2]), 64)
	return requests, perSecond
}
