package logqueue

import (
	"context"
	"log/slog"
)

type queuedHandler struct {
	queue *Queue
	next  slog.Handler
}

func (h queuedHandler) Enabled(ctx context.Context, level slog.Level) bool {
	return h.next.Enabled(ctx, level)
}

// Handle keeps the context's values, such as a trace id, past the request's end.
func (h queuedHandler) Handle(ctx context.Context, record slog.Record) error {
	important := h.queue.Important != nil && h.queue.Important(record)
	h.queue.add(line{ctx: context.WithoutCancel(ctx), handler: h.next, record: record.Clone()}, important)
	return nil
}

func (h queuedHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return queuedHandler{h.queue, h.next.WithAttrs(attrs)}
}

func (h queuedHandler) WithGroup(name string) slog.Handler {
	return queuedHandler{h.queue, h.next.WithGroup(name)}
}

var defaultQueue Queue

// Default returns [slog.Default], as it is now, behind a queue that the whole
// process shares.
func Default() *slog.Logger { return defaultQueue.Logger(slog.Default().Handler()) }
