package pgtest

import (
	"net"
	"path/filepath"
	"testing"

	"github.com/headgate/headgate/internal/testenv"
)

// StartPgBouncer puts a pooler in transaction mode in front of the server, and returns its URL.
func (s *Server) StartPgBouncer(t testing.TB) string {
	t.Helper()
	dir, addr := newDir(t), testenv.FreeAddr(t)
	writeFile(t, filepath.Join(dir, "users"), `"postgres" ""`)
	writeFile(t, filepath.Join(dir, "pgbouncer.ini"),
		"[databases]", "postgres = host=127.0.0.1 port="+port(s.Addr),
		"[pgbouncer]", "listen_addr = 127.0.0.1", "listen_port = "+port(addr), "unix_socket_dir =",
		"auth_type = trust", "auth_file = users", "max_client_conn = 500",
		// Each transaction is likely to get another session than the last.
		"pool_mode = transaction", "default_pool_size = 5", "min_pool_size = 5", "server_round_robin = 1", "server_login_retry = 1")
	t.Cleanup(start(t, dir, testenv.Program(t, "pgbouncer"), "pgbouncer.ini").kill)
	testenv.Await(t, "PgBouncer to start", func() bool {
		conn, err := net.Dial("tcp", addr)
		return err == nil && conn.Close() == nil
	})
	return URL(addr)
}

// File writes a file that only the server may read, such as a TLS key, and returns its path.
func (s *Server) File(name, text string) string {
	path := filepath.Join(s.dir, name)
	writeFile(s.t, path, text)
	return path
}
