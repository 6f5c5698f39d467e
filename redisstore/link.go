package redisstore

import (
	"cmp"
	"context"
	"errors"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/headgate/headgate/internal/remote"
)

const (
	trialTimeout = 2 * time.Second
	trialEvery   = 500 * time.Millisecond
	// retireAfter lets the calls on a replaced client finish.
	retireAfter = 10 * time.Second
)

// A link is a client, and what is known of the deployment behind it. The driver
// takes another when the URL changes, or when a plain address leads to a Cluster.
type link struct {
	client  redis.UniversalClient
	cluster *redis.ClusterClient // the client, if it is one
	plain   *redis.Options       // the client's, if it has one address that could be anything
	name    string
	// endpoint is equal for URLs that differ only in credentials and parameters.
	endpoint string
	owned    bool // Headgate made the client
	proxy    bool // the URL says so
	secure   bool // its connections use TLS

	whole *server // goes through the client itself: always, or when a key's primary is not known
	slots slots
	findings

	answered, checkedEviction atomic.Bool
	tlsUnanswered             *atomic.Bool // set by the dialer
}

func newLink(client redis.UniversalClient) *link {
	if value := reflect.ValueOf(client); value.Kind() == reflect.Pointer && value.IsNil() {
		client = nil
	}
	l := &link{client: client, name: "redis", tlsUnanswered: new(atomic.Bool)}
	l.cluster, _ = client.(*redis.ClusterClient)
	if one, ok := client.(interface{ Options() *redis.Options }); ok {
		l.plain, l.name = one.Options(), one.Options().Addr
	} else {
		l.setLayout(shardedByTag)
	}
	return l
}

// asCluster is for a plain link whose server has redirected a call.
func (l *link) asCluster() *link {
	next := newLink(clusterClientLike(l.plain))
	next.owned, next.endpoint = true, l.endpoint
	return next
}

func (l *link) close() error {
	if !l.owned {
		return nil
	}
	return l.client.Close()
}

// connect opens some connections to each server, so that no call has to wait for
// one. It fails only if no server answers.
func (l *link) connect(ctx context.Context, connections int) error {
	ctx, cancel := context.WithTimeout(ctx, trialTimeout)
	defer cancel()
	var answered atomic.Bool
	ping := func(ctx context.Context, server redis.UniversalClient) error {
		failures := make([]error, connections)
		var pings sync.WaitGroup
		for i := range failures {
			pings.Go(func() {
				// An ACL user that may not PING has still authenticated.
				if failures[i] = server.Ping(ctx).Err(); failures[i] == nil || redis.IsPermissionError(failures[i]) && mentions(failures[i], "ping") {
					answered.Store(true)
				}
			})
		}
		pings.Wait()
		return failures[0]
	}
	var err error
	if l.cluster == nil {
		err = ping(ctx, l.client)
	} else {
		err = l.cluster.ForEachMaster(ctx, func(ctx context.Context, primary *redis.Client) error { return ping(ctx, primary) })
	}
	if !answered.Load() {
		return cmp.Or(err, errNoPrimary)
	}
	l.slots.known.Store(l.cluster != nil)
	return nil
}

var errNoPrimary = errors.New("the Cluster has no primary with slots")

// use sends new calls through next, unless ctx has ended. The caller then still owns it.
func (d *driver) use(ctx context.Context, next *link) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return ctx.Err() == nil && d.swap(d.link.Load(), next)
}

// swap needs mu. It does nothing if old has been replaced, or the driver is closed.
func (d *driver) swap(old, next *link) bool {
	next.whole = d.serverNamed(next.name)
	if d.ctx.Err() != nil || !d.link.CompareAndSwap(old, next) {
		return false
	}
	if next.cluster != nil {
		d.background.Go(func() { d.followSlots(next) })
	}
	if old != nil {
		d.background.Go(func() {
			sleep(d.ctx, retireAfter)
			_ = old.close()
		})
	}
	return true
}

// joinCluster replaces a plain link with a client of the whole Cluster.
func (d *driver) joinCluster(ctx context.Context, plain *link) {
	next := plain.asCluster()
	if err := next.connect(ctx, 1); err != nil {
		d.report(remedyUnreachableCluster, err)
		_ = next.close()
		return
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if !d.swap(plain, next) {
		_ = next.close()
		return
	}
	d.logger.Info("the address is that of a Cluster, so each key's calls go to its primary", "server", plain.name)
}

// moveTo tries next until it answers and then uses it, unless a later one comes first.
func (d *driver) moveTo(next *link) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.ctx.Err() != nil {
		_ = next.close()
		return
	}
	d.cancelMove()
	ctx, cancel := context.WithCancel(d.ctx)
	d.cancelMove = cancel
	d.background.Go(func() {
		next := next.knowing(d.link.Load())
		if d.awaitAnswer(ctx, next) && d.use(ctx, next) {
			d.logger.Info("the new Redis URL is in use", "server", next.name)
		} else {
			_ = next.close()
		}
	})
}

// knowing copies what the old link learned about the deployment, if the endpoint is the same.
func (l *link) knowing(old *link) *link {
	switch {
	case l.endpoint != old.endpoint || l.plain == nil:
		return l
	case old.cluster != nil:
		defer l.close()
		return l.asCluster()
	}
	l.setLayout(old.layout())
	l.checkedEviction.Store(old.checkedEviction.Load())
	return l
}

func (d *driver) awaitAnswer(ctx context.Context, next *link) bool {
	for warned := false; ctx.Err() == nil; sleep(ctx, trialEvery) {
		inUse := int(d.link.Load().client.PoolStats().TotalConns)
		err := next.connect(ctx, min(max(inUse, 1), remote.MaxConnections))
		if err == nil {
			return true
		}
		if !warned && ctx.Err() == nil {
			warned = true
			d.logger.Warn("the new Redis URL does not work yet, so the last one stays in use", "error", withRemedy(next.remedyFor(err), err))
		}
	}
	return false
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}
