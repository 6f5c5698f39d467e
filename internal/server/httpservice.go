package server

import (
	"context"
	"crypto/tls"
	"log/slog"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/headgate/headgate/internal/http1"
	"github.com/headgate/headgate/internal/httpgate"
	"github.com/headgate/headgate/internal/logthrottle"
)

// No timeout covers a whole request or response, as that would cut streams.
const (
	headerTimeout  = 10 * time.Second
	idleTimeout    = 10 * time.Minute // longer than the proxies in front keep connections
	maxHeaderBytes = 1 << 20
	// unwindTimeout is how long requests that were cut off have to release
	// their concurrency slots.
	unwindTimeout = 2 * time.Second
)

// AddHTTP registers a listener that speaks HTTP/1.1 and HTTP/2, over TLS
// unless tlsConfig is nil.
func (g *Group) AddHTTP(name, address string, tlsConfig *tls.Config, handler http.Handler) {
	s := &httpService{handler: handler, clientTimeout: g.ClientTimeout}
	var requests context.Context
	requests, s.cancelRequests = context.WithCancel(context.Background())
	s.server = http.Server{
		Handler:           s,
		TLSConfig:         tlsConfig,
		Protocols:         new(http.Protocols),
		HTTP2:             &http.HTTP2Config{WriteByteTimeout: g.ClientTimeout},
		ReadHeaderTimeout: headerTimeout,
		IdleTimeout:       idleTimeout,
		MaxHeaderBytes:    maxHeaderBytes,
		BaseContext:       func(net.Listener) context.Context { return httpgate.WithCutOff(requests) },
		ErrorLog:          slog.NewLogLogger(logthrottle.New(g.Log.With("listener", name)).Handler(), slog.LevelWarn),
	}
	s.server.Protocols.SetHTTP1(true)
	s.server.Protocols.SetHTTP2(true)
	s.server.Protocols.SetUnencryptedHTTP2(true)
	g.Add(name, address, s)
}

type httpService struct {
	server         http.Server
	handler        http.Handler
	clientTimeout  time.Duration
	cancelRequests context.CancelFunc
	// inFlight includes WebSockets, which http.Server forgets once hijacked.
	inFlight atomic.Int64
	// quick serves the ordinary requests of a listener that has no TLS.
	quick atomic.Pointer[http1.Listener]
}

func (s *httpService) Serve(listener net.Listener) error {
	if s.clientTimeout > 0 {
		listener = stallListener{listener, s.clientTimeout}
	}
	if s.server.TLSConfig != nil {
		return s.server.ServeTLS(listener, "", "")
	}
	quick := http1.Listen(listener, &s.server)
	s.quick.Store(quick)
	return s.server.Serve(quick)
}

func (s *httpService) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.inFlight.Add(1)
	defer s.inFlight.Add(-1)
	if s.clientTimeout > 0 && r.ContentLength != 0 && !isGRPC(r) {
		body := &stallBody{ReadCloser: r.Body, conn: http.NewResponseController(w), timeout: s.clientTimeout}
		defer body.finish()
		guarded := *r // net/http inspects the original's Body after the handler
		guarded.Body = body
		r = &guarded
	}
	s.handler.ServeHTTP(w, r)
}

func (s *httpService) Stop(ctx context.Context) error {
	defer s.cancelRequests()
	_ = s.server.Shutdown(ctx) // what it leaves behind is counted in inFlight
	if quick := s.quick.Load(); quick != nil {
		quick.Drain(ctx)
	}
	if s.awaitIdle(ctx) {
		_ = s.server.Close()
		return nil
	}
	s.cancelRequests()
	_ = s.server.Close()
	unwind, cancel := context.WithTimeout(context.Background(), unwindTimeout)
	defer cancel()
	s.awaitIdle(unwind)
	return ctx.Err()
}

func (s *httpService) awaitIdle(ctx context.Context) bool {
	for s.inFlight.Load() > 0 {
		select {
		case <-ctx.Done():
			return false
		case <-time.After(10 * time.Millisecond):
		}
	}
	return true
}
