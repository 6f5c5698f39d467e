package pgquery

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/headgate/headgate/internal/pgtest"
)

func TestQueries(t *testing.T) {
	server := pgtest.Start(t, "datestyle = 'German'", "timezone = 'Asia/Kolkata'", "bytea_output = 'escape'")
	server.Exec("CREATE TABLE keys AS SELECT 'SECRET' AS key")
	run := func(ctx context.Context, database, query string) (rows []string, err error) {
		err = Run(ctx, database, query, func(cells []string) error {
			rows = append(rows, strings.Join(cells, "|"))
			return nil
		})
		return rows, err
	}
	for query, want := range map[string]string{
		`SELECT 7 AS n, 2.50 AS price, true AS on, NULL AS none, 'a b' AS text, '\x00ff'::bytea AS digest;`: `[n|price|on|none|text|digest 7|2.50|true||a b|\x00ff]`,
		`SELECT '2026-01-31 23:30+00'::timestamptz AS at, '2026-01-31'::date AS day`:                        `[at|day 2026-01-31T23:30:00Z|2026-01-31]`,
		`SELECT key FROM keys WHERE false`: `[key]`,
	} {
		if rows, err := run(t.Context(), server.URL(), query); err != nil || fmt.Sprint(rows) != want {
			t.Errorf("%s: got %v, %v", query, rows, err)
		}
	}
	for query, want := range map[string]string{
		`SELECT * FROM kyes`:             `relation "kyes" does not exist`,
		`SELECT key::int FROM keys`:      "SQLSTATE 22P02",
		`DELETE FROM keys RETURNING key`: "read-only transaction",
		`COMMIT; DELETE FROM keys`:       "multiple commands",
		`SELECT`:                         "returns no columns",
		`SELECT 1 / (5000 - n) FROM generate_series(1, 9000) n`:                                      "SQLSTATE 22012",
		`SELECT n = 5000 AND pg_terminate_backend(pg_backend_pid()) FROM generate_series(1, 9000) n`: "",
	} {
		if _, err := run(t.Context(), server.URL(), query); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "SECRET") {
			t.Errorf("%s: got %v, want %s", query, err, want)
		}
	}
	if n := server.Int("SELECT count(*) FROM keys"); n != 1 {
		t.Errorf("%d rows are left", n)
	}

	wrongPassword := strings.Replace(server.URL(), "postgres@", "app:SECRET@", 1)
	if _, err := run(t.Context(), wrongPassword, "SELECT 1"); err == nil || strings.Contains(err.Error(), "SECRET") {
		t.Errorf("with a wrong password: %v", err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	if _, err := run(ctx, server.URL(), "SELECT pg_sleep(600)"); err == nil {
		t.Error("a query outlasted its deadline")
	}
}
