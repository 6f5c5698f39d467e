package pgstore

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/headgate/headgate/internal/remote"
	"github.com/headgate/headgate/internal/store"
)

// moveRetry is the pause between tries of a new URL.
const moveRetry = time.Second

// driver is both the [remote.Driver] of a database and its one [remote.Server].
type driver struct {
	db     atomic.Pointer[database]
	schema string
	sql    *statements
	logger *slog.Logger
	err    error // of the options; every call fails with it

	warnedOfDurability atomic.Bool

	ctx        context.Context // ends at close
	stop       context.CancelFunc
	background sync.WaitGroup

	mu         sync.Mutex // orders starting background work with close, and moves with each other
	cancelMove context.CancelFunc
}

func newDriver(db *database, schema string, logger *slog.Logger) *driver {
	d := &driver{schema: cmp.Or(schema, defaultSchema), logger: logger, err: checkSchemaName(schema), cancelMove: func() {}}
	if db.pool == nil {
		d.err = errors.New("pgstore: the pool is nil")
	}
	d.sql = newStatements(d.schema)
	d.db.Store(db)
	d.ctx, d.stop = context.WithCancel(context.Background())
	d.background.Go(d.sweepUntilClosed)
	return d
}

func (d *driver) close() {
	d.mu.Lock()
	d.stop()
	d.mu.Unlock()
	d.background.Wait()
	db := d.db.Load()
	db.close()
	db.sockets.Close()
}

func (d *driver) SpansKeys() bool                   { return true }
func (d *driver) Route(remote.Digest) remote.Server { return d }
func (d *driver) Records() store.Records            { return records{d} }
func (d *driver) Name() string                      { return "PostgreSQL" }
func (d *driver) HeedsDeadlines() bool              { return true }

// begin returns a transaction on the tables, which it makes if need be.
func (d *driver) begin(ctx context.Context, terms terms) (*transaction, error) {
	if d.err != nil {
		return nil, d.err
	}
	if d.ctx.Err() != nil {
		return nil, remote.ErrClosed
	}
	db := d.db.Load()
	if err := d.awaitTables(ctx, db); err != nil {
		return nil, err
	}
	return db.begin(ctx, terms), nil
}

// once runs queries as a transaction of one round trip, which a node that freezes
// cannot leave open.
func (d *driver) once(ctx context.Context, queries ...query) error {
	tx, err := d.begin(ctx, terms{expendable: true})
	if err != nil {
		return err
	}
	defer tx.end()
	return tx.commit(queries...)
}

func (d *driver) Heartbeat(ctx context.Context, node string, life time.Duration) (size int, failed remote.Server, err error) {
	version := int64(0)
	err = d.once(ctx,
		d.sql.beat.with(node, life.Microseconds()),
		d.sql.countNodes.with().each(func(r row) { size = int(r.int(0)) }),
		d.sql.version.with().each(func(r row) { version = r.int(0) }))
	if err == nil {
		if err = d.checkVersion(version); err != nil {
			d.db.Load().ready.Store(false) // so that decisions stop too
		}
	}
	return size, d, err
}

func (d *driver) Leave(ctx context.Context, node string) {
	if d.db.Load().ready.Load() {
		_ = d.once(ctx, d.sql.leave.with(node)) // or it expires
	}
}

// moveTo changes to another pool once it works, unless a later move comes first.
func (d *driver) moveTo(next *database) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.ctx.Err() != nil {
		next.close()
		return remote.ErrClosed
	}
	d.cancelMove()
	ctx, cancel := context.WithCancel(d.ctx)
	d.cancelMove = cancel
	d.background.Go(func() {
		d.awaitWorking(ctx, next)
		d.mu.Lock()
		unused := next
		if ctx.Err() == nil {
			unused = d.db.Swap(next)
			d.logger.Info("moved to the new PostgreSQL URL")
		}
		d.mu.Unlock()
		pause(d.ctx, moveRetry) // for a call that has just picked the old pool
		unused.close()
	})
	return nil
}

func (d *driver) awaitWorking(ctx context.Context, db *database) {
	for warned := false; ctx.Err() == nil; warned = true {
		err := d.awaitTables(ctx, db)
		if err == nil {
			return
		}
		if !warned && ctx.Err() == nil {
			d.logger.Warn("the new PostgreSQL URL does not work yet: the present one stays in use until it does", "error", err)
		}
		pause(ctx, moveRetry)
	}
}

func pause(ctx context.Context, length time.Duration) {
	select {
	case <-time.After(length):
	case <-ctx.Done():
	}
}
