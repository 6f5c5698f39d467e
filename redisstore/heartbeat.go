package redisstore

import (
	"context"
	_ "embed"
	"regexp"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/headgate/headgate/internal/remote"
)

//go:embed lua/heartbeat.lua
var heartbeatSource string

var heartbeat = redis.NewScript(heartbeatSource)

// Heartbeat also finds out what is behind the address.
func (d *driver) Heartbeat(ctx context.Context, node string, life time.Duration) (int, remote.Server, error) {
	defer d.endFirst()
	l := d.link.Load()
	if d.err != nil {
		return 0, l.whole, d.err
	}
	size, err := d.beat(ctx, l, node, life)
	if l.redirected.Swap(false) {
		if d.joinCluster(ctx, l); err != nil {
			l = d.link.Load()
			size, err = d.beat(ctx, l, node, life)
		}
	}
	switch {
	case err == nil:
		return size, nil, nil
	case l.slots.known.Load(), l.failsSomeKeys(err):
		l.doubtSlots()
		return 0, nil, err
	}
	return 0, l.whole, err
}

func (d *driver) beat(ctx context.Context, l *link, node string, life time.Duration) (int, error) {
	size, err := heartbeat.Run(ctx, l.client, []string{d.names.fleet()}, node, int(life/time.Second)).Int()
	if err != nil {
		l.surveyAt = time.Time{} // what comes back may be something else
		return 0, d.explain(l, err)
	}
	l.answered.Store(true)
	if l.cluster != nil {
		l.slots.known.Store(true) // the client has read them, to route the heartbeat
	}
	d.surveyIfDue(ctx, l, node)
	if !l.checkedEviction.Swap(true) {
		d.warnOfEviction(ctx, l)
	}
	return size, nil
}

func (d *driver) Leave(ctx context.Context, node string) {
	if d.err == nil {
		d.link.Load().client.ZRem(ctx, d.names.fleet(), node)
	}
}

var (
	evictionPolicy = regexp.MustCompile(`(?m)^maxmemory_policy:(\S+)`)
	noMemoryCap    = regexp.MustCompile(`(?m)^maxmemory:0\s`)
)

// warnOfEviction is silent where the setting cannot be read. Behind a proxy it sees one server.
func (d *driver) warnOfEviction(ctx context.Context, l *link) {
	check := func(info string) {
		if policy := evictionPolicy.FindStringSubmatch(info); policy != nil && policy[1] != "noeviction" && !noMemoryCap.MatchString(info) {
			d.logger.Warn("Redis evicts keys when it is full, which resets limits: set maxmemory-policy to noeviction", "maxmemory_policy", policy[1])
		}
	}
	if l.cluster != nil {
		_ = l.cluster.ForEachMaster(ctx, func(ctx context.Context, primary *redis.Client) error {
			check(primary.Info(ctx, "memory").Val())
			return nil
		})
		return
	}
	// A proxy passes on a script, but not INFO. Some services allow only the latter.
	info, err := l.client.Eval(ctx, "return redis.call('INFO', 'memory')", []string{d.names.fleet()}).Text()
	if isReply(err) && l.layout() == oneServer {
		info = l.client.Info(ctx, "memory").Val()
	}
	check(info)
}
