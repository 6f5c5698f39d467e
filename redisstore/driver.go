package redisstore

import (
	"context"
	"errors"
	"log/slog"
	"reflect"
	"sync"
	"sync/atomic"

	"github.com/redis/go-redis/v9"

	"github.com/headgate/headgate/internal/store"
)

// driver is the [remote.Driver] of a Redis client.
type driver struct {
	client  redis.UniversalClient
	names   names
	logger  *slog.Logger
	err     error // of the options; every call fails with it
	routing routing
	records records

	checkedEviction atomic.Bool

	ctx        context.Context // ends at close
	stop       context.CancelFunc
	background sync.WaitGroup
}

func newDriver(client redis.UniversalClient, prefix string, logger *slog.Logger) *driver {
	d := &driver{client: client, names: newNames(prefix), logger: logger, err: checkPrefix(prefix)}
	d.ctx, d.stop = context.WithCancel(context.Background())
	d.records.driver = d
	if value := reflect.ValueOf(client); client == nil || (value.Kind() == reflect.Pointer && value.IsNil()) {
		d.client, d.err = nil, errors.New("redisstore: the client is nil")
	}
	d.startRouting()
	return d
}

func (d *driver) close() {
	d.stop()
	d.background.Wait()
}

func (d *driver) Records() store.Records { return &d.records }
