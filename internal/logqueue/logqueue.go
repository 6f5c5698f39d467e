// Package logqueue makes logging safe on a request's path. A line is queued and
// written by another goroutine, so a slow, stalled or broken destination delays
// nobody. The price is that lines are dropped once the queue is full.
package logqueue

import (
	"context"
	"io"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"
)

// capacity is how many lines may wait. As many again may wait if they are important.
const capacity = 4096

// A Queue holds the lines of one destination, and writes them in order. It runs
// a goroutine only while lines wait, and needs no closing. The zero value is ready.
type Queue struct {
	// Important picks the lines that a flood of others must not push out. It may be nil.
	Important func(slog.Record) bool

	dropped atomic.Int64

	mu      sync.Mutex
	lines   []line
	writing bool
	waiters []chan struct{} // closed when the queue is next empty

	reported int64 // how much of dropped the log has been told; the writing goroutine's own
}

// A line is a record with its handler, or plain text with its writer.
type line struct {
	ctx     context.Context
	handler slog.Handler
	record  slog.Record

	writer io.Writer
	text   string
}

// Logger returns a logger that passes its lines to handler through the queue.
// Values are formatted later, so the caller must not change one that it logged.
func (q *Queue) Logger(handler slog.Handler) *slog.Logger {
	return slog.New(queuedHandler{q, handler})
}

// Print queues text that is not a log line, such as a command's last error. It
// counts as important.
func (q *Queue) Print(w io.Writer, text string) { q.add(line{writer: w, text: text}, true) }

// Dropped counts the lines that found the queue full or could not be written.
func (q *Queue) Dropped() int64 { return q.dropped.Load() }

// Flush waits until no line is left, and reports false if timeout passed first.
func (q *Queue) Flush(timeout time.Duration) bool {
	q.mu.Lock()
	if !q.writing {
		q.mu.Unlock()
		return true
	}
	empty := make(chan struct{})
	q.waiters = append(q.waiters, empty)
	q.mu.Unlock()
	select {
	case <-empty:
		return true
	case <-time.After(timeout):
		return false
	}
}

func (q *Queue) add(l line, important bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.lines) >= 2*capacity || len(q.lines) >= capacity && !important {
		q.dropped.Add(1)
		return
	}
	q.lines = append(q.lines, l)
	if !q.writing {
		q.writing = true
		go q.writeAll()
	}
}

func (q *Queue) writeAll() {
	var lastReport time.Time
	for {
		l, waiting := q.next()
		if waiting < 0 {
			return
		}
		if !l.write() {
			q.dropped.Add(1)
			continue
		}
		// Under a lasting flood the queue never empties, so time counts too.
		if l.handler != nil && (waiting == 0 || time.Since(lastReport) >= time.Second) && q.reportDropped(l.handler) {
			lastReport = time.Now()
		}
	}
}

// next takes the oldest line, and says how many remain. With none to take it
// gives -1, and the goroutine must end.
func (q *Queue) next() (l line, waiting int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.lines) == 0 {
		for _, waiter := range q.waiters {
			close(waiter)
		}
		q.lines, q.waiters, q.writing = nil, nil, false
		return line{}, -1
	}
	l, q.lines[0] = q.lines[0], line{}
	q.lines = q.lines[1:]
	return l, len(q.lines)
}

// reportDropped logs as an error, so that no level hides it.
func (q *Queue) reportDropped(handler slog.Handler) bool {
	dropped := q.dropped.Load()
	if dropped == q.reported {
		return false
	}
	record := slog.NewRecord(time.Now(), slog.LevelError, "log lines were dropped: the log's reader stalled or went away", 0)
	record.AddAttrs(slog.Int64("dropped", dropped-q.reported))
	if (&line{ctx: context.Background(), handler: handler, record: record}).write() {
		q.reported = dropped
	}
	return true
}

// write survives a handler that panics, as nothing above this goroutine would.
func (l *line) write() (written bool) {
	defer func() { _ = recover() }()
	if l.handler == nil {
		_, err := io.WriteString(l.writer, l.text)
		return err == nil
	}
	return l.handler.Handle(l.ctx, l.record) == nil
}
