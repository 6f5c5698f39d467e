// Package pgtest runs real PostgreSQL servers and PgBouncers on loopback for tests.
//
// It starts postgres, or the program that $HEADGATE_TEST_POSTGRES names.
package pgtest

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/headgate/headgate/internal/testenv"
)

// Server is one PostgreSQL, which ends with the test. Its superuser, postgres, needs
// no password, and every other role does.
type Server struct {
	Addr string

	t       testing.TB
	dir     string
	process *process
}

// Start runs an empty server. Each setting is a line of postgresql.conf. It has
// fsync off, which loses nothing unless the machine itself fails.
func Start(t testing.TB, settings ...string) *Server {
	t.Helper()
	s := newServer(t)
	s.initData()
	writeFile(t, filepath.Join(s.data(), "pg_hba.conf"),
		"host all,replication postgres 127.0.0.1/32 trust",
		"host all all 127.0.0.1/32 scram-sha-256")
	s.configure(settings)
	s.Restart()
	return s
}

func newServer(t testing.TB) *Server {
	s := &Server{t: t, dir: newDir(t), Addr: testenv.FreeAddr(t)}
	t.Cleanup(s.Kill)
	return s
}

func (s *Server) data() string { return filepath.Join(s.dir, "data") }

func (s *Server) configure(settings []string) {
	writeFile(s.t, filepath.Join(s.data(), "postgresql.conf"), append([]string{
		"listen_addresses = '127.0.0.1'", "port = " + port(s.Addr), "unix_socket_directories = ''",
		"fsync = off", "shared_buffers = 32MB", "max_connections = 200",
		// A killed server leaves no shared memory behind.
		"dynamic_shared_memory_type = mmap",
	}, settings...)...)
}

func port(addr string) string {
	_, port, _ := net.SplitHostPort(addr)
	return port
}

// program finds one of the programs that come with the server.
func (s *Server) program(name string) string {
	fallback := "postgres"
	if debian, _ := filepath.Glob("/usr/lib/postgresql/*/bin/postgres"); len(debian) > 0 {
		fallback = debian[len(debian)-1] // which is not on PATH
	}
	server, err := filepath.EvalSymlinks(testenv.Program(s.t, cmp.Or(os.Getenv("HEADGATE_TEST_POSTGRES"), fallback)))
	must(s.t, err)
	return filepath.Join(filepath.Dir(server), name)
}

func (s *Server) run(program string, args ...string) {
	s.t.Helper()
	if output, err := command(s.dir, s.program(program), args...).CombinedOutput(); err != nil {
		s.t.Fatalf("%s: %v\n%s", program, err, output)
	}
}

// URL is the server's address as pgstore.Open takes it.
func (s *Server) URL() string { return URL(s.Addr) }

// URL is the superuser's way to whichever of several addresses takes writes.
func URL(addrs ...string) string {
	return "postgres://postgres@" + strings.Join(addrs, ",") + "/postgres?sslmode=disable"
}

// Restart kills the server if it runs, and starts it with its data on the same port.
func (s *Server) Restart() {
	s.t.Helper()
	s.Kill()
	// It refuses to start until the last process of a killed server is gone.
	started := testenv.Poll(func() bool {
		if s.process == nil || s.process.ended() {
			s.process = start(s.t, s.dir, s.program("postgres"), "-D", s.data())
			time.Sleep(20 * time.Millisecond)
		}
		return s.query(nil, "SELECT") == nil
	})
	if !started {
		s.t.Fatalf("PostgreSQL did not start on %s:\n%s", s.Addr, s.Log())
	}
}

// Stop shuts the server down in good order, ending its sessions.
func (s *Server) Stop() {
	s.run("pg_ctl", "stop", "--pgdata", s.data(), "--mode=fast", "--no-wait")
	<-s.process.done
	s.process = nil
}

// Kill ends every process of the server at once, as a crash does.
func (s *Server) Kill() {
	s.process.kill()
	s.process = nil
}

// Pause stops every process of the server: it accepts connections and never answers.
func (s *Server) Pause() { s.process.signalAll(testenv.Pause) }

// Resume lets a paused server go on.
func (s *Server) Resume() { s.process.signalAll(testenv.Resume) }

// Log is what the server has logged.
func (s *Server) Log() string {
	log, _ := os.ReadFile(filepath.Join(s.dir, "log"))
	return string(log)
}

// StartSynchronousStandby returns a standby that each commit of s then waits for.
func (s *Server) StartSynchronousStandby() *Server {
	s.t.Helper()
	standby := newServer(s.t)
	standby.run("pg_basebackup", "--pgdata", standby.data(), "--dbname", s.URL(), "--write-recovery-conf", "--checkpoint=fast", "--no-sync")
	standby.configure(nil)
	standby.Restart()
	s.Exec("ALTER SYSTEM SET synchronous_standby_names = '*'")
	s.Exec("SELECT pg_reload_conf()")
	testenv.Await(s.t, "the standby to catch up", func() bool {
		return s.Int("SELECT count(*) FROM pg_stat_replication WHERE sync_state = 'sync' AND state = 'streaming'") == 1
	})
	return standby
}

// Promote makes a standby a primary.
func (s *Server) Promote() { s.Exec("SELECT pg_promote()") }

// Exec runs statements as the superuser, and fails the test if they fail.
func (s *Server) Exec(sql string, args ...any) {
	s.t.Helper()
	must(s.t, s.query(nil, sql, args...))
}

// Int returns the one number that a query selects.
func (s *Server) Int(sql string, args ...any) (n int64) {
	s.t.Helper()
	must(s.t, s.query(&n, sql, args...))
	return n
}

func (s *Server) query(result any, sql string, args ...any) error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	conn, err := pgx.Connect(ctx, s.URL())
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	if result == nil {
		_, err = conn.Exec(ctx, sql, args...)
	} else {
		err = conn.QueryRow(ctx, sql, args...).Scan(result)
	}
	if err != nil {
		return fmt.Errorf("%.200s: %w", sql, err)
	}
	return nil
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
