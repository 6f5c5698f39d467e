package redisstore

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/headgate/headgate/internal/store"
)

// driver is the [remote.Driver] of a Redis client.
type driver struct {
	link    atomic.Pointer[link]
	names   names
	logger  *slog.Logger
	err     error // of the options; every call fails with it
	records records

	// servers outlive links, so that a new password keeps each server's queue and breaker.
	servers     sync.Map // name to *server
	reportedAt  sync.Map // remedy to time.Time
	firstSurvey chan struct{}
	endFirst    func() // closes firstSurvey

	mu         sync.Mutex // orders changes of link with close
	cancelMove context.CancelFunc

	ctx        context.Context // ends at close
	stop       context.CancelFunc
	background sync.WaitGroup
}

func newDriver(first *link, prefix string, logger *slog.Logger) *driver {
	d := &driver{names: newNames(prefix), logger: logger, err: checkPrefix(prefix), firstSurvey: make(chan struct{})}
	d.endFirst, d.cancelMove = sync.OnceFunc(func() { close(d.firstSurvey) }), func() {}
	d.ctx, d.stop = context.WithCancel(context.Background())
	d.records.driver = d
	if first.client == nil {
		d.err = errors.New("redisstore: the client is nil")
	}
	d.use(d.ctx, first)
	return d
}

func (d *driver) close() error {
	d.mu.Lock()
	d.stop()
	d.mu.Unlock()
	d.background.Wait()
	return d.link.Load().close()
}

func (d *driver) Records() store.Records { return &d.records }
