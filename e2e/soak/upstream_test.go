//go:build linux

package soak

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// upstream is the application behind the proxy. It receives the events too.
type upstream struct {
	*httptest.Server
	busy atomic.Int64 // requests in hand
	// endedStreams has the ID of each stream that was cut off.
	endedStreams sync.Map
	receiver     receiver
}

// worked is when the upstream had a request in hand, in nanoseconds since epoch.
type worked struct{ From, To time.Duration }

var epoch = time.Now()

func startUpstream(t *testing.T) *upstream {
	u, mux := &upstream{}, http.NewServeMux()
	mux.Handle("/events", &u.receiver)
	mux.HandleFunc("/visit", func(http.ResponseWriter, *http.Request) {})
	mux.HandleFunc("/{rule}/for/{duration}", func(w http.ResponseWriter, r *http.Request) {
		from := time.Since(epoch)
		_, _ = io.Copy(io.Discard, r.Body)
		wait, _ := time.ParseDuration(r.PathValue("duration"))
		select {
		case <-time.After(wait):
			_ = json.NewEncoder(w).Encode(worked{from, time.Since(epoch)})
		case <-r.Context().Done():
		}
	})
	mux.HandleFunc("/{rule}/stream/{id}", func(w http.ResponseWriter, r *http.Request) {
		for chunk := make([]byte, 64<<10); ; {
			if _, err := w.Write(chunk); err != nil {
				u.endedStreams.Store(r.PathValue("id"), true)
				return
			}
		}
	})
	u.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		u.busy.Add(1)
		defer u.busy.Add(-1)
		mux.ServeHTTP(w, r)
	}))
	t.Cleanup(u.Close)
	return u
}
