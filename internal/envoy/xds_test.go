package envoy_test

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	conf "github.com/envoyproxy/go-control-plane/ratelimit/config/ratelimit/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/headgate/headgate/internal/envoy"
	"github.com/headgate/headgate/internal/testenv"
	"github.com/headgate/headgate/internal/xdstest"
)

func userResource(n int) string {
	return fmt.Sprintf(`{"name": "d", "domain": "d", "descriptors": [{"key": "user", "rate_limit": {"unit": "MINUTE", "requests_per_unit": %d}}]}`, n)
}

const unitlessResource = `{"name": "e", "domain": "e", "descriptors": [{"key": "a", "descriptors": [{"key": "b", "rate_limit": {"requests_per_unit": 1}}]}]}`

// subscribe returns a service that follows a server which has yet to start.
func subscribe(t *testing.T, options envoy.Options) (*fixture, *xdstest.Server) {
	f, server := start(t, nil, "", options), xdstest.New(t, nil)
	ctx, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() {
		f.Subscribe(ctx, envoy.XDSServer{
			Address: server.Addr, NodeID: xdstest.NodeID, NodeMetadata: map[string]string{"zone": "a"}, Headers: map[string]string{"Authorization": "Bearer t"},
		})
	})
	t.Cleanup(func() {
		stop()
		running.Wait()
	})
	return f, server
}

func TestABadConfigIsRejectedWholeAndCountedOnce(t *testing.T) {
	t.Parallel()
	f, server := subscribe(t, envoy.Options{})
	server.Set("1", userResource(5))
	server.Start()
	server.AwaitACK("1")
	f.expect("user -> OK 4")
	if node := server.Requests()[0].Node; node.Metadata.Fields["zone"].GetStringValue() != "a" || server.Headers().Get("authorization")[0] != "Bearer t" {
		t.Errorf("the server saw the node %v with the headers %v", node, server.Headers())
	}

	server.Set("2", userResource(100), unitlessResource)
	if got, want := server.AwaitNACK("1"), "e.a.b: unit: is required"; !strings.Contains(got, want) {
		t.Errorf("the NACK says %q, want %q", got, want)
	}
	testenv.Await(t, "the server to send it again", func() bool { return len(server.Requests()) >= 4 })
	f.expect("user -> OK 3")
	wantMetrics(t, f.Service, `reloads_total{result="failure"} 1`, "last_reload_successful 0", "xds_connected 1")

	server.Set("3", userResource(5)) // the config in force, once more
	server.AwaitACK("3")
	wantMetrics(t, f.Service, "last_reload_successful 1")
	server.Set("4", userResource(10))
	server.AwaitACK("4")
	f.expect("user -> OK 7")
	if n := len(server.Requests()); n > 100 {
		t.Errorf("%d requests: rejections are not paced", n)
	}
}

func TestANodeCatchesUpWithAServerThatRestarted(t *testing.T) {
	t.Parallel()
	f, server := subscribe(t, envoy.Options{})
	server.Set("1", userResource(5))
	server.Start()
	server.AwaitACK("1")

	server.Stop()
	testenv.Await(t, "the node to notice", func() bool { return strings.Contains(scrape(f.Service), "xds_connected 0") })
	f.expect("user -> OK 4")
	server.Start() // with no config yet
	testenv.Await(t, "the node to return", func() bool { return len(server.Requests()) > 0 })
	f.expect("user -> OK 3")
	server.Set("1", userResource(10)) // another config under the same version
	server.AwaitACK("1")
	f.expect("user -> OK 7")

	server.Stop()
	server.Set("1") // every limit was deleted meanwhile
	server.Start()
	server.AwaitACK("")
	if got := summary(f.send(request("d", "user"))); got != "OK -" {
		t.Errorf("with no limits left, got %s", got)
	}
}

