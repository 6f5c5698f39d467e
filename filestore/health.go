package filestore

import (
	"log/slog"
	"sync"
	"time"
)

// remindEvery is how often a failure that lasts is logged again.
const remindEvery = 5 * time.Minute

// health knows how far behind the disk is, and logs when saving starts or stops failing.
type health struct {
	log *slog.Logger

	mu      sync.Mutex
	err     error
	logged  time.Time
	savedAt time.Time // everything from before it is on the disk
	bytes   int64
}

func newHealth(log *slog.Logger) *health { return &health{log: log, savedAt: time.Now()} }

func (h *health) saved(upTo time.Time, bytes int64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.err != nil {
		h.log.Info("the state is being saved again, and nothing was lost", "after", time.Since(h.savedAt).Round(time.Second))
	}
	h.err, h.savedAt, h.bytes = nil, upTo, bytes
}

func (h *health) failed(err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.err == nil || time.Since(h.logged) >= remindEvery {
		h.logged = time.Now()
		h.log.Error("cannot save the state: limiting goes on in memory, and a restart would lose what is unsaved",
			"error", err, "unsaved", time.Since(h.savedAt).Round(time.Second))
	}
	h.err = err
}

func (h *health) stats() Stats {
	h.mu.Lock()
	defer h.mu.Unlock()
	return Stats{Err: h.err, Unsaved: time.Since(h.savedAt), Bytes: h.bytes}
}
