// Package redisstore shares a limiter's counters between nodes, through Redis
// or Valkey: one server, Sentinel, Cluster or a sharding proxy.
//
// Every decision is made by one atomic script on the server's clock, and equals
// the memory store's. Calls that arrive while others are on their way travel
// together, with no added wait; a refusal is remembered for up to 250 ms, so a
// flood on one key hardly reaches the server. Keys are hashed before they leave
// the process, but for the names under which a policy's metered rules keep totals.
package redisstore

import (
	"cmp"
	"crypto/tls"
	"errors"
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
	tls        *tls.Config // of the options
	closed     atomic.Bool
}

// Open makes a Store with a client of its own. It does not need Redis to be up,
// but waits up to a second to learn whether the address is a Cluster's or a proxy's.
//
//	redis://user:password@host:6379/0
//	redis+sentinel://user:password@host1:26379,host2:26379/primary-name/0
//	redis+cluster://user:password@host1:6379,host2:6379
//	redis+proxy://:password@host:6379
//	unix:///run/redis.sock
//
// For TLS, write rediss in place of redis; the parameters ca_file, cert_file
// and key_file name PEM files, and server_name, skip_verify_name and skip_verify
// change how the server is checked. Sentinels' own credentials go in
// sentinel_username and sentinel_password. Other parameters are go-redis's.
func Open(url string, options Options) (*Store, error) {
	if err := checkPrefix(options.Prefix); err != nil {
		return nil, err
	}
	s, logger := newStore(options, remote.NewSockets(true))
	s.ownsClient, s.tls = true, options.TLS
	first, err := linkTo(url, s.tls, s.sockets, logger)
	if err != nil {
		s.sockets.Close()
		return nil, err
	}
	s.start(first, options, logger)
	return s, nil
}

// New makes a Store on the caller's client, which it never closes. Whatever the
// client's settings, calls return in time and no charge is sent twice. With an
// invalid Prefix or a nil client, every call fails. New waits for Redis as [Open] does.
//
// If a [redis.Client] turns out to point at a Cluster of several primaries, the
// Store makes a Cluster client with the same options, but without its hooks.
func New(client redis.UniversalClient, options Options) *Store {
	s, logger := newStore(options, remote.NewSockets(false))
	s.start(newLink(client), options, logger)
	return s
}

func newStore(options Options, sockets *remote.Sockets) (*Store, *slog.Logger) {
	s := &Store{sockets: sockets, log: new(logqueue.Queue)}
	return s, s.log.Logger(cmp.Or(options.Logger, slog.Default()).Handler())
}

func (s *Store) start(first *link, options Options, logger *slog.Logger) {
	s.driver = newDriver(first, options.Prefix, logger)
	s.remote = remote.New(s.driver, remote.Options{Name: "Redis", Secret: options.Secret, Logger: logger, Evidence: s.sockets})
	s.driver.awaitFirstSurvey()
}

// SetURL moves a Store that [Open] made to another URL, such as one with a new
// password. It returns at once, with an error only if the URL is malformed. Calls
// use the present URL until Redis answers at the new one, so none fails for the
// change. The log says when that happens, or why it does not.
func (s *Store) SetURL(url string) error {
	if !s.ownsClient {
		return errors.New("redisstore: SetURL needs a Store that Open made")
	}
	next, err := linkTo(url, s.tls, s.sockets, s.driver.logger)
	if err == nil {
		s.driver.moveTo(next)
	}
	return err
}

// Shared is called by package headgate. Programs have no use for it.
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
	err := s.driver.close()
	s.sockets.Close()
	s.log.Flush(logFlushTimeout)
	return err
}