func TestWhatTheHealthChecksWaitFor(t *testing.T) {
	// Before any config, with an empty one, with a domain, and empty again.
	for healthy, want := range map[envoy.Healthy]string{envoy.HealthyAlways: "++++", envoy.HealthyWithConfig: "-+++", envoy.HealthyWithDomain: "--+-"} {
		f := start(t, nil, "", envoy.Options{Healthy: healthy})
		conn, _ := dialGRPC(t, f.Service)
		url := serveHTTP(t, f.Service) + "/healthcheck"
		for step, resources := range [][]string{nil, {}, {userResource(1)}, {}} {
			if step > 0 {
				f.SetConfig(parseResources(t, envoy.LoadOptions{}, resources...))
			}
			code, _ := post(t, url, nil)
			health, err := grpc_health_v1.NewHealthClient(conn).Check(t.Context(), &grpc_health_v1.HealthCheckRequest{Service: "ratelimit"})
			must(t, err)
			if passes := want[step] == '+'; (code == http.StatusOK) != passes || (health.Status == grpc_health_v1.HealthCheckResponse_SERVING) != passes {
				t.Errorf("%s, step %d: got %d and %v", healthy, step, code, health.Status)
			}
		}
	}
}

func TestBeforeTheFirstConfigEnvoysFailureModeDecides(t *testing.T) {
	f := start(t, nil, "", envoy.Options{AwaitConfig: true})
	if _, err := f.ShouldRateLimit(t.Context(), request("d", "user")); status.Code(err) != codes.Unavailable {
		t.Errorf("got %v", err)
	}
	wantMetrics(t, f.Service, `calls_total{result="no_config"} 1`)
	if got := summary(start(t, nil, "", envoy.Options{AwaitConfig: true, Shadow: true}).send(request("d", "user"))); got != "OK -" {
		t.Errorf("in shadow mode got %s", got)
	}
}

func pack(t testing.TB, messages ...proto.Message) (resources []*anypb.Any) {
	for _, message := range messages {
		resource, err := anypb.New(message)
		if err != nil {
			t.Fatal(err)
		}
		resources = append(resources, resource)
	}
	return resources
}

func parseResources(t *testing.T, options envoy.LoadOptions, texts ...string) *envoy.Config {
	t.Helper()
	var messages []proto.Message
	for _, text := range texts {
		messages = append(messages, xdstest.Config(t, text))
	}
	config, err := envoy.ParseResources("xds", pack(t, messages...), options)
	must(t, err)
	return config
}

const everyField = `{"name": "one", "domain": "d", "descriptors": [
	{"key": "text", "value": "030", "rate_limit": {"unit": "SECOND", "requests_per_unit": 4294967295}},
	{"key": "text", "value": "null", "rate_limit": {"unit": "YEAR"}},
	{"key": "free", "rate_limit": {"unlimited": true}},
	{"key": "trial", "shadow_mode": true, "detailed_metric": true, "rate_limit": {"unit": "WEEK"}},
	{"key": "spent", "quota_mode": true, "rate_limit": {"unit": "HOUR"}},
	{"key": "spare", "quota_mode": true, "metadata": {"to": {"name": "1", "weight": 1e21, "on": [true, null, 2]}}, "rate_limit": {"unit": "HOUR", "requests_per_unit": 9}},
	{"key": "old", "rate_limit": {"unit": "MONTH", "name": "old"}},
	{"key": "route/*", "value": "route/*", "descriptors": [
		{"key": "new", "rate_limit": {"unit": "DAY", "requests_per_unit": 3, "replaces": [{"name": "old"}]}}]}]}`

func TestAResourceMeansWhatTheSameFileWould(t *testing.T) {
	f := start(t, nil, "", envoy.Options{Metadata: true})
	f.SetConfig(parseResources(t, envoy.LoadOptions{}, everyField))
	f.expect(
		"text=030 text=30 -> OK 4294967294 -",
		"text=null -> OVER_LIMIT over",
		"free trial -> OK 4294967295 0",
		"old -> OVER_LIMIT over",
		"old route/*=route/*,new=a -> OK - 2",
		"spent spare -> OK over 8",
	)
	got, want := f.send(request("d", "spare")).DynamicMetadata.Fields["metadata"].GetStructValue(), xdstest.Config(t, everyField).Descriptors[5].Metadata
	if want == nil || !proto.Equal(got, want) {
		t.Errorf("got the metadata %v, want %v", got, want)
	}
}

func TestEveryFieldOfTheProtocolIsAKnownKey(t *testing.T) {
	for _, message := range []proto.Message{&conf.RateLimitDescriptor{}, &conf.RateLimitPolicy{}} {
		fields := message.ProtoReflect().Descriptor().Fields()
		for i := range fields.Len() {
			dir := configDir(t, fmt.Sprintf("{domain: d, %s: null}", fields.Get(i).Name()))
			if _, err := envoy.Load(dir, envoy.LoadOptions{}); err != nil {
				t.Error(err)
			}
		}
	}
}

