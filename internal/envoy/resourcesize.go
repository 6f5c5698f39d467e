package envoy

import (
	"fmt"

	discovery "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	conf "github.com/envoyproxy/go-control-plane/ratelimit/config/ratelimit/v3"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/headgate/headgate/internal/yamlfile"
)

var (
	configMessage     = (*conf.RateLimitConfig)(nil).ProtoReflect().Descriptor()
	descriptorMessage = (*conf.RateLimitDescriptor)(nil).ProtoReflect().Descriptor()
)

// receive decodes only those fields of the next response that Headgate reads. Of too
// many resources, it keeps just enough for checkSize to refuse them.
func receive(stream grpc.ClientStream) (*discovery.DiscoveryResponse, error) {
	var whole emptypb.Empty // to which every field is unknown, and so stays encoded
	if err := stream.RecvMsg(&whole); err != nil {
		return nil, err
	}
	response, encoded := new(discovery.DiscoveryResponse), whole.ProtoReflect().GetUnknown()
	fields, kept, resources := response.ProtoReflect().Descriptor().Fields(), encoded[:0], 0
	for len(encoded) > 0 {
		number, _, length := protowire.ConsumeField(encoded)
		if length < 0 {
			return nil, protowire.ParseError(length)
		}
		switch field := fields.ByNumber(number); {
		case field == nil:
		case field.Kind() == protoreflect.StringKind: // the version, the type and the nonce
			kept = append(kept, encoded[:length]...)
		case field.Name() == "resources" && resources <= yamlfile.MaxValues:
			kept, resources = append(kept, encoded[:length]...), resources+1
		}
		encoded = encoded[length:]
	}
	return response, proto.Unmarshal(kept, response)
}

// checkSize holds a response to the limits of a file before it is decoded, as two
// bytes on the wire can become hundreds in memory.
func checkSize(resources []*anypb.Any) error {
	size := resourceSize{values: len(resources)}
	for _, resource := range resources {
		size.add(resource.GetValue(), configMessage, 0)
	}
	switch {
	case size.descriptors > maxConfigDescriptors:
		return fmt.Errorf("the config has more than %d descriptors", maxConfigDescriptors)
	case size.values > yamlfile.MaxValues:
		return fmt.Errorf("the config has more than %d keys and values", yamlfile.MaxValues)
	}
	return nil
}

type resourceSize struct{ descriptors, values int }

// add counts an encoded message. It stops at whatever decoding will refuse.
func (s *resourceSize) add(encoded []byte, message protoreflect.MessageDescriptor, depth int) {
	if message == descriptorMessage {
		s.descriptors++
	}
	for depth < protowire.DefaultRecursionLimit && s.values <= yamlfile.MaxValues {
		number, kind, length := protowire.ConsumeField(encoded)
		if length < 0 {
			return
		}
		field := message.Fields().ByNumber(number)
		if s.values++; field != nil && !field.IsList() {
			s.values++ // its key
		}
		if field != nil && field.Message() != nil && kind == protowire.BytesType {
			_, _, tagLength := protowire.ConsumeTag(encoded)
			content, _ := protowire.ConsumeBytes(encoded[tagLength:])
			s.add(content, field.Message(), depth+1)
		}
		encoded = encoded[length:]
	}
}
