package redisstore_test

import (
	"fmt"
	"log/slog"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/redistest"
	"github.com/headgate/headgate/internal/store"
	"github.com/headgate/headgate/redisstore"
)

func init() { redis.SetLogger(&logging.VoidLogger{}) }

// forever is a period in which nothing drains or ends during a test.
const forever = 366 * 24 * time.Hour

var prefixes atomic.Int64

func newPrefix() string { return fmt.Sprint("test", prefixes.Add(1)) }

func open(t testing.TB, url string, options redisstore.Options) *redisstore.Store {
	t.Helper()
	if options.Logger == nil {
		options.Logger = slog.New(slog.DiscardHandler)
	}
	store, err := redisstore.Open(url, options)
	must(t, err)
	t.Cleanup(func() { store.Close() })
	return store
}

// awaitJoined lets the trial calls that open connections pass.
func awaitJoined(t testing.TB, s *redisstore.Store) { s.Shared(store.Seal{}).AwaitJoined(t.Context()) }

func newLimiter(t testing.TB, config headgate.Config) *headgate.Limiter {
	limiter := headgate.New(config)
	t.Cleanup(func() { limiter.Close() })
	return limiter
}

// newNode is a limiter with a store of its own, on the server's clock, that
// nothing but Redis can make admit.
func newNode(t testing.TB, url string) *headgate.Limiter {
	return newLimiter(t, headgate.Config{Store: open(t, url, redisstore.Options{}), Timeout: time.Minute, OnFailure: headgate.FailClosed})
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// verdicts makes n calls, and spells their answers: + admitted, - refused, and
// in capitals (A, R) if degraded.
func verdicts(t testing.TB, limiter *headgate.Limiter, limit headgate.Limit, key string, n int) (spelled string) {
	for range n {
		d := limiter.Allow(t.Context(), limit, key)
		spelled += map[[2]bool]string{{true, false}: "+", {false, false}: "-", {true, true}: "A", {false, true}: "R"}[[2]bool{d.Allowed, d.Degraded()}]
	}
	return spelled
}

func expect[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

// callsOf is how often the server has run a command, in scripts too.
func callsOf(server *redistest.Server, command string) int {
	found := regexp.MustCompile(`cmdstat_` + command + `:calls=(\d+)`).FindStringSubmatch(server.Do("info", "commandstats").(string))
	if found == nil {
		return 0
	}
	calls, _ := strconv.Atoi(found[1])
	return calls
}

// counterKeys lists the keys of counters under the default prefix.
func counterKeys(t testing.TB, server *redistest.Server) []string {
	keys, err := server.Client.Keys(t.Context(), "headgate:1:{*}:????????????????").Result()
	must(t, err)
	return keys
}

// journal collects text from several goroutines.
type journal struct {
	mu   sync.Mutex
	text strings.Builder
}

func (j *journal) Write(p []byte) (int, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.text.Write(p)
}

func (j *journal) String() string {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.text.String()
}

func (j *journal) count(part string) int { return strings.Count(j.String(), part) }

func (j *journal) logger() *slog.Logger { return slog.New(slog.NewTextHandler(j, nil)) }
