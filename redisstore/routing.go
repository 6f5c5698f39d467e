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

// routing finds the server that holds a key.
type routing struct {
	oneServer bool                 // one script may use any keys
	cluster   *redis.ClusterClient // nil for other clients
	// whole goes through the client itself: always, or when a key's primary is not known.
	whole      *server
	slotsKnown atomic.Bool
	slotsStale atomic.Bool
	reloads    atomic.Int32
	byPrimary  sync.Map // *redis.Client to *server
}

// server is the [remote.Server] of one primary.
type server struct {
	driver *driver
	client redis.UniversalClient
	name   string
}

func (s *server) Name() string { return s.name }

func (s *server) HeedsDeadlines() bool {
	client, ok := s.client.(*redis.Client)
	if !ok {
		return false
	}
	o := client.Options()
	return o.ContextTimeoutEnabled && o.ReadTimeout >= 0 && o.WriteTimeout >= 0
}

func (d *driver) startRouting() {
	r := &d.routing
	r.whole = &server{driver: d, client: d.client, name: "redis"}
	if one, ok := d.client.(interface{ Options() *redis.Options }); ok {
		r.oneServer, r.whole.name = true, one.Options().Addr
	}
	if r.cluster, _ = d.client.(*redis.ClusterClient); r.cluster != nil {
		d.background.Go(d.followSlots)
	}
}

func (d *driver) SpansKeys() bool { return d.routing.oneServer }

// Route never waits: go-redis does so only before it has first read the slots.
func (d *driver) Route(key remote.Digest) remote.Server {
	r := &d.routing
	if !r.slotsKnown.Load() {
		return r.whole
	}
	primary, _ := r.cluster.MasterForKey(context.Background(), string(d.names.appendTag(make([]byte, 0, 64), key)))
	if primary == nil {
		return r.whole
	}
	known, ok := r.byPrimary.Load(primary)
	if !ok {
		known, _ = r.byPrimary.LoadOrStore(primary, &server{driver: d, client: primary, name: primary.Options().Addr})
	}
	return known.(*server)
}

// doubtSlots has a Cluster's slots read anew soon. When a primary is gone,
// go-redis keeps asking it for up to a minute.
func (r *routing) doubtSlots() { r.slotsStale.Store(true) }

func (d *driver) followSlots() {
	ticker := time.NewTicker(reloadEvery)
	defer ticker.Stop()
	for r, doubtTicks := &d.routing, 0; ; {
		// A probe of a stalled primary takes a second to fail, so doubt lasts as long.
		if r.slotsStale.Swap(false) || !r.slotsKnown.Load() {
			doubtTicks = int(time.Second / reloadEvery)
		}
		if doubtTicks > 0 {
			doubtTicks--
			go r.reloadSlots(d.ctx)
		}
		select {
		case <-ticker.C:
		case <-d.ctx.Done():
			return
		}
	}
}

// reloadSlots reads a Cluster's slots anew. Several may run at once, as one may
// be asking the very server that stalled.
func (r *routing) reloadSlots(ctx context.Context) {
	defer r.reloads.Add(-1)
	if r.reloads.Add(1) > maxReloads {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, reloadTimeout)
	defer cancel()
	var primaries sync.Map
	err := r.cluster.ForEachMaster(ctx, func(_ context.Context, primary *redis.Client) error {
		primaries.Store(primary, true)
		return nil
	})
	if err != nil {
		return
	}
	r.slotsKnown.Store(true)
	for primary := range r.byPrimary.Range {
		if _, still := primaries.Load(primary); !still {
			r.byPrimary.Delete(primary)
		}
	}
}
