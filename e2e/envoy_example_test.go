package e2e

import (
	"encoding/json"
	"strings"
	"testing"

	bootstrap "github.com/envoyproxy/go-control-plane/envoy/config/bootstrap/v3"
	route "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	common "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	filter "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/ratelimit/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/router/v3"
	hcm "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/upstreams/http/v3"
	rls "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"go.yaml.in/yaml/v3"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/reflect/protopath"
	"google.golang.org/protobuf/reflect/protorange"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/headgate/headgate/internal/testenv"
)

// parseBootstrap holds a config to Envoy's definitions: the names and types of its
// fields, and the validation rules of every message, typed_config included.
func parseBootstrap(text string) (*bootstrap.Bootstrap, error) {
	var document any
	if err := yaml.Unmarshal([]byte(text), &document); err != nil {
		return nil, err
	}
	asJSON, err := json.Marshal(document)
	if err != nil {
		return nil, err
	}
	var config bootstrap.Bootstrap
	if err := protojson.Unmarshal(asJSON, &config); err != nil {
		return nil, err
	}
	return &config, protorange.Range(config.ProtoReflect(), func(path protopath.Values) error {
		if message, ok := path.Index(-1).Value.Interface().(protoreflect.Message); ok {
			if validator, ok := message.Interface().(interface{ ValidateAll() error }); ok {
				return validator.ValidateAll()
			}
		}
		return nil
	})
}

func TestEnvoyExampleFitsEnvoysDefinitions(t *testing.T) {
	text := testenv.Read(t, "examples/envoy/envoy.yaml")
	if _, err := parseBootstrap(text); err != nil {
		t.Fatal(err)
	}
	for _, mistake := range [][2]string{{"failure_mode_deny", "failure_mode"}, {"domain: edge", `domain: ""`}, {"0.020s", "20ms"}} {
		if _, err := parseBootstrap(strings.Replace(text, mistake[0], mistake[1], 1)); err == nil {
			t.Errorf("%q in place of %q passed the check", mistake[1], mistake[0])
		}
	}
}

// The two halves of the example must agree: every descriptor that Envoy would send
// has a limit, and Envoy's health check names a service that exists.
func TestEnvoyExampleLimitsItsRoutes(t *testing.T) {
	config, err := parseBootstrap(testenv.Read(t, "examples/envoy/envoy.yaml"))
	if err != nil {
		t.Fatal(err)
	}
	var manager hcm.HttpConnectionManager
	if err := config.StaticResources.Listeners[0].FilterChains[0].Filters[0].GetTypedConfig().UnmarshalTo(&manager); err != nil {
		t.Fatal(err)
	}
	var limit filter.RateLimit
	if err := manager.HttpFilters[0].GetTypedConfig().UnmarshalTo(&limit); err != nil {
		t.Fatal(err)
	}
	cluster := config.StaticResources.Clusters[1]
	if name := limit.RateLimitService.GrpcService.GetEnvoyGrpc().ClusterName; name != cluster.Name {
		t.Errorf("the filter calls the cluster %q, not %q", name, cluster.Name)
	}

	_, conn := startEnvoyNode(t, "../examples/envoy/ratelimit")
	health := &grpc_health_v1.HealthCheckRequest{Service: cluster.HealthChecks[0].GetGrpcHealthCheck().ServiceName}
	if answer, err := grpc_health_v1.NewHealthClient(conn).Check(t.Context(), health); answer.GetStatus() != grpc_health_v1.HealthCheckResponse_SERVING {
		t.Errorf("the health check got %v, %v", answer, err)
	}
	routes := manager.GetRouteConfig().VirtualHosts[0].Routes
	for i, test := range []struct {
		client, name string
		burst        int
	}{{"192.0.2.1", "login", 5}, {"192.0.2.2", "other", 10}} {
		request := &rls.RateLimitRequest{Domain: limit.Domain, Descriptors: descriptorsOf(routes[i], test.client)}
		admitted := 0
		for ; admitted < 100; admitted++ {
			response := askEnvoyService(t, conn, request)
			for j, status := range response.Statuses {
				if status.CurrentLimit == nil {
					t.Fatalf("no limit for %v", request.Descriptors[j])
				}
			}
			if response.OverallCode != rls.RateLimitResponse_OK {
				break
			}
		}
		// On a slow machine the bucket refills a little meanwhile.
		if admitted < test.burst || admitted >= 2*test.burst {
			t.Errorf("the %s route admitted %d, want %d", test.name, admitted, test.burst)
		}
	}
}

func descriptorsOf(r *route.Route, client string) (descriptors []*common.RateLimitDescriptor) {
	for _, limit := range r.GetRoute().RateLimits {
		descriptor := &common.RateLimitDescriptor{}
		for _, action := range limit.Actions {
			entry := &common.RateLimitDescriptor_Entry{Key: action.GetRequestHeaders().GetDescriptorKey(), Value: "k1"}
			if action.GetRemoteAddress() != nil {
				entry.Key, entry.Value = "remote_address", client
			} else if generic := action.GetGenericKey(); generic != nil {
				entry.Key, entry.Value = "generic_key", generic.DescriptorValue
			}
			descriptor.Entries = append(descriptor.Entries, entry)
		}
		descriptors = append(descriptors, descriptor)
	}
	return descriptors
}
