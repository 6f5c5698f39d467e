package httplimit_test

import (
	"log/slog"
	"testing"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/redistest"
	"github.com/headgate/headgate/redisstore"
)

// onEachStore runs test on a site that starts empty, once for each store.
func onEachStore(t *testing.T, test func(*testing.T, *site)) {
	t.Run("memory", func(t *testing.T) { test(t, newSite(t, headgate.Config{})) })
	t.Run("redis", func(t *testing.T) { test(t, redisSite(t, redistest.Start(t))) })
}

// redisSite fails closed, so that no test passes on the local fallback.
func redisSite(t *testing.T, server *redistest.Server) *site {
	store, err := redisstore.Open(server.URL(), redisstore.Options{Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { store.Close() })
	return newSite(t, headgate.Config{Store: store, Timeout: 30 * time.Second, OnFailure: headgate.FailClosed})
}

func TestEachRuleHasItsOwnFailureMode(t *testing.T) {
	server := redistest.Start(t)
	s := redisSite(t, server).serve(`rules:
- {name: watched, rate: 1/hour, on_failure: deny, mode: shadow}
- {name: open, match: {path: /open}, rate: 1/hour, on_failure: allow, count_status: 401, block_for: 1h}
- {name: closed, match: {path: /closed}, rate: 1/hour, on_failure: deny, overrides: {match: {query.big: 1}, burst: 5}}
- {name: local, match: {path: /local}, rate: 1/s, on_failure: local, count_status: 401, block_for: 1h}`, answer)
	server.Kill()
	for range 3 {
		s.send("GET /open?status=401").want(401)
		s.send("GET /closed?big=1").want(503, "Retry-After: 1").says("#temporary-reduced-capacity", `["closed"]`)
		s.send("GET /local").want(200)
	}
	s.send("GET /local?status=401").want(401)
	s.send("GET /local").want(429, "Retry-After: 3600")
}
