package redisstore

import (
	"context"
	_ "embed"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/headgate/headgate/internal/remote"
)

//go:embed lua/heartbeat.lua
var heartbeatSource string

var heartbeat = redis.NewScript(heartbeatSource)

func (d *driver) Heartbeat(ctx context.Context, node string, life time.Duration) (int, remote.Server, error) {
	if d.err != nil {
		return 0, d.routing.whole, d.err
	}
	size, err := heartbeat.Run(ctx, d.client, []string{d.names.fleet()}, node, int(life/time.Second)).Int()
	switch {
	case err == nil:
		if !d.checkedEviction.Swap(true) {
			d.warnOfEviction(ctx)
		}
		return size, nil, nil
	case d.routing.slotsKnown.Load():
		d.routing.doubtSlots()
		return 0, nil, err
	}
	return 0, d.routing.whole, err
}

func (d *driver) Leave(ctx context.Context, node string) {
	if d.err == nil {
		d.client.ZRem(ctx, d.names.fleet(), node)
	}
}

// warnOfEviction is silent where the setting cannot be read.
func (d *driver) warnOfEviction(ctx context.Context) {
	check := func(ctx context.Context, server redis.UniversalClient) {
		info := redis.NewInfoCmd(ctx, "info", "memory")
		if server.Process(ctx, info) != nil {
			return
		}
		if policy := info.Item("Memory", "maxmemory_policy"); policy != "" && policy != "noeviction" && info.Item("Memory", "maxmemory") != "0" {
			d.logger.Warn("Redis evicts keys when it is full, which resets limits: set maxmemory-policy to noeviction", "maxmemory_policy", policy)
		}
	}
	if d.routing.cluster == nil {
		check(ctx, d.client)
		return
	}
	_ = d.routing.cluster.ForEachMaster(ctx, func(ctx context.Context, primary *redis.Client) error {
		check(ctx, primary)
		return nil
	})
}
