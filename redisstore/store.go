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
	"context"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/redis/go-redis/v9"

	"github.com/headgate/headgate/internal/store"
)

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
type Store struct{ backend *backend }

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
	silence := new(silence)
	client, err := newClient(url, options.TLS, silence)
	if err != nil {
		return nil, err
	}
	s := New(client, options)
	s.backend.ownsClient, s.backend.silence = true, silence
	return s, nil
}

// New makes a Store on the caller's client, which it never closes. Whatever the
// client's settings, calls return in time and no charge is sent twice. With an
// invalid Prefix, every call fails.
func New(client redis.UniversalClient, options Options) *Store {
	b := &backend{
		client: client,
		names:  newNames(options.Prefix, options.Secret),
		logger: cmp.Or(options.Logger, slog.Default()),
		err:    checkPrefix(options.Prefix),
	}
	b.ctx, b.stop = context.WithCancel(context.Background())
	b.shards.start(b)
	b.poller.start()
	b.board.backend = b
	b.nodes.Store(1)
	if b.err == nil {
		b.background.Go(b.beat)
		b.background.Go(b.tend)
	}
	return &Store{b}
}

// Shared is for package headgate alone.
func (s *Store) Shared(store.Seal) store.Shared { return s.backend }

// Close leaves the fleet, and closes the client if [Open] made it. Later calls
// are answered by the failure mode.
func (s *Store) Close() error {
	b := s.backend
	if b.closed.Swap(true) {
		return nil
	}
	b.stop()
	b.poller.stop()
	b.background.Wait()
	if b.ownsClient {
		return b.client.Close()
	}
	return nil
}

var (
	errClosed     = errors.New("redisstore: the store is closed")
	errClockRange = errors.New("redisstore: Config.Clock must be from 1970 to 2150")
)

// lastClock keeps a time plus the longest block exact in a double.
const lastClock = 180 * 366 * 24 * 3600 * 1_000_000

// backend is the [store.Shared] behind a Store.
type backend struct {
	client     redis.UniversalClient
	ownsClient bool
	names      *names
	logger     *slog.Logger
	err        error // of the options

	shards   shards
	refusals refusals
	poller   pollerLag
	silence  *silence // nil for a caller's own client
	nodes    atomic.Int64
	board    board

	closed     atomic.Bool
	ctx        context.Context // ends at Close
	stop       context.CancelFunc
	background sync.WaitGroup
}

func (b *backend) Apply(ctx context.Context, request *store.Request) error {
	switch {
	case b.err != nil:
		return b.err
	case b.closed.Load():
		return errClosed
	case request.Clock != 0 && (request.Now < 0 || request.Now > lastClock):
		return errClockRange
	case b.refusals.answer(request, refusalLife):
		return nil
	}
	digests := make([]digest, 0, 4)
	for i := range request.Items {
		key := request.Items[i].Key
		switch {
		case request.DigestKeys:
			digests = append(digests, parseDigest(key))
		case i > 0 && key == request.Items[i-1].Key:
			digests = append(digests, digests[i-1])
		default:
			digests = append(digests, b.names.digest(key))
		}
	}
	err := b.shards.of(digests[0]).apply(ctx, request, digests)
	if errors.Is(err, store.ErrOverloaded) && b.refusals.answer(request, lastResortLife) {
		return nil
	}
	return err
}

func (b *backend) Partition(key string) int {
	if b.shards.oneServer {
		return 0
	}
	sum := b.names.digest(key)
	return int(uint(binary.LittleEndian.Uint64(sum[:])) >> 1)
}

func (b *backend) Digest(key string) string { return b.names.digest(key).String() }
func (b *backend) Nodes() int               { return int(b.nodes.Load()) }
func (b *backend) Degraded() bool           { return b.shards.failing.Load() > 0 }
