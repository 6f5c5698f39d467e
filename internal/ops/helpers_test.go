package ops

import (
	"log/slog"
	"testing"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/rules"
	"github.com/headgate/headgate/internal/testenv"
	"github.com/headgate/headgate/redisstore"
)

var apiLimit = headgate.TokenBucket("api", headgate.Per(10, time.Second), 100)

type secretKeys struct{}

func (secretKeys) MaskKey(key string) string    { return rules.Mask(key) }
func (secretKeys) Counters(key string) []string { return []string{key} }

func counter(rule, key string) Counter {
	return Counter{Rule: rule, Keyspace: secretKeys{}, Key: key, Limit: apiLimit}
}

func block(a *Agent, key string) Change {
	return Change{Kind: Block, Rule: "api", Subject: a.Subject(counter("api", key))}
}

func blocked(a *Agent, key string) bool {
	return a.Snapshot().OnKey("api", key, apiLimit).BlockedFor > 0
}

func onRedis(t *testing.T, url string) (*Agent, *redisstore.Store) {
	t.Helper()
	shared, err := redisstore.Open(url, redisstore.Options{Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		t.Fatal(err)
	}
	limiter := headgate.New(headgate.Config{Store: shared})
	t.Cleanup(func() {
		limiter.Close()
		shared.Close()
	})
	return Of(limiter), shared
}

func mustMake(t testing.TB, a *Agent, c Change, lasts time.Duration) (Change, Reach) {
	t.Helper()
	c, reach, err := a.Make(t.Context(), c, lasts)
	if err != nil {
		t.Fatal(err)
	}
	return c, reach
}

func mustSync(t *testing.T, a *Agent) {
	t.Helper()
	testenv.Await(t, "the store to answer", func() bool { return a.Sync(t.Context()) == nil })
}
