package envoy_test

import (
	"fmt"
	"testing"

	core "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/envoy"
)

func TestGlobalQuotaModeRefusesOnlyWhenEveryLimitIsOver(t *testing.T) {
	for _, free := range []bool{false, true} {
		onEachStore(t, func(t *testing.T, store headgate.Store) {
			f := start(t, store, configDir(t, chargedConfig), envoy.Options{LoadOptions: envoy.LoadOptions{QuotaMode: true, FreeRefusals: free}})
			f.expect(
				"user#2 site#9 -> OK 0 1",
				"user site -> OK over 0",
				"user site -> OVER_LIMIT over over",
				"user site unknown -> OK over over -",
				"unknown -> OK -",
			)
			brought := requestFromJSON(t, `{"domain": "d", "descriptors": [{"limit": {"unit": "DAY"}}, {"entries": [{"key": "user", "value": "b"}]}]}`)
			if got := summary(f.send(brought)); got != "OK over 1" {
				t.Errorf("with a limit that the call brings, got %s", got)
			}
		})
	}
}

func TestHeadersMayHaveOtherNamesAndGoUpstream(t *testing.T) {
	options := envoy.Options{Headers: true, RequestHeaders: true}
	must(t, options.HeaderNames.UnmarshalText([]byte("X-Limit, X-Left,X-Reset")))
	response := start(t, nil, configDir(t, chargedConfig), options).send(request("d", "user"))
	text := func(headers []*core.HeaderValue) (all string) {
		for _, header := range headers {
			all += fmt.Sprintf("%s=%s ", header.Key, header.Value)
		}
		return all
	}
	if got, want := text(response.ResponseHeadersToAdd)+text(response.RequestHeadersToAdd),
		"X-Limit=2 X-Left=1 X-Reset=20 RateLimit-Limit=2 RateLimit-Remaining=1 RateLimit-Reset=20 "; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	for _, bad := range []string{"a,b", "a,b,c,d", "a,,c", "a,b c,d", "a,b:,c"} {
		if new(envoy.HeaderNames).UnmarshalText([]byte(bad)) == nil {
			t.Errorf("%q was accepted", bad)
		}
	}
}

func TestTheShareThatIsNearALimit(t *testing.T) {
	f := start(t, nil, configDir(t, freeConfig), envoy.Options{NearLimit: 0.29})
	f.expect("tokens#29 -> OK 71", "tokens -> OK 70")
	wantMetrics(t, f.Service, `near_limit_total{rule="d.tokens"} 1`)
}
