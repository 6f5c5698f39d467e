package redisstore

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/headgate/headgate/internal/remote"
)

const (
	reloadEvery   = 250 * time.Millisecond
	reloadTimeout = 500 * time.Millisecond
	maxReloads    = 8
)

// slots is what a link knows of a Cluster's primaries.
type slots struct {
	known, stale atomic.Bool
	reloads      atomic.Int32
	servers      sync.Map // *redis.Client to *server
	clients      sync.Map // and back
}

// server is the [remote.Server] of one address.
type server struct {
	driver *driver
	name   string
	fullAt atomic.Pointer[time.Time]
	ran    sync.Map // the programs that it has run, and so is likely to have
}

func (d *driver) serverNamed(name string) *server {
	known, _ := d.servers.LoadOrStore(name, &server{driver: d, name: name})
	return known.(*server)
}

func (s *server) Name() string { return s.name }

func (s *server) HeedsDeadlines() bool {
	client, ok := s.driver.link.Load().clientOf(s).(*redis.Client)
	if !ok {
		return false
	}
	o := client.Options()
	return o.ContextTimeoutEnabled && o.ReadTimeout >= 0 && o.WriteTimeout >= 0
}

func (l *link) clientOf(s *server) redis.UniversalClient {
	if l.cluster != nil {
		if primary, ok := l.slots.clients.Load(s); ok {
			return primary.(*redis.Client)
		}
	}
	return l.client
}

func (d *driver) SpansKeys() bool { return d.link.Load().layout() == oneServer }

// Route never waits: go-redis does so only before it has first read the slots.
func (d *driver) Route(key remote.Digest) remote.Server {
	l := d.link.Load()
	if !l.slots.known.Load() {
		return l.whole
	}
	primary, _ := l.cluster.MasterForKey(context.Background(), string(d.names.appendTag(make([]byte, 0, 64), key)))
	if primary == nil {
		return l.whole
	}
	if known, ok := l.slots.servers.Load(primary); ok {
		return known.(*server)
	}
	s := d.serverNamed(primary.Options().Addr)
	l.slots.clients.Store(s, primary)
	l.slots.servers.Store(primary, s)
	return s
}

// doubtSlots marks a Cluster's slot map as stale, so that it is soon reloaded. Left to itself,
// go-redis keeps calling a dead primary for up to a minute.
func (l *link) doubtSlots() { l.slots.stale.Store(true) }

func (d *driver) followSlots(l *link) {
	for doubtTicks := 0; d.ctx.Err() == nil && d.link.Load() == l; sleep(d.ctx, reloadEvery) {
		// A probe of a stalled primary takes a second to fail, so doubt lasts as long.
		if l.slots.stale.Swap(false) || !l.slots.known.Load() {
			doubtTicks = int(time.Second / reloadEvery)
		}
		if doubtTicks > 0 {
			doubtTicks--
			go l.reloadSlots(d.ctx)
		}
	}
}

// reloadSlots reads a Cluster's slots anew. Several may run at once, as one may
// be asking the very server that stalled.
func (l *link) reloadSlots(ctx context.Context) {
	defer l.slots.reloads.Add(-1)
	if l.slots.reloads.Add(1) > maxReloads {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, reloadTimeout)
	defer cancel()
	var primaries sync.Map
	err := l.cluster.ForEachMaster(ctx, func(_ context.Context, primary *redis.Client) error {
		primaries.Store(primary, true)
		return nil
	})
	if err != nil {
		return
	}
	l.slots.known.Store(true)
	for primary, s := range l.slots.servers.Range {
		if _, still := primaries.Load(primary); !still {
			l.slots.servers.Delete(primary)
			l.slots.clients.CompareAndDelete(s, primary)
		}
	}
}
