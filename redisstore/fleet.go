package redisstore

import (
	"context"
	"crypto/rand"
	_ "embed"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	beatEvery    = time.Second
	beatLifetime = 5 // seconds for which a silent node still counts
	// beatsKept steadies the fleet's size while nodes return to a server that was down or emptied.
	beatsKept    = 3
	leaveTimeout = 250 * time.Millisecond
)

//go:embed lua/heartbeat.lua
var heartbeatSource string

var heartbeat = redis.NewScript(heartbeatSource)

// beat keeps this node in the fleet until Close, and learns the fleet's size.
func (b *backend) beat() {
	node, gone := rand.Text(), make(chan struct{})
	go func() {
		defer close(gone)
		b.beatAs(node)
	}()
	// A client without deadlines may hang; Close does not wait for it.
	<-b.ctx.Done()
	select {
	case <-gone:
	case <-time.After(leaveTimeout):
	}
}

func (b *backend) beatAs(node string) {
	ticker := time.NewTicker(beatEvery)
	defer ticker.Stop()
	var sizes []int64
	for b.ctx.Err() == nil {
		ctx, cancel := context.WithTimeout(b.ctx, beatEvery)
		size, err := heartbeat.Run(ctx, b.client, []string{b.names.fleet()}, node, beatLifetime).Int64()
		switch {
		case err == nil:
			if sizes == nil {
				b.warnOfEviction(ctx)
			}
			sizes = append(sizes[max(len(sizes)-beatsKept+1, 0):], size)
			b.nodes.Store(max(slices.Max(sizes), 1))
		case b.shards.slotsKnown.Load():
			b.shards.doubtSlots()
		default:
			b.shards.whole.failed(err) // so that an idle node also shows an outage
		}
		cancel()
		select {
		case <-ticker.C:
		case <-b.ctx.Done():
		}
	}
	ctx, cancel := context.WithTimeout(context.Background(), leaveTimeout)
	defer cancel()
	b.client.ZRem(ctx, b.names.fleet(), node) // or it expires
}

// warnOfEviction is silent where the setting cannot be read.
func (b *backend) warnOfEviction(ctx context.Context) {
	check := func(ctx context.Context, server redis.UniversalClient) {
		info := redis.NewInfoCmd(ctx, "info", "memory")
		if server.Process(ctx, info) != nil {
			return
		}
		if policy := info.Item("Memory", "maxmemory_policy"); policy != "" && policy != "noeviction" && info.Item("Memory", "maxmemory") != "0" {
			b.logger.Warn("Redis evicts keys when it is full, which resets limits: set maxmemory-policy to noeviction", "maxmemory_policy", policy)
		}
	}
	if b.shards.cluster == nil {
		check(ctx, b.client)
		return
	}
	_ = b.shards.cluster.ForEachMaster(ctx, func(ctx context.Context, primary *redis.Client) error {
		check(ctx, primary)
		return nil
	})
}
