// Package remote is everything that a shared store needs besides reading and
// writing: batching, a breaker for each server, remembered refusals, heartbeats,
// and working out each answer from the counters that a [Driver] found.
package remote

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"sync/atomic"

	"github.com/headgate/headgate/internal/store"
)

// Errors that drivers may return too.
var (
	ErrTimeout = fmt.Errorf("no reply in time: %w", os.ErrDeadlineExceeded)
	ErrClosed  = errors.New("the store is closed")
)

var errClockRange = errors.New("Config.Clock must be from 1970 to 2150")

// lastClock is the latest time that a store accepts. Up to it, a time plus the longest block is
// exact in a double.
const lastClock = 180 * 366 * 24 * 3600 * 1_000_000

// Options set up a [Store].
type Options struct {
	// Name is what messages call the store.
	Name string
	// Secret keys the digests.
	Secret string
	// Logger hears when the store starts or stops failing. It is required, and must not block.
	Logger *slog.Logger
	// Evidence tells a slow server from a slow process. Nil blames the server
	// unless this process's run queue is long.
	Evidence Evidence
}

// A Store is a [store.Shared] on a [Driver]. It counts as one node of the fleet.
type Store struct {
	name     string
	driver   Driver
	digester *digester
	logger   *slog.Logger
	evidence Evidence

	queues   sync.Map              // Server to *queue
	lastUsed atomic.Pointer[queue] // spares most calls the map
	refusals refusals
	clock    storeClock
	health   health
	fleet    fleet

	closing    sync.Mutex
	onClose    []func(context.Context)
	closed     atomic.Bool
	ctx        context.Context // ends at Close
	stop       context.CancelFunc
	background sync.WaitGroup
}

// New starts a Store's heartbeats and probes. It does not need the store to be up.
func New(driver Driver, options Options) *Store {
	s := &Store{name: options.Name, driver: driver, digester: newDigester(options.Secret), logger: options.Logger, evidence: options.Evidence}
	if s.evidence == nil {
		s.evidence = noEvidence{}
	}
	s.ctx, s.stop = context.WithCancel(context.Background())
	s.clock.start()
	s.fleet.start()
	s.background.Go(s.beat)
	s.background.Go(s.monitor)
	return s
}

// Close leaves the fleet. Later calls fail with [ErrClosed].
func (s *Store) Close() {
	s.closing.Lock()
	s.closed.Store(true)
	last := s.onClose
	s.onClose = nil
	s.closing.Unlock()

	s.stop()
	ctx, cancel := context.WithTimeout(context.Background(), 2*leaveTimeout)
	defer cancel()
	for _, work := range last {
		work(ctx)
	}
	s.background.Wait()
}

// OnClose implements [store.Shared].
func (s *Store) OnClose(work func(context.Context)) {
	s.closing.Lock()
	defer s.closing.Unlock()
	if s.closed.Load() {
		work(s.ctx)
	} else {
		s.onClose = append(s.onClose, work)
	}
}

// Apply implements [store.Shared].
func (s *Store) Apply(ctx context.Context, request *store.Request) error {
	switch {
	case s.closed.Load():
		return ErrClosed
	case request.Clock != 0 && (request.Now < 0 || request.Now > lastClock):
		return errClockRange
	case s.Recall(request):
		return nil
	}
	digests := s.appendDigests(make([]Digest, 0, 4), request)
	err := s.queueOf(digests[0]).apply(ctx, request, digests)
	if err != nil && errors.Is(err, store.ErrOverloaded) {
		s.health.overloaded.Add(1)
		if s.refusals.answer(request, lastResortLife) {
			return nil
		}
	}
	return err
}

// Recall answers a request from a recent refusal of the same checks, if it can.
func (s *Store) Recall(request *store.Request) bool { return s.refusals.answer(request, refusalLife) }

// ApplyBatch sends requests for one server as one batch, past the queue and the
// breaker, so that a test of a driver can choose what shares a batch.
func (s *Store) ApplyBatch(requests ...*store.Request) error {
	b := newBatch(requests[0])
	places := make([]place, len(requests))
	for i, request := range requests {
		places[i] = b.add(request, s.appendDigests(nil, request))
	}
	_, err := s.queueOf(b.items[0].Digest).sendNow(b)
	for i, place := range places {
		err = errors.Join(err, place.collect(requests[i]))
	}
	return err
}

func (s *Store) appendDigests(digests []Digest, request *store.Request) []Digest {
	for i := range request.Items {
		switch key := request.Items[i].Key; {
		case request.DigestKeys:
			digests = append(digests, parseDigest(key))
		case i > 0 && key == request.Items[i-1].Key:
			digests = append(digests, digests[i-1])
		default:
			digests = append(digests, s.digester.digest(key))
		}
	}
	return digests
}

func (s *Store) queueOf(key Digest) *queue {
	server := s.driver.Route(key)
	if last := s.lastUsed.Load(); last != nil && last.server == server && !last.retired.Load() {
		return last
	}
	known, ok := s.queues.Load(server)
	if !ok {
		known, _ = s.queues.LoadOrStore(server, newQueue(s, server, key))
	}
	if last := s.lastUsed.Load(); last == nil || last.retired.Load() {
		s.lastUsed.Store(known.(*queue))
	}
	return known.(*queue)
}

// Name implements [store.Shared].
func (s *Store) Name() string { return s.name }

// SpansKeys implements [store.Shared].
func (s *Store) SpansKeys() bool { return s.driver.SpansKeys() }

// Digest implements [store.Shared].
func (s *Store) Digest(key string) string { return s.digester.digest(key).String() }

// Records implements [store.Shared].
func (s *Store) Records() store.Records { return s.driver.Records() }

// Totals implements [store.Shared].
func (s *Store) Totals() store.Totals { return s.driver.Totals() }
