// Package redistest runs real Redis servers on loopback for tests.
//
// It starts redis-server, or the program that $HEADGATE_TEST_REDIS names.
package redistest

import (
	"cmp"
	"context"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/headgate/headgate/internal/testenv"
)

// Server is one process, which ends with the test.
type Server struct {
	Addr string
	// Client talks to this server alone.
	Client *redis.Client

	t       testing.TB
	dir     string
	args    []string
	process *exec.Cmd
}

// Start runs an empty server. Each setting is a line of redis.conf.
func Start(t testing.TB, settings ...string) *Server {
	t.Helper()
	return startOn(t, testenv.FreeAddr(t), nil, settings)
}

func startOn(t testing.TB, addr string, args, settings []string) *Server {
	t.Helper()
	s := &Server{t: t, dir: t.TempDir(), Addr: addr}
	config := filepath.Join(s.dir, "redis.conf")
	lines := append([]string{"bind 127.0.0.1", "port " + s.Port(), `dir "` + s.dir + `"`, "logfile log"}, settings...)
	if len(args) == 0 {
		lines = append(lines, `save ""`, "repl-diskless-sync-delay 0")
	}
	if err := os.WriteFile(config, []byte(strings.Join(lines, "\n")+"\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	s.args = append([]string{config}, args...)
	s.Client = redis.NewClient(&redis.Options{Addr: s.Addr, ContextTimeoutEnabled: true, DialerRetries: 1})
	t.Cleanup(func() {
		s.Client.Close()
		s.Kill()
	})
	s.Restart()
	return s
}

// URL is the server's address as redisstore.Open takes it.
func (s *Server) URL() string { return "redis://" + s.Addr }

// Port is the port of Addr.
func (s *Server) Port() string {
	_, port, _ := net.SplitHostPort(s.Addr)
	return port
}

// PID is the ID of the server's process.
func (s *Server) PID() int { return s.process.Process.Pid }

// Kill ends the server at once, losing its data.
func (s *Server) Kill() {
	if s.process != nil {
		_ = s.process.Process.Kill()
		_ = s.process.Wait()
		s.process = nil
	}
}

// Restart kills the server if it runs, and starts it empty on the same port.
func (s *Server) Restart() {
	s.t.Helper()
	s.Kill()
	_ = os.Remove(filepath.Join(s.dir, "dump.rdb")) // left by replication
	process := exec.Command(testenv.Program(s.t, cmp.Or(os.Getenv("HEADGATE_TEST_REDIS"), "redis-server")), s.args...)
	testenv.EndWithParent(process)
	if err := process.Start(); err != nil {
		s.t.Fatal(err)
	}
	s.process = process
	awaitListener(s.t, s.Addr, filepath.Join(s.dir, "log"))
}

func awaitListener(t testing.TB, addr, logFile string) {
	t.Helper()
	listens := testenv.Poll(func() bool {
		conn, err := net.Dial("tcp", addr)
		return err == nil && conn.Close() == nil
	})
	if !listens {
		log, _ := os.ReadFile(logFile)
		t.Fatalf("nothing started on %s:\n%s", addr, log)
	}
}

// Pause stops the process: it accepts connections and never answers.
func (s *Server) Pause() { s.signal(testenv.Pause) }

// Resume lets a paused server go on.
func (s *Server) Resume() { s.signal(testenv.Resume) }

func (s *Server) signal(send func(*os.Process) error) {
	s.t.Helper()
	if err := send(s.process.Process); err != nil {
		s.t.Fatal(err)
	}
}

// Do runs a command, and fails the test if it fails.
func (s *Server) Do(args ...any) any {
	s.t.Helper()
	result, err := s.Client.Do(context.Background(), args...).Result()
	if err != nil {
		s.t.Fatalf("%v on %s: %v", args, s.Addr, err)
	}
	return result
}

// Says reports whether a command's text reply holds want.
func (s *Server) Says(want string, args ...any) bool {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	text, _ := s.Client.Do(ctx, args...).Text()
	return strings.Contains(text, want)
}
