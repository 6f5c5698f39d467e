package redisstore

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

const reloadTimeout = 500 * time.Millisecond

// shards finds the server that holds a key. Each primary of a Cluster has a
// shard of its own, so one that stalls delays no other.
type shards struct {
	backend   *backend
	oneServer bool                 // one script may use any keys
	cluster   *redis.ClusterClient // nil for other clients
	// whole goes through the client itself: always, or when a key's primary is not known.
	whole      *shard
	slotsKnown atomic.Bool
	slotsStale atomic.Bool
	reloads    atomic.Int32
	byPrimary  sync.Map     // *redis.Client to *shard
	failing    atomic.Int32 // open breakers
}

func (all *shards) start(b *backend) {
	all.backend = b
	all.cluster, _ = b.client.(*redis.ClusterClient)
	name := "redis"
	if server, ok := b.client.(interface{ Options() *redis.Options }); ok {
		all.oneServer, name = true, server.Options().Addr
	}
	all.whole = all.newShard(b.client, name, digest{})
}

func (all *shards) newShard(client redis.UniversalClient, name string, sample digest) *shard {
	s := &shard{backend: all.backend, client: client, name: name}
	s.sample.Store(&sample)
	if server, ok := client.(*redis.Client); ok {
		o := server.Options()
		s.heedsDeadlines = o.ContextTimeoutEnabled && o.ReadTimeout >= 0 && o.WriteTimeout >= 0
	}
	return s
}

func (all *shards) of(key digest) *shard {
	primary := all.primaryOf(key)
	if primary == nil {
		return all.whole
	}
	known, ok := all.byPrimary.Load(primary)
	if !ok {
		known, _ = all.byPrimary.LoadOrStore(primary, all.newShard(primary, primary.Options().Addr, key))
	}
	return known.(*shard)
}

// primaryOf is nil if it is not known. It never waits: go-redis does so only
// before it has first read the slots.
func (all *shards) primaryOf(key digest) *redis.Client {
	if !all.slotsKnown.Load() {
		return nil
	}
	primary, _ := all.cluster.MasterForKey(context.Background(), string(all.backend.names.appendTag(make([]byte, 0, 64), key)))
	return primary
}

// doubtSlots has a Cluster's slots read anew soon. When a primary is gone,
// go-redis keeps asking it for up to a minute.
func (all *shards) doubtSlots() { all.slotsStale.Store(true) }

// reloadSlots reads a Cluster's slots anew. Several may run at once, as one may
// be asking the very server that stalled.
func (all *shards) reloadSlots() {
	defer all.reloads.Add(-1)
	if all.reloads.Add(1) > maxProbes {
		return
	}
	ctx, cancel := context.WithTimeout(all.backend.ctx, reloadTimeout)
	defer cancel()
	if all.cluster.ForEachMaster(ctx, func(context.Context, *redis.Client) error { return nil }) == nil {
		all.slotsKnown.Store(true)
	}
}

// tend probes failing servers, and follows a Cluster's changes.
func (b *backend) tend() {
	ticker := time.NewTicker(probeEvery)
	defer ticker.Stop()
	for {
		b.shards.tend()
		select {
		case <-ticker.C:
		case <-b.ctx.Done():
			return
		}
	}
}

func (all *shards) tend() {
	if all.cluster != nil && (all.slotsStale.Swap(false) || !all.slotsKnown.Load() || all.failing.Load() > 0) {
		go all.reloadSlots()
	}
	all.whole.expire()
	if all.whole.breaker.refusal() != nil {
		go all.whole.probe()
	}
	for primary, known := range all.byPrimary.Range {
		s := known.(*shard)
		s.expire()
		if now := all.primaryOf(*s.sample.Load()); now != nil && now != primary {
			// If the server still holds other slots, the next call makes it a new shard.
			all.byPrimary.Delete(primary)
			s.retired.Store(true)
			s.close("store recovered: another server took over")
		} else if s.breaker.refusal() != nil {
			go s.probe()
		}
	}
}
