package e2e

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

// binary is the path of the headgate built for this run.
var binary string

// patience bounds every wait. It is generous, as only a failing test uses it up.
const patience = 30 * time.Second

func TestMain(m *testing.M) {
	if err := buildAndRun(m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func buildAndRun(m *testing.M) error {
	dir, err := os.MkdirTemp("", "headgate-e2e")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	binary = filepath.Join(dir, "headgate")
	build := exec.Command("go", "build", "-o", binary, "./cmd/headgate")
	build.Dir = ".."
	if out, err := build.CombinedOutput(); err != nil {
		return fmt.Errorf("building headgate: %w\n%s", err, out)
	}
	m.Run()
	return nil
}

// runHeadgate runs a command to its end.
func runHeadgate(t *testing.T, args ...string) (stdout, stderr string, status int) {
	t.Helper()
	var out, errOut bytes.Buffer
	cmd := exec.CommandContext(t.Context(), binary, args...)
	cmd.Stdout, cmd.Stderr = &out, &errOut
	if err := cmd.Run(); cmd.ProcessState == nil {
		t.Fatal(err)
	}
	return out.String(), errOut.String(), cmd.ProcessState.ExitCode()
}

// A process is a program that runs until it is stopped or the test ends.
type process struct {
	cmd    *exec.Cmd
	exited chan struct{}

	mu      sync.Mutex
	written bytes.Buffer
}

// startProcess starts cmd. Its output is shown if the test fails.
func startProcess(t *testing.T, cmd *exec.Cmd) *process {
	t.Helper()
	p := &process{cmd: cmd, exited: make(chan struct{})}
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = p, p, time.Second
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	go func() {
		defer close(p.exited)
		_ = cmd.Wait() // stop reports the status
	}()
	t.Cleanup(func() {
		p.stop(syscall.SIGTERM)
		if t.Failed() {
			t.Logf("output of %s:\n%s", cmd, p.output())
		}
	})
	return p
}

func (p *process) Write(b []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.written.Write(b)
}

// output is what the process has written so far, on both streams.
func (p *process) output() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.written.String()
}

// finalOutput stops the process and returns all that it wrote. A node logs in the
// background, so only this can show that something was never logged.
func (p *process) finalOutput() string {
	p.stop(syscall.SIGTERM)
	return p.output()
}

// stop sends a signal, waits for the process to end and returns its exit status.
func (p *process) stop(signal os.Signal) int {
	_ = p.cmd.Process.Signal(signal) // fails only if it has ended already
	select {
	case <-p.exited:
	case <-time.After(patience):
		_ = p.cmd.Process.Kill()
		<-p.exited
	}
	return p.cmd.ProcessState.ExitCode()
}

// A node is a running "headgate serve".
type node struct {
	*process
	addrs map[string]string // by the name of the listener's flag: "listen", "api", ...
}

// startNode runs "headgate serve" on free ports and waits until it is ready.
// Give any further listener the address 127.0.0.1:0 and find it in addrs.
func startNode(t *testing.T, args ...string) *node {
	t.Helper()
	return startNodeOf(t, binary, args...)
}

// startNodeOf is startNode for another build of headgate.
func startNodeOf(t *testing.T, program string, args ...string) *node {
	t.Helper()
	args = append([]string{"serve", "--listen=127.0.0.1:0", "--api=127.0.0.1:0", "--log-format=json"}, args...)
	n := &node{startProcess(t, exec.Command(program, args...)), map[string]string{}}
	eventually(t, "headgate is ready", func() bool {
		select {
		case <-n.exited:
			t.Fatal("headgate exited")
		default:
		}
		for line := range strings.Lines(n.output()) {
			var entry struct{ Msg, Listener, Address string }
			if json.Unmarshal([]byte(line), &entry) != nil {
				continue
			}
			switch entry.Msg {
			case "listening":
				n.addrs[entry.Listener] = entry.Address
			case "ready":
				return true
			}
		}
		return false
	})
	return n
}

// url is the address of path on one of the node's listeners.
func (n *node) url(listener, path string) string { return "http://" + n.addrs[listener] + path }

// eventually polls until the condition holds.
func eventually(t *testing.T, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !condition(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// tempFile writes a file that lasts for the test and returns its path.
func tempFile(t *testing.T, name, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}
