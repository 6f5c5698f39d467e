package http1

import (
	"errors"
	"net"
	"os"
	"sync"
	"time"
)

// watchAfter is the longest that a hang-up goes unnoticed.
const watchAfter = 20 * time.Millisecond

// A hangUpWatch notices that a client has gone while its request is served. That
// takes a goroutine that reads. Most requests are over too soon to need one, so it is
// started by a timer, which a busy connection sets only once for many requests.
type hangUpWatch struct {
	conn   net.Conn
	notify func()

	mu             sync.Mutex
	timer          *time.Timer
	armed, serving bool
	// reading is nil unless the goroutine reads. It then gets what was read: the start of the next request, if anything.
	reading chan []byte
}

func (h *hangUpWatch) start() {
	h.mu.Lock()
	defer h.mu.Unlock()
	switch h.serving = true; {
	case h.armed:
	case h.timer == nil:
		h.timer = time.AfterFunc(watchAfter, h.watch)
	default:
		h.timer.Reset(watchAfter)
	}
	h.armed = true
}

func (h *hangUpWatch) watch() {
	h.mu.Lock()
	if h.armed = false; !h.serving {
		h.mu.Unlock()
		return
	}
	read := make(chan []byte, 1)
	h.reading = read
	_ = h.conn.SetReadDeadline(time.Time{}) // if it fails, so does the read
	h.mu.Unlock()

	next := make([]byte, 1)
	n, err := h.conn.Read(next)
	if err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
		h.notify()
	}
	read <- next[:n]
}

// stop ends the watch, and returns what it read from the connection.
func (h *hangUpWatch) stop() []byte {
	h.mu.Lock()
	read := h.reading
	h.serving, h.reading = false, nil
	h.mu.Unlock()
	if read == nil {
		return nil
	}
	_ = h.conn.SetReadDeadline(time.Unix(1, 0)) // it fails only if the read has too
	return <-read
}
