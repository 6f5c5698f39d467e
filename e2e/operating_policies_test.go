package e2e

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"runtime"
	"slices"
	"testing"
	"weak"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/grpclimit"
	"github.com/headgate/headgate/httplimit"
	"github.com/headgate/headgate/internal/redistest"
	"github.com/headgate/headgate/policy"
	"github.com/headgate/headgate/redisstore"
)

func TestPoliciesThatAProgramDropsAreCollectedAndNotReported(t *testing.T) {
	redis := redistest.Start(t)
	operator := startNode(t, slices.Concat(onRedis(redis.URL()), withAdmin)...)
	store, err := redisstore.Open(redis.URL(), redisstore.Options{Logger: slog.New(slog.DiscardHandler)})
	check(t, err)
	defer store.Close()
	limiter := headgate.New(headgate.Config{Store: store})
	defer limiter.Close()

	var given []weak.Pointer[policy.Policy]
	load := func() *policy.Policy {
		p, err := policy.Parse("policy", fmt.Appendf(nil, "rules: [{name: tenant-%d, key: ip, rate: 0/s}]", len(given)))
		check(t, err)
		given = append(given, weak.Make(p))
		return p
	}
	kept := httplimit.Policy(limiter, load())(http.NotFoundHandler())
	for range 1000 {
		httplimit.Policy(limiter, load())(http.NotFoundHandler()).ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/", nil))
		grpclimit.Policy(limiter, load())
	}
	eventually(t, "the policies are collected", func() bool {
		runtime.GC()
		return !slices.ContainsFunc(given[1:], func(p weak.Pointer[policy.Policy]) bool { return p.Value() != nil })
	})
	eventually(t, "only the policy in use is reported", func() bool {
		var status struct{ Rules []struct{ Name string } }
		check(t, json.Unmarshal([]byte(operator.operate(t, "rule --json")), &status))
		return len(status.Rules) == 2 && status.Rules[1].Name == "tenant-0"
	})
	runtime.KeepAlive(kept)
}
