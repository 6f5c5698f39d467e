package e2e

import (
	"bufio"
	"encoding/json"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
)

// startPipedNode runs a node whose standard error is a pipe. It has been read as
// far as the line "ready", and is read further only if the test does so.
func startPipedNode(t *testing.T, args ...string) (n *node, pipe *os.File, lines *bufio.Scanner) {
	t.Helper()
	pipe, stderr, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer stderr.Close()
	cmd := exec.Command(binary, append([]string{"serve", "--listen=127.0.0.1:0", "--api=127.0.0.1:0", "--log-format=json", "--log-level=debug",
		"--policy", tempFile(t, "policy.yaml", "version: 1\nrules: [{name: one, key: ip, rate: 1/day}]")}, args...)...)
	cmd.Stderr = stderr
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	n = &node{&process{cmd: cmd, exited: make(chan struct{})}, map[string]string{}}
	go func() {
		defer close(n.exited)
		_ = cmd.Wait() // stop reports the status
	}()
	t.Cleanup(func() { n.stop(syscall.SIGKILL); pipe.Close() })
	for lines = bufio.NewScanner(pipe); lines.Scan(); {
		var entry struct{ Msg, Listener, Address string }
		if _ = json.Unmarshal(lines.Bytes(), &entry); entry.Msg == "ready" {
			return n, pipe, lines
		}
		n.addrs[entry.Listener] = entry.Address
	}
	t.Fatal("headgate exited")
	return nil, nil, nil
}

// logRefusals makes the node log a line for each of count requests.
func (n *node) logRefusals(t *testing.T, count int) {
	t.Helper()
	defer sharedClient.CloseIdleConnections()
	if got := tally(count+1, 4, func(int) reply { return fetch("GET", n.url("listen", "/"), "") }); got[429] != count {
		t.Fatalf("statuses %v", got)
	}
}

func TestANodeOutlivesTheReaderOfItsLog(t *testing.T) {
	n, pipe, _ := startPipedNode(t)
	pipe.Close()
	n.logRefusals(t, 5)
	eventually(t, "the lines are counted", func() bool { return n.hasMetric("headgate_log_lines_dropped_total 5") })
	if status := n.stop(syscall.SIGTERM); status != 0 {
		t.Errorf("exit status %d", status)
	}
}

func TestAStalledLogReaderHoldsNoRequestAndMissesNoAuditLine(t *testing.T) {
	n, _, lines := startPipedNode(t, "--admin=127.0.0.1:0", "--admin-token=t")
	n.logRefusals(t, 6000) // more than the pipe and the queue hold
	if n.hasMetric("headgate_log_lines_dropped_total 0") {
		t.Fatal("no line was dropped")
	}
	if _, stderr, status := runHeadgate(t, "reset", "--admin", n.addrs["admin"], "--admin-token=t", "--rule=one", "--key=127.0.0.1", "--reason=a test"); status != 0 {
		t.Fatal(stderr)
	}

	go n.stop(syscall.SIGTERM)
	var rest strings.Builder
	for lines.Scan() {
		rest.Write(lines.Bytes())
	}
	for _, want := range []string{`"msg":"audit"`, `"dropped":`} {
		if !strings.Contains(rest.String(), want) {
			t.Errorf("%s was not logged", want)
		}
	}
}

func TestAStalledLogReaderDoesNotPreventTheExit(t *testing.T) {
	n, _, _ := startPipedNode(t)
	n.logRefusals(t, 1000) // more than the pipe holds
	if status := n.stop(syscall.SIGTERM); status != 0 {
		t.Errorf("exit status %d", status)
	}
}

func TestOtherCommandsEndQuietlyWhenTheirReaderGoes(t *testing.T) {
	reader, stdout, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	reader.Close()
	defer stdout.Close()
	var stderr strings.Builder
	cmd := exec.CommandContext(t.Context(), binary, "compare", "--scenario=boundary")
	cmd.Stdout, cmd.Stderr = stdout, &stderr
	_ = cmd.Run()
	if signal := cmd.ProcessState.Sys().(syscall.WaitStatus).Signal(); signal != syscall.SIGPIPE || stderr.Len() > 0 {
		t.Errorf("ended with %v, saying %q", cmd.ProcessState, &stderr)
	}
}
