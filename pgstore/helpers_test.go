package pgstore

import (
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/pgtest"
	"github.com/headgate/headgate/internal/storetest"
)

// forever is a period in which nothing drains or ends during a test.
const forever = 366 * 24 * time.Hour

var schemas atomic.Int64

func newSchema() string { return fmt.Sprint("test", schemas.Add(1)) }

func open(t testing.TB, url string, options Options) *Store {
	t.Helper()
	if options.Logger == nil {
		options.Logger = slog.New(slog.DiscardHandler)
	}
	s, err := Open(url, options)
	must(t, err)
	t.Cleanup(func() { s.Close() })
	return s
}

// urlOf is the way to the server that a subtest names: "direct" or "PgBouncer".
func urlOf(t *testing.T, server *pgtest.Server, way string) string {
	if way == "PgBouncer" {
		return server.StartPgBouncer(t)
	}
	return server.URL()
}

// emptyStores gives stores that share tables and no counter, which spares making tables for each.
func emptyStores(url string) storetest.NewStore {
	return func(t testing.TB) headgate.Store { return open(t, url, Options{Secret: newSchema()}) }
}

// newNode is a limiter on the database's clock that nothing but its store can make admit.
func newNode(t testing.TB, s *Store, timeout time.Duration) *headgate.Limiter {
	limiter := headgate.New(headgate.Config{Store: s, Timeout: timeout, OnFailure: headgate.FailClosed})
	t.Cleanup(func() { limiter.Close() })
	return limiter
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func expect[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func mentions(t testing.TB, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("got error %v, want one with %q", err, part)
		}
	}
}

// journal collects a log from several goroutines.
type journal struct {
	mu   sync.Mutex
	text strings.Builder
}

func (j *journal) Write(p []byte) (int, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.text.Write(p)
}

func (j *journal) count(part string) int {
	j.mu.Lock()
	defer j.mu.Unlock()
	return strings.Count(j.text.String(), part)
}

func (j *journal) logger() *slog.Logger { return slog.New(slog.NewTextHandler(j, nil)) }