func TestMistakesInResourcesAreNamed(t *testing.T) {
	user, other := xdstest.Config(t, userResource(1)), xdstest.Config(t, `{"name": "other", "domain": "d"}`)
	deep := &conf.RateLimitDescriptor{Key: "k"}
	for range 100 {
		deep = &conf.RateLimitDescriptor{Key: "k", Descriptors: []*conf.RateLimitDescriptor{deep}}
	}
	for want, resources := range map[string][]proto.Message{
		"resource 2 is not a RateLimitConfig":     {user, durationpb.New(0)},
		`other: domain: "d" is already in d`:      {other, user},
		"a resource with no name: domain: is req": {&conf.RateLimitConfig{}},
		"d: key: is required":                     {xdstest.Config(t, `{"domain": "d", "descriptors": [{"key": "a"}, {}]}`)},
		`d.a: unit: "99" is not a unit`:           {xdstest.Config(t, `{"domain": "d", "descriptors": [{"key": "a", "rate_limit": {"unit": 99}}]}`)},
		`"d.a\n": unit: is required`:              {xdstest.Config(t, `{"domain": "d", "descriptors": [{"key": "a\n", "rate_limit": {}}]}`)},
		`"d.a" is given twice`:                    {xdstest.Config(t, `{"domain": "d", "descriptors": [{"key": "a"}, {"key": "a"}]}`)},
		"is nested more than 64 deep":             {&conf.RateLimitConfig{Domain: "d", Descriptors: []*conf.RateLimitDescriptor{deep}}},
	} {
		if _, err := envoy.ParseResources("xds", pack(t, resources...), envoy.LoadOptions{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}

	user.Descriptors[0].ProtoReflect().SetUnknown(protowire.AppendVarint(protowire.AppendTag(nil, 99, protowire.VarintType), 1))
	config, err := envoy.ParseResources("xds", pack(t, user, other), envoy.LoadOptions{MergeDomains: true})
	must(t, err)
	if len(config.Warnings) != 1 || !strings.Contains(config.Warnings[0].Message, "does not know") {
		t.Errorf("a field from a later protocol gave the warnings %v", config.Warnings)
	}
}

func TestAResponsePastALimitIsRefusedBeforeItIsDecoded(t *testing.T) {
	// Encoded messages that follow each other are one message, with their lists joined.
	repeat := func(n int, descriptor *conf.RateLimitDescriptor) []*anypb.Any {
		resources := pack(t, &conf.RateLimitConfig{Domain: "d", Descriptors: []*conf.RateLimitDescriptor{descriptor}})
		resources[0].Value = bytes.Repeat(resources[0].Value, n)
		return resources
	}
	parent := &conf.RateLimitDescriptor{Key: "k", Descriptors: []*conf.RateLimitDescriptor{{Key: "k"}}}
	replacing := &conf.RateLimitDescriptor{Key: "k", RateLimit: &conf.RateLimitPolicy{Replaces: slices.Repeat([]*conf.RateLimitReplace{{}}, 1000)}}
	for _, c := range []struct {
		resources []*anypb.Any
		want      string
	}{
		{repeat(50_001, parent), "more than 100000 descriptors"},
		{slices.Repeat(repeat(1001, &conf.RateLimitDescriptor{}), 100), "more than 100000 descriptors"},
		{repeat(2000, replacing), "more than 2000000 keys and values"},
	} {
		var err error
		allocations := testing.AllocsPerRun(1, func() { _, err = envoy.ParseResources("xds", c.resources, envoy.LoadOptions{}) })
		if err == nil || !strings.Contains(err.Error(), c.want) || allocations > 10_000 {
			t.Errorf("got %v after %.0f allocations, want %s", err, allocations, c.want)
		}
	}
}

func FuzzResource(f *testing.F) {
	for _, text := range []string{everyField, unitlessResource} {
		f.Add(pack(f, xdstest.Config(f, text))[0].Value)
	}
	f.Fuzz(func(t *testing.T, value []byte) {
		resources := pack(t, &conf.RateLimitConfig{})
		resources[0].Value = value
		if config, err := envoy.ParseResources("xds", resources, envoy.LoadOptions{}); err == nil && len(config.Domains()) != 1 {
			t.Errorf("one resource gave the domains %q", config.Domains())
		}
	})
}
