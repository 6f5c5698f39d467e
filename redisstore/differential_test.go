package redisstore

import (
	"context"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/headgate/headgate/internal/redistest"
	"github.com/headgate/headgate/internal/storetest"
)

// plainCounter is a hook that counts the runs of decide_plain.lua.
type plainCounter struct{ atomic.Int64 }

func (*plainCounter) DialHook(next redis.DialHook) redis.DialHook { return next }

func (*plainCounter) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

func (c *plainCounter) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if slices.Contains(cmd.Args(), decidePlain.byHash[1]) {
			c.Add(1)
		}
		return next(ctx, cmd)
	}
}

func TestRedisAgreesWithMemory(t *testing.T) {
	t.Parallel()
	subject, err := Open(redistest.Start(t).URL(), Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer subject.Close()
	var plain plainCounter
	subject.driver.link.Load().client.AddHook(&plain)
	storetest.RunDifferential(t, subject, 180)
	if plain.Load() < 300 {
		t.Errorf("only %d scripts were plain", plain.Load())
	}
}
