// Package pgstore shares a limiter's counters between nodes, through PostgreSQL.
//
// A charge is committed before it is admitted. Decisions use the database's
// clock, and equal the memory store's. Calls that arrive while others are on their
// way share a transaction, with no added wait; a refusal is remembered for up to
// 250 ms, so a flood on one key hardly reaches the database. Keys are hashed
// before they leave the process, but for the names under which a policy's metered
// rules keep totals.
package pgstore

import (
	"cmp"
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/headgate/headgate/internal/logqueue"
	"github.com/headgate/headgate/internal/remote"
	"github.com/headgate/headgate/internal/store"
)

// logFlushTimeout is how long Close waits for a slow Logger.
const logFlushTimeout = 250 * time.Millisecond

// Options sets up a [Store]. Every node of a fleet needs the same Schema and Secret.
type Options struct {
	// Schema holds the tables; the default is "headgate". Fleets with different
	// schemas share nothing. The schema and its tables are made on first use; for
	// a role that may not make them, see [SchemaSQL].
	Schema string

	// Secret keys the hash that stands for each key, so that whoever reads the
	// database cannot test guesses, such as addresses. Changing it starts fresh counters.
	Secret string

	// Logger gets a line when the database starts or stops failing; the default is
	// [slog.Default].
	Logger *slog.Logger
}

// Store is a [headgate.Store] on PostgreSQL. Each Store counts as one node of the fleet.
type Store struct {
	remote *remote.Store
	driver *driver
	log    *logqueue.Queue
	closed atomic.Bool
}

// Open makes a Store with a pool of its own. It does not need the database to be up.
//
//	postgres://user:password@host:5432/database?sslmode=verify-full
//	postgres://user:password@primary:5432,standby:5432/database
//
// It takes whatever [pgxpool.ParseConfig] takes. Of several hosts it uses the one
// that accepts writes.
func Open(url string, options Options) (*Store, error) {
	if err := checkSchemaName(options.Schema); err != nil {
		return nil, err
	}
	sockets := remote.NewSockets(true)
	db, err := openDatabase(url, sockets)
	if err != nil {
		sockets.Close()
		return nil, err
	}
	return newStore(db, options, sockets), nil
}

// New makes a Store on the caller's pool, which it never closes and whose sessions'
// settings it leaves as they are. A decision that waits for one of the pool's
// connections spends its timeout there, so keep about four spare. With an invalid
// Schema or a nil pool, every call fails.
func New(pool *pgxpool.Pool, options Options) *Store {
	sockets := remote.NewSockets(false)
	return newStore(&database{pool: pool, sockets: sockets}, options, sockets)
}

func newStore(db *database, options Options, sockets *remote.Sockets) *Store {
	log := new(logqueue.Queue)
	logger := log.Logger(cmp.Or(options.Logger, slog.Default()).Handler())
	d := newDriver(db, options.Schema, logger)
	return &Store{driver: d, log: log, remote: remote.New(d, remote.Options{Name: d.Name(), Secret: options.Secret, Logger: logger, Evidence: sockets})}
}

// SetURL moves a Store that [Open] made to another URL, such as one with a new
// password. It returns at once, with an error only if the URL is malformed. Calls
// use the present URL until the database answers at the new one, so none fails for
// the change. The log says when that happens, or why it does not.
func (s *Store) SetURL(url string) error {
	if s == nil || s.driver == nil || !s.driver.db.Load().owned {
		return errors.New("pgstore: SetURL needs a Store that Open made")
	}
	next, err := openDatabase(url, s.driver.db.Load().sockets)
	if err != nil {
		return err
	}
	return s.driver.moveTo(next)
}

// Shared is called by package headgate. Programs have no use for it.
func (s *Store) Shared(store.Seal) store.Shared {
	if s == nil || s.remote == nil {
		return nil
	}
	return s.remote
}

// Close leaves the fleet, and closes the pool if [Open] made it. Later calls are
// answered by the failure mode.
func (s *Store) Close() error {
	if s == nil || s.remote == nil || s.closed.Swap(true) {
		return nil
	}
	s.remote.Close()
	s.driver.close()
	s.log.Flush(logFlushTimeout)
	return nil
}
