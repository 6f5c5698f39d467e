package envoy

import (
	"fmt"

	conf "github.com/envoyproxy/go-control-plane/ratelimit/config/ratelimit/v3"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/headgate/headgate/internal/yamlfile"
)

var (
	configMessage     = (*conf.RateLimitConfig)(nil).ProtoReflect().Descriptor()
	descriptorMessage = (*conf.RateLimitDescriptor)(nil).ProtoReflect().Descriptor()
)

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
