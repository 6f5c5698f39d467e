package envoy

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	conf "github.com/envoyproxy/go-control-plane/ratelimit/config/ratelimit/v3"
	"go.yaml.in/yaml/v3"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/reflect/protopath"
	"google.golang.org/protobuf/reflect/protorange"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/headgate/headgate/internal/watch"
	"github.com/headgate/headgate/internal/yamlfile"
)

// ParseResources reads the RateLimitConfig resources of one xDS response. Their
// fields have the names of a file's keys, so the files' parser reads them. A problem
// is placed by its descriptor's path, since there are no lines.
func ParseResources(source string, resources []*anypb.Any, options LoadOptions) (*Config, error) {
	if err := checkSize(resources); err != nil {
		return nil, err
	}
	domains := make([]*conf.RateLimitConfig, len(resources))
	for i, resource := range resources {
		domains[i] = new(conf.RateLimitConfig)
		if err := resource.UnmarshalTo(domains[i]); err != nil {
			return nil, fmt.Errorf("resource %d is not a RateLimitConfig: %w", i+1, err)
		}
	}
	// A server may send them in any order, and every node must get the same config.
	slices.SortStableFunc(domains, func(a, b *conf.RateLimitConfig) int { return strings.Compare(a.Name, b.Name) })

	reader, p := yamlfile.Reader{Options: dialect}, newParser(options)
	p.entering = func(path string) { reader.File(placeOf(cmp.Or(path, p.file))) }
	contents := make([]watch.File, len(domains))
	for i, domain := range domains {
		p.file = placeOf(cmp.Or(domain.Name, domain.Domain, "a resource with no name"))
		root, content, err := documentOf(domain)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", p.file, err)
		}
		whole := reader.File(p.file)
		if hasUnknownFields(domain) {
			whole.Warnf("has fields that this version of Headgate does not know, and ignores")
		}
		p.domain(whole.At(root))
		contents[i].Data = content
	}
	return p.finish(&reader, source, versionOf(contents))
}

// placeOf writes a resource's name or a path for messages. It shortens one that is
// longer than a path may be, since every descriptor and every problem repeats it.
func placeOf(name string) string {
	if len(name) > maxRuleName {
		return yamlfile.Quote(name)
	}
	return yamlfile.Printable(name)
}

func hasUnknownFields(domain *conf.RateLimitConfig) (found bool) {
	_ = protorange.Range(domain.ProtoReflect(), func(at protopath.Values) error { // it has no error to return
		found = found || at.Index(-1).Step.Kind() == protopath.UnknownAccessStep
		return nil
	})
	return found
}

// documentOf also returns the content, in a form that is equal for equal resources.
func documentOf(domain *conf.RateLimitConfig) (root *yaml.Node, content []byte, err error) {
	text, err := protojson.MarshalOptions{UseProtoNames: true}.Marshal(domain)
	if err != nil {
		return nil, nil, err
	}
	var value any
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	if err := decoder.Decode(&value); err != nil {
		return nil, nil, err
	}
	content, err = json.Marshal(value)
	return nodeOf(value), content, err
}

// nodeOf converts what package json decodes.
func nodeOf(value any) *yaml.Node {
	switch value := value.(type) {
	case map[string]any:
		n := &yaml.Node{Kind: yaml.MappingNode}
		for _, key := range slices.Sorted(maps.Keys(value)) {
			n.Content = append(n.Content, nodeOf(key), nodeOf(value[key]))
		}
		return n
	case []any:
		n := &yaml.Node{Kind: yaml.SequenceNode}
		for _, item := range value {
			n.Content = append(n.Content, nodeOf(item))
		}
		return n
	case string:
		return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: value}
	case nil:
		return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!null"}
	}
	return &yaml.Node{Kind: yaml.ScalarNode, Value: fmt.Sprint(value)} // a number, true or false
}
