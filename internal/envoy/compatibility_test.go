package envoy_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	rls "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/protobuf/proto"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/envoy"
	"github.com/headgate/headgate/internal/redistest"
	"github.com/headgate/headgate/internal/testenv"
)

// A transport sends a request in JSON, and returns the answer with its HTTP status.
type transport func(request []byte) (int, *rls.RateLimitResponse)

func overJSON(t *testing.T, service *envoy.Service) transport {
	url := serveHTTP(t, service) + "/json"
	return func(request []byte) (int, *rls.RateLimitResponse) {
		status, body := post(t, url, request)
		return status, responseFromJSON(t, body)
	}
}

func overGRPC(t *testing.T, service *envoy.Service) transport {
	conn, _ := dialGRPC(t, service)
	return func(request []byte) (int, *rls.RateLimitResponse) {
		response, err := rls.NewRateLimitServiceClient(conn).ShouldRateLimit(t.Context(), requestFromJSON(t, string(request)))
		must(t, err)
		if response.OverallCode == rls.RateLimitResponse_OVER_LIMIT {
			return http.StatusTooManyRequests, response
		}
		return http.StatusOK, response
	}
}

// shop.answers.jsonl holds what envoyproxy/ratelimit (commit f2fb1577) answered
// for shop.yaml, in order from an empty store, without durationUntilReset.
func TestRecordedAnswers(t *testing.T) {
	t.Run("json", func(t *testing.T) {
		onEachStore(t, func(t *testing.T, store headgate.Store) { replayAnswers(t, store, overJSON) })
	})
	t.Run("grpc", func(t *testing.T) {
		onEachStore(t, func(t *testing.T, store headgate.Store) { replayAnswers(t, store, overGRPC) })
		t.Run("cluster", func(t *testing.T) { replayAnswers(t, openRedis(t, redistest.StartCluster(t).URL()), overGRPC) })
	})
}

func replayAnswers(t *testing.T, store headgate.Store, connect func(*testing.T, *envoy.Service) transport) {
	text, err := os.ReadFile("testdata/shop.answers.jsonl")
	must(t, err)
	lines := bytes.Split(bytes.TrimSpace(text), []byte("\n"))
	if len(lines) != 160 {
		t.Fatalf("read %d answers, want 160", len(lines))
	}
	send := connect(t, start(t, store, "testdata/shop.yaml", envoy.Options{}).Service)
	for i, line := range lines {
		var record struct {
			Request, Answer json.RawMessage
			Status          int
		}
		must(t, json.Unmarshal(line, &record))
		status, got := send(record.Request)
		for _, s := range got.Statuses {
			var want int64
			if s.CurrentLimit != nil {
				window := map[string]int64{"DAY": 1, "WEEK": 7, "MONTH": 30, "YEAR": 365}[s.CurrentLimit.Unit.String()] * 86400
				want = window - epoch.Unix()%window
			}
			if reset := s.DurationUntilReset; reset.AsDuration() != time.Duration(want)*time.Second || (reset == nil) != (want == 0) {
				t.Errorf("line %d: %v, want a reset after %ds", i+1, s, want)
			}
			s.DurationUntilReset = nil
		}
		if status != record.Status || !proto.Equal(got, responseFromJSON(t, record.Answer)) {
			t.Fatalf("line %d: %s\n got %d %v\nwant %d %s", i+1, record.Request, status, got, record.Status, record.Answer)
		}
	}
}

