package grpclimit

import (
	"context"
	"net/http"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
)

// responseMetadata collects the headers and trailers that a handler sets, through
// its stream or its context. A nil one watches nothing.
type responseMetadata struct {
	mu     sync.Mutex
	header http.Header
}

func (r *responseMetadata) note(md metadata.MD) metadata.MD {
	r.mu.Lock()
	defer r.mu.Unlock()
	addFields(r.header, md)
	return md
}

func (r *responseMetadata) fields() http.Header {
	if r == nil {
		return nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.header.Clone()
}

func (r *responseMetadata) watchContext(ctx context.Context) context.Context {
	if r == nil || grpc.ServerTransportStreamFromContext(ctx) == nil {
		return ctx
	}
	return grpc.NewContextWithServerTransportStream(ctx, notingTransport{grpc.ServerTransportStreamFromContext(ctx), r})
}

func (r *responseMetadata) watchStream(stream grpc.ServerStream) grpc.ServerStream {
	if r == nil {
		return stream
	}
	return notingStream{stream, r.watchContext(stream.Context()), r}
}

type notingTransport struct {
	grpc.ServerTransportStream
	*responseMetadata
}

func (t notingTransport) SetHeader(md metadata.MD) error {
	return t.ServerTransportStream.SetHeader(t.note(md))
}

func (t notingTransport) SendHeader(md metadata.MD) error {
	return t.ServerTransportStream.SendHeader(t.note(md))
}

func (t notingTransport) SetTrailer(md metadata.MD) error {
	return t.ServerTransportStream.SetTrailer(t.note(md))
}

type notingStream struct {
	grpc.ServerStream
	ctx context.Context
	*responseMetadata
}

func (s notingStream) Context() context.Context        { return s.ctx }
func (s notingStream) SetHeader(md metadata.MD) error  { return s.ServerStream.SetHeader(s.note(md)) }
func (s notingStream) SendHeader(md metadata.MD) error { return s.ServerStream.SendHeader(s.note(md)) }
func (s notingStream) SetTrailer(md metadata.MD)       { s.ServerStream.SetTrailer(s.note(md)) }
