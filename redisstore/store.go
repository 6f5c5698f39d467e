// Package redisstore shares a limiter's counters between nodes, through Redis
// or Valkey: one server, Sentinel or Cluster.
//
// Every decision is made by one atomic script on the server's clock, and equals
// the memory store's. Calls that arrive while others are on their way travel
// together, with no added wait; a refusal is remembered for up to 250 ms, so a
// flood on one key hardly reaches the server. Keys are hashed before they leave
// the process.
package redisstore

import (
	"cmp"
	"crypto/tls"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/headgate/headgate/internal/logqueue"
	"github.com/headgate/headgate/internal/remote"
	"github.com/headgate/headgate/internal/store"
)

// logFlushTimeout is how long Close waits for a slow Logger.
const logFlushTimeout = 250 * time.Millisecond

// Options sets up a [Store]. Every node of a fleet needs the same Prefix and Secret.
type Options struct {
	// Prefix starts every Redis key; the default is "headgate". Fleets with
	// different prefixes share nothing. It may not hold { or }.
	Prefix string

	// Secret keys the hash that stands for each key, so that whoever reads Redis
	// cannot test guesses, such as addresses. Changing it starts fresh counters.
	Secret string

	// Logger gets a line when a server starts or stops failing; the default is
	// [slog.Default].
	Logger *slog.Logger

	// TLS replaces the TLS settings of the URL given to [Open].
	TLS *tls.Config
}

// Store is a [headgate.Store] on Redis. Each Store counts as one node of the fleet.
type Store struct {
	remote     *remote.Store
	driver     *driver
	sockets    *remote.Sockets
	log        *logqueue.Queue
	ownsClient bool
	closed     atomic.Bool
}

// Open makes a Store with a client of its own. It does not need Redis to be up.
//
//	redis://user:password@host:6379/0
//	redis+sentinel://user:password@host1:26379,host2:26379/primary-name/0
//	redis+cluster://user:password@host1:6379,host2:6379
//	unix:///run/redis.sock
//
// For TLS, write rediss in place of redis; the parameters ca_file, cert_file
// and key_file name PEM files. Sentinels' own credentials go in
// sentinel_username and sentinel_password. Other parameters are go-redis's.
func Open(url string, options Options) (*Store, error) {
	if err := checkPrefix(options.Prefix); err != nil {
		return nil, err
	}
	sockets := remote.NewSockets(true)
	client, err := newClient(url, options.TLS, sockets)
	if err != nil {
		sockets.Close()
		return nil, err
	}
	s := newStore(client, options, sockets)
	s.ownsClient = true
	return s, nil
}

// New makes a Store on the caller's client, which it never closes. Whatever the
// client's settings, calls return in time and no charge is sent twice. With an
// invalid Prefix or a nil client, every call fails.
func New(client redis.UniversalClient, options Options) *Store {
	return newStore(client, options, remote.NewSockets(false))
}

func newStore(client redis.UniversalClient, options Options, sockets *remote.Sockets) *Store {
	log := new(logqueue.Queue)
	logger := log.Logger(cmp.Or(options.Logger, slog.Default()).Handler())
	d := newDriver(client, options.Prefix, logger)
	return &Store{driver: d, log: log, sockets: sockets, remote: remote.New(d, remote.Options{Secret: options.Secret, Logger: logger, Evidence: sockets})}
}

// Shared is for package headgate alone.
func (s *Store) Shared(store.Seal) store.Shared {
	if s == nil || s.remote == nil {
		return nil
	}
	return s.remote
}

// Close leaves the fleet, and closes the client if [Open] made it. Later calls
// are answered by the failure mode.
func (s *Store) Close() error {
	if s == nil || s.remote == nil || s.closed.Swap(true) {
		return nil
	}
	s.remote.Close()
	s.driver.close()
	s.sockets.Close()
	s.log.Flush(logFlushTimeout)
	if s.ownsClient {
		return s.driver.client.Close()
	}
	return nil
}
