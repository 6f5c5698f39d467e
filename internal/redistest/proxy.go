package redistest

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/headgate/headgate/internal/testenv"
)

// HashTag is the setting with which twemproxy hashes as a Cluster does.
const HashTag = `hash_tag: "{}"`

// Proxy is twemproxy, which Debian calls nutcracker, in front of some servers.
type Proxy struct {
	Addr    string
	Servers []*Server
}

// StartProxy runs twemproxy over new servers. Each setting is a line of its pool's config.
func StartProxy(t testing.TB, servers int, settings ...string) *Proxy {
	t.Helper()
	p := &Proxy{Addr: testenv.FreeAddr(t)}
	for range servers {
		p.Servers = append(p.Servers, Start(t))
	}
	p.Start(t, settings...)
	return p
}

// Start runs twemproxy on Addr over Servers, until the test ends or stop is called.
func (p *Proxy) Start(t testing.TB, settings ...string) (stop func()) {
	t.Helper()
	lines := append([]string{"pool:", "listen: " + p.Addr, "redis: true"}, settings...)
	lines = append(lines, "servers:")
	for i, s := range p.Servers {
		lines = append(lines, fmt.Sprintf("  - %s:1 server%d", s.Addr, i)) // by name, so that keys map alike in every run
	}
	config, log := filepath.Join(t.TempDir(), "nutcracker.yml"), filepath.Join(t.TempDir(), "log")
	if err := os.WriteFile(config, []byte(strings.Join(lines, "\n  ")+"\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	_, statsPort, _ := net.SplitHostPort(testenv.FreeAddr(t))
	process := exec.Command(testenv.Program(t, "nutcracker"), "--conf-file", config, "--output", log, "--stats-addr", "127.0.0.1", "--stats-port", statsPort)
	testenv.EndWithParent(process)
	if err := process.Start(); err != nil {
		t.Fatal(err)
	}
	stop = func() {
		_ = process.Process.Kill()
		_ = process.Wait()
	}
	t.Cleanup(stop)
	awaitListener(t, p.Addr, log)
	return stop
}

// URL is the proxy's address as redisstore.Open takes it.
func (p *Proxy) URL() string { return "redis+proxy://" + p.Addr }
