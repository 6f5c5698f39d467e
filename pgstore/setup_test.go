package pgstore

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/headgate/headgate/internal/pgtest"
	"github.com/headgate/headgate/internal/pgurl"
	"github.com/headgate/headgate/internal/storetest"
	"github.com/headgate/headgate/internal/testenv"
)

func urlFor(server *pgtest.Server, credentials string) string {
	return strings.Replace(server.URL(), "postgres@", credentials+"@", 1)
}

func failure(s *Store) error {
	_, _, err := charge(s, "k", 1, time.Minute)
	return err
}

func TestSettingUp(t *testing.T) {
	t.Parallel()
	server := pgtest.Start(t)

	t.Run("a role that may not make tables", func(t *testing.T) {
		const schema = `Odd "name"; {role}`
		server.Exec("CREATE ROLE app LOGIN PASSWORD 'p@ss'")
		s := open(t, urlFor(server, "app:p%40ss"), Options{Schema: schema})
		mentions(t, failure(s), "permission denied", "headgate postgres-schema")
		sql, err := SchemaSQL(schema, "app")
		must(t, err)
		server.Exec(sql)
		testenv.Await(t, "the tables to be found", func() bool { return failure(s) == nil })
		must(t, s.driver.sweep())
		storetest.RunRecords(t, s)
		storetest.RunTotals(t, s.remote.Totals())
	})

	t.Run("a role that may make tables but no schema", func(t *testing.T) {
		server.Exec("CREATE ROLE tenant LOGIN PASSWORD 'p'; CREATE SCHEMA given AUTHORIZATION tenant")
		must(t, failure(open(t, urlFor(server, "tenant:p"), Options{Schema: "given"})))
	})

	t.Run("another program's table is left alone", func(t *testing.T) {
		server.Exec("CREATE SCHEMA taken; CREATE TABLE taken.nodes (id int)")
		mentions(t, failure(open(t, server.URL(), Options{Schema: "taken"})), `"nodes" already exists`)
		expect(t, "tables", server.Int("SELECT count(*) FROM pg_tables WHERE schemaname = 'taken'"), 1)
	})

	t.Run("a later format", func(t *testing.T) {
		running := open(t, server.URL(), Options{Schema: "later"})
		must(t, failure(running))
		server.Exec("UPDATE later.format SET version = 2")
		mentions(t, failure(open(t, server.URL(), Options{Schema: "later"})), "format 2", "only format 1", "upgrade")
		testenv.Await(t, "a running node to stop", func() bool { return strings.Contains(fmt.Sprint(failure(running)), "format 2") })
	})

	t.Run("tables that were dropped come back", func(t *testing.T) {
		var log journal
		s := open(t, server.URL(), Options{Schema: "dropped", Logger: log.logger()})
		must(t, failure(s))
		server.Exec("ALTER SCHEMA dropped RENAME TO elsewhere")
		testenv.Await(t, "new tables", func() bool { return failure(s) == nil })
		expect(t, "units", used(t, s, "k"), 1)
		s.Close()
		expect(t, "warnings of fsync", log.count("settings=fsync"), 1)
	})

	t.Run("a damaged counter fails alone, until it is reset", func(t *testing.T) {
		node := newNode(t, open(t, server.URL(), Options{Schema: "damaged"}), time.Minute)
		node.Allow(t.Context(), quota, "k")
		server.Exec("UPDATE damaged.counters SET state = substr(state, 1, 41)")
		mentions(t, node.Allow(t.Context(), quota, "k").Err, "damaged")
		must(t, node.Allow(t.Context(), quota, "other").Err)
		must(t, node.Reset(t.Context(), quota, "k"))
		must(t, node.Allow(t.Context(), quota, "k").Err)
	})

	t.Run("a new password", func(t *testing.T) {
		server.Exec("CREATE ROLE turning SUPERUSER LOGIN PASSWORD 'first'")
		var log journal
		s := open(t, urlFor(server, "turning:first"), Options{Schema: "turning", Logger: log.logger()})
		must(t, failure(s))
		mentions(t, s.SetURL("redis://host"), "not a PostgreSQL URL")
		must(t, s.SetURL(urlFor(server, "turning:second")))
		testenv.Await(t, "a warning", func() bool { return used(t, s, "k") == 1 && log.count("password authentication failed") > 0 })
		server.Exec("ALTER ROLE turning PASSWORD 'second'")
		testenv.Await(t, "the move", func() bool { return used(t, s, "k") == 1 && log.count("moved to the new") == 1 })
		server.Exec("SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity WHERE usename = 'turning'")
		testenv.Await(t, "new connections", func() bool { return failure(s) == nil })
		expect(t, "passwords in the log", log.count("first")+log.count("second"), 0)
	})

	t.Run("the caller's pool", func(t *testing.T) {
		config, err := pgxpool.ParseConfig(server.URL() + "&pool_max_conns=1&default_query_exec_mode=exec")
		must(t, err)
		config.AfterRelease = func(conn *pgx.Conn) bool {
			_, err := conn.Exec(context.Background(), "DEALLOCATE ALL")
			return err == nil
		}
		pool, err := pgxpool.NewWithConfig(t.Context(), config)
		must(t, err)
		defer pool.Close()
		s := New(pool, Options{Schema: "borrowed", Logger: new(journal).logger()})
		testenv.Await(t, "the store to stop preparing", func() bool { return s.driver.db.Load().losesStatements.Load() })
		for range 5 {
			must(t, failure(s))
		}
		mentions(t, s.SetURL(server.URL()), "Open")
		must(t, s.Close())
		var changed int
		must(t, pool.QueryRow(t.Context(), "SELECT count(*) FROM pg_settings WHERE source = 'session'").Scan(&changed))
		expect(t, "settings left in the session", changed, 0)
	})
}

