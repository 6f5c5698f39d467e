package envoy

import (
	"bytes"
	"strconv"
	"strings"
	"testing"

	discovery "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	conf "github.com/envoyproxy/go-control-plane/ratelimit/config/ratelimit/v3"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/headgate/headgate/internal/yamlfile"
)

// repeatedStream gives a response with many copies of another's fields before its own.
type repeatedStream struct {
	grpc.ClientStream
	response, repeated *discovery.DiscoveryResponse
	times              int
}

func (s repeatedStream) RecvMsg(into any) error {
	repeated, _ := proto.Marshal(s.repeated)
	own, _ := proto.Marshal(s.response)
	return proto.Unmarshal(append(bytes.Repeat(repeated, s.times), own...), into.(proto.Message))
}

func TestResourceErrorsAreNotDecoded(t *testing.T) {
	want := &discovery.DiscoveryResponse{VersionInfo: "1", TypeUrl: configType, Nonce: "n", Resources: []*anypb.Any{{Value: []byte("a")}, {Value: []byte("b")}}}
	stream := repeatedStream{response: want, repeated: &discovery.DiscoveryResponse{ResourceErrors: []*discovery.ResourceError{{}}}, times: 10_000}
	allocations := testing.AllocsPerRun(1, func() {
		if got, err := receive(stream); err != nil || !proto.Equal(got, want) {
			t.Errorf("the response changed, or has the error %v", err)
		}
	})
	if allocations > 1000 {
		t.Errorf("%v allocations", allocations)
	}
}

func TestResourcesPastTheLimitAreNotDecoded(t *testing.T) {
	got, err := receive(repeatedStream{
		response: &discovery.DiscoveryResponse{Nonce: "n"}, repeated: &discovery.DiscoveryResponse{Resources: []*anypb.Any{{}}}, times: yamlfile.MaxValues + 100,
	})
	if err != nil {
		t.Fatal(err)
	}
	if err := checkSize(got.Resources); err == nil || len(got.Resources) != yamlfile.MaxValues+1 || got.Nonce != "n" {
		t.Errorf("got %d resources, the nonce %q and the error %v", len(got.Resources), got.Nonce, err)
	}
}

func TestALongNameIsNotRepeatedInEveryProblem(t *testing.T) {
	long := strings.Repeat("a", 100_000)
	sameDomain := []*conf.RateLimitConfig{{Name: long, Domain: "d"}}
	for i := range 10 {
		sameDomain = append(sameDomain, &conf.RateLimitConfig{Name: "b" + strconv.Itoa(i), Domain: "d"})
	}
	for name, configs := range map[string][]*conf.RateLimitConfig{
		"name":   sameDomain,
		"domain": {{Name: "n", Domain: long, Descriptors: []*conf.RateLimitDescriptor{{Key: "k"}}}},
	} {
		resources := make([]*anypb.Any, len(configs))
		for i, config := range configs {
			resources[i], _ = anypb.New(config)
		}
		if _, err := ParseResources("xds", resources, LoadOptions{}); err == nil || len(err.Error()) > 10_000 {
			t.Errorf("a long %s: want a short error, got %.200v", name, err)
		}
	}
}

func TestOnlyTheFirstEntriesOfAKeyAreMasked(t *testing.T) {
	mask := func(entries int) string { return keyspace{}.MaskKey("d" + strings.Repeat(",k=v", entries)) }
	want := mask(mostMasked) + ", and more"
	allocations := testing.AllocsPerRun(1, func() {
		if got := mask(10_000); got != want || strings.Count(got, "k=") != mostMasked {
			t.Errorf("got %d bytes, want %d", len(got), len(want))
		}
	})
	if allocations > 2000 {
		t.Errorf("%v allocations", allocations)
	}
}
