package grpclimit

import (
	"context"
	"net/http"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/headgate/headgate/internal/engine"
)

// longestMessage keeps a status within the 8 KiB of metadata that most clients accept,
// even if every byte is percent-encoded.
const longestMessage = 1024

// refusalCodes are the statuses of a policy's refusal that gRPC has a code for.
var refusalCodes = map[int]codes.Code{
	http.StatusBadRequest:         codes.InvalidArgument,
	http.StatusUnauthorized:       codes.Unauthenticated,
	http.StatusForbidden:          codes.PermissionDenied,
	http.StatusNotFound:           codes.NotFound,
	http.StatusServiceUnavailable: codes.Unavailable,
}

// asThePolicySays gives a limit's refusal the code, the message and the trailers
// that the policy's refusal asks for. It keeps the details.
func asThePolicySays(ctx context.Context, v *engine.Verdict, refusal error) error {
	s, custom := status.Convert(refusal).Proto(), v.Refusal()
	if codes.Code(s.Code) != codes.ResourceExhausted {
		return refusal
	}
	if v.Deciding != nil && v.Deciding.NotAllowed() {
		s.Message = "not allowed: " + v.Name
	}
	if custom == nil {
		return status.ErrorProto(s)
	}
	if code, ok := refusalCodes[custom.Status]; ok {
		s.Code = int32(code)
	}
	if text := strings.TrimSpace(custom.Body); text != "" && len(text) <= longestMessage && strings.HasPrefix(custom.ContentType, "text/plain") {
		s.Message = text
	}
	trailer := metadata.MD{}
	for name, values := range custom.Header {
		trailer.Append(name, values...)
	}
	_ = grpc.SetTrailer(ctx, trailer) // it fails only outside a server, where nobody could read it
	return status.ErrorProto(s)
}