func TestMistakesAreNamedWithoutThePassword(t *testing.T) {
	t.Parallel()
	for url, want := range map[string]string{
		"":                                                 "not a PostgreSQL URL",
		"mysql://u:hunter2@127.0.0.1/db":                   "not a PostgreSQL URL",
		"u:hunter2@127.0.0.1:5432":                         "not a PostgreSQL URL",
		"postgres://u:hunter2%zz@127.0.0.1":                "percent-encoded",
		"postgres://u:hunter2/x@127.0.0.1/db":              "URL",
		"postgres://u:p@hunter2@127.0.0.1/db":              "percent-encoded",
		"postgres://u:1/hunter2@127.0.0.1/db":              "percent-encoded",
		"password='hunter2":                                "malformed",
		"postgres://u:hunter2@127.0.0.1/db?sslmode=always": "sslmode",
		"postgres://u:hunter2@127.0.0.1/db?sslmode=verify-full&sslrootcert=/missing.pem": "missing.pem",
	} {
		_, err := pgurl.Parse(url)
		if mentions(t, err, want); strings.Contains(fmt.Sprint(err), "hunter2") {
			t.Errorf("%v shows the password", err)
		}
	}
	for _, schema := range []string{"pg_mine", strings.Repeat("x", 64), "a\x00b"} {
		_, err := SchemaSQL(schema, "")
		mentions(t, err, "the schema")
	}
	s := New(nil, Options{Logger: new(journal).logger()})
	defer s.Close()
	mentions(t, failure(s), "the pool is nil")
}

// newCertificate is for 127.0.0.1, and is its own authority.
func newCertificate(t *testing.T) (certificate, key string) {
	private, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, err)
	template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, IsCA: true, BasicConstraintsValid: true}
	template.Subject.CommonName, template.NotBefore = "test", time.Now().Add(-time.Hour)
	signed, err := x509.CreateCertificate(rand.Reader, template, template, private.Public(), private)
	must(t, err)
	encoded, err := x509.MarshalPKCS8PrivateKey(private)
	must(t, err)
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: signed})), string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: encoded}))
}

func TestTLS(t *testing.T) {
	t.Parallel()
	server := pgtest.Start(t)
	certificate, key := newCertificate(t)
	stranger, _ := newCertificate(t)
	authority := server.File("data/server.crt", certificate)
	server.File("data/server.key", key)
	server.Exec("ALTER SYSTEM SET ssl = on")
	server.Restart()
	url := strings.Replace(server.URL(), "disable", "verify-full&sslrootcert=", 1)
	mentions(t, failure(open(t, url+server.File("stranger.crt", stranger), Options{})), "certificate")

	s := open(t, url+authority, Options{})
	must(t, failure(s))
	storetest.RunRecords(t, s)
	expect(t, "connections in the clear", server.Int("SELECT count(*) FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE application_name = 'headgate' AND NOT ssl"), 0)
	server.Pause()
	_, _, err := charge(s, "k", 1, 200*time.Millisecond)
	mentions(t, err, "no reply in time")
}