// Each limit admits its number in a window, no more, and the same in the next.
func TestPublicConfigs(t *testing.T) {
	const gatewayRule = "first-route=first-route,rule-0-match-0=rule-0-match-0,rule-0-match-1=rule-0-match-1,rule-0-match-2=rule-0-match-2"
	const always = 120
	dir := filepath.Dir(testenv.Sample(t, "envoy/public/istio.yaml"))
	onEachStore(t, func(t *testing.T, store headgate.Store) {
		f := start(t, store, dir, envoy.Options{})
		for _, test := range []struct {
			domain, descriptors string
			window              time.Duration
			admitted            int
		}{
			{"contour", "generic_key=foo", time.Minute, 1},
			{"contour", "remote_address=192.0.2.1", time.Minute, 3},
			{"contour", "generic_key=bar", time.Minute, always},
			{"echo-ratelimit", "PATH=/", time.Minute, 1},
			{"echo-ratelimit", "PATH=/other", time.Minute, 100},
			{"first-listener", gatewayRule + ",masked_remote_address=0.0.0.0/0", time.Second, 5},
			{"first-listener", gatewayRule, time.Second, always},
			{"rl", "source_cluster=proxy,destination_cluster=mock", time.Minute, 1},
			{"rl", "foo=a", time.Minute, 2},
			{"rl", "foo=a,bar=b", time.Minute, 3},
			{"rl", "foo=a,bar=banned", time.Minute, 0},
			{"rl", "foo=b,bar=banned source_cluster=proxy,destination_cluster=override", time.Minute, 2},
			{"rl", "foo=a,bar=bkthomps category=account", time.Minute, 4},
			{"rl", "foo=a,baz=x", time.Second, 1},
			{"rl", "foo=a,baz=not-so-shady", time.Minute, 3},
			{"rl", "foo=a,baz=shady", time.Minute, always},
			{"rl", "foo=a,bay=x qux=x", time.Minute, always},
			{"rl", "unspec=x", time.Minute, 2},
			{"rl", "service=service_1 service=service_2", time.Minute, 2},
		} {
			for range 2 {
				admitted := 0
				for admitted < always && f.send(request(test.domain, test.descriptors)).OverallCode == rls.RateLimitResponse_OK {
					admitted++
				}
				if admitted != test.admitted {
					t.Errorf("%+v: %d were admitted", test, admitted)
				}
				f.pass(test.window)
			}
		}
	})
}

func TestMatching(t *testing.T) {
	f := start(t, nil, configDir(t, `
domain: d
descriptors:
  - {key: p, value: "a*a", rate_limit: &ten {unit: day, requests_per_unit: 10}}
  - {key: p, value: "x*y*z", rate_limit: {<<: *ten, requests_per_unit: 20}}
  - {key: p, value: "x*", share_threshold: true, descriptors: [{key: user, rate_limit: *ten}]}
  - {key: flag, value: true, rate_limit: *ten}
  - {key: code, value: 030, rate_limit: *ten}
  - {key: a, descriptors: [{key: b, rate_limit: *ten}], rate_limit: *ten}
  - {key: zero, rate_limit: {unit: second}}
`), envoy.Options{})
	f.expect(
		"p=a p=aa p=aba p=ab p=AA -> OK - 9 9 - -",
		"p=xyz p=x-z-y-z p=xzy -> OK 19 19 -",
		"p=x1,user=u p=x2,user=u p=x2,user=v -> OK 9 8 9",
		"p=xyz,user=u -> OK -", // no way back to the next wildcard
		"flag=true code=030 code=30 code=24 -> OK 9 9 - -",
		"a=1,b=2 a=1,b=2,c=3 b=2 -> OK 9 - -",
		"zero=1 -> OVER_LIMIT over",
	)
	forged := request("d", "a=1")
	forged.Descriptors[0].Entries[0].Value = "1,b=2"
	if got := summary(f.send(forged)); got != "OK 9" {
		t.Errorf("a value that spells another descriptor got %s, want a counter of its own", got)
	}
}

const chargedConfig = `
domain: d
descriptors:
  - {key: site, rate_limit: {unit: minute, requests_per_unit: 10}}
  - {key: user, rate_limit: {unit: minute, requests_per_unit: 2}}
`

func TestEveryLimitIsChargedEvenWhenRefused(t *testing.T) {
	onEachStore(t, func(t *testing.T, store headgate.Store) {
		start(t, store, configDir(t, chargedConfig), envoy.Options{}).expect(
			"site user=a user=a user=a -> OVER_LIMIT 9 1 0 over",
			"site user=a -> OVER_LIMIT 8 over",
			"user=b#2 -> OK 0",
			"user=b#0 -> OK 0",
			"user=c#18446744073709551615 -> OVER_LIMIT over",
			"user=c#0 -> OVER_LIMIT over",
			"user=a#-3 site#-100 -> OK 1 10",
			"user=a site -> OK 0 9",
		)
	})
}

