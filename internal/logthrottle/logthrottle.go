// Package logthrottle limits how often a kind of event is logged.
package logthrottle

import (
	"context"
	"log/slog"
	"sync"
	"time"
)

// New returns a logger that writes at most one line a second, for events
// that clients can cause at will. The next line says how many were left out.
func New(log *slog.Logger) *slog.Logger {
	return slog.New(&throttledHandler{Handler: log.Handler()})
}

type throttledHandler struct {
	slog.Handler

	mu      sync.Mutex
	next    time.Time
	omitted int
}

func (h *throttledHandler) Handle(ctx context.Context, record slog.Record) error {
	h.mu.Lock()
	if record.Time.Before(h.next) {
		h.omitted++
		h.mu.Unlock()
		return nil
	}
	if h.omitted > 0 {
		record.AddAttrs(slog.Int("omitted", h.omitted))
	}
	h.next, h.omitted = record.Time.Add(time.Second), 0
	h.mu.Unlock()
	return h.Handler.Handle(ctx, record)
}