func TestALimitInTheCallWinsOverTheConfig(t *testing.T) {
	f := start(t, nil, configDir(t, chargedConfig), envoy.Options{})
	send := func(domain, limit string) *rls.RateLimitResponse {
		return f.send(requestFromJSON(t, fmt.Sprintf(`{"domain":%q,"descriptors":[{"entries":[{"key":"user"}],"limit":%s}]}`, domain, limit)))
	}
	f.expect("user -> OK 1")
	for _, test := range []struct{ domain, limit, want string }{
		{"d", `{"requestsPerUnit":7,"unit":"MINUTE"}`, `{"code":"OK","currentLimit":{"requestsPerUnit":7,"unit":"MINUTE"},"limitRemaining":5,"durationUntilReset":"20s"}`},
		{"d", `{"requestsPerUnit":7,"unit":"MINUTE","unitMultiplier":5}`, `{"code":"OK","currentLimit":{"requestsPerUnit":7,"unit":"MINUTE","unitMultiplier":5},"limitRemaining":6,"durationUntilReset":"260s"}`},
		{"unknown", `{"requestsPerUnit":0,"unit":"MINUTE"}`, `{"code":"OK"}`},
	} {
		if got, want := send(test.domain, test.limit), responseFromJSON(t, []byte(`{"overallCode":"OK","statuses":[`+test.want+`]}`)); !proto.Equal(got, want) {
			t.Errorf("%s: got %v, want %v", test.limit, got, want)
		}
	}
}

func TestShadowOptionChangesOnlyTheOverallCode(t *testing.T) {
	start(t, nil, configDir(t, chargedConfig), envoy.Options{Shadow: true}).expect("user#3 site -> OK over 9")
}

func TestHeadersDescribeTheTightestLimit(t *testing.T) {
	f := start(t, nil, configDir(t, chargedConfig), envoy.Options{Headers: true})
	for _, test := range [][2]string{
		{"other", ""},
		{"site user", "RateLimit-Limit=2 RateLimit-Remaining=1 RateLimit-Reset=20"},
		{"user site#10", "RateLimit-Limit=10 RateLimit-Remaining=0 RateLimit-Reset=20"},
	} {
		var got []string
		for _, header := range f.send(request("d", test[0])).ResponseHeadersToAdd {
			got = append(got, header.Key+"="+header.Value)
		}
		if strings.Join(got, " ") != test[1] {
			t.Errorf("%s: got %v, want %s", test[0], got, test[1])
		}
	}
}

func TestMetadataComesFromTheLimitsThatPassed(t *testing.T) {
	f := start(t, nil, configDir(t, `
domain: d
descriptors:
  - {key: a, quota_mode: true, rate_limit: {unit: day, requests_per_unit: 2}, metadata: {route: {name: a, since: 2026-01-01}}}
  - {key: b, quota_mode: true, rate_limit: {unit: day, requests_per_unit: 9}, metadata: {route: {name: b, weights: [1, true]}}}
`), envoy.Options{Metadata: true})
	for _, test := range [][2]string{
		{"a b#2", `{"descriptors":[{"entries":["a="]},{"entries":["b="],"hitsAddend":2}],"domain":"d","metadata":{"route":{"name":"a","since":"2026-01-01","weights":[1,true]}}}`},
		{"a", `{"descriptors":[{"entries":["a="]}],"domain":"d","metadata":{"route":{"name":"a","since":"2026-01-01"}}}`},
		{"a b", `{"descriptors":[{"entries":["a="]},{"entries":["b="]}],"domain":"d","metadata":{"route":{"name":"b","weights":[1,true]}}}`},
	} {
		got, err := json.Marshal(f.send(request("d", test[0])).DynamicMetadata.AsMap())
		if must(t, err); string(got) != test[1] {
			t.Errorf("%s:\n got %s\nwant %s", test[0], got, test[1])
		}
	}
}
