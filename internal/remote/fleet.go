package remote

import (
	"context"
	"crypto/rand"
	"slices"
	"sync/atomic"
	"time"
)

const (
	// A node beats every minBeatPause, and more slowly in a fleet so large that its
	// beats would pass one each millisecond.
	minBeatPause, maxBeatPause = 250 * time.Millisecond, time.Second
	beatTimeout                = 2 * time.Second
	// beatLifetime is how long a silent node still counts.
	beatLifetime = 5 * time.Second
	// sizeMemory steadies the fleet's size while nodes return to a store that was down or emptied.
	sizeMemory   = 3 * time.Second
	leaveTimeout = 250 * time.Millisecond
)

type fleet struct {
	size atomic.Int64
	// countedAt is when every other node has had a heartbeat that counts this one.
	countedAt atomic.Pointer[time.Time]
}

func (f *fleet) start() { f.size.Store(1) }

// Nodes implements [store.Shared].
func (s *Store) Nodes() int { return int(s.fleet.size.Load()) }

// KnowsFleet implements [store.Shared].
func (s *Store) KnowsFleet() bool { return s.fleet.countedAt.Load() != nil }

// AwaitJoined implements [store.Shared].
func (s *Store) AwaitJoined(ctx context.Context) {
	for ctx.Err() == nil && !s.closed.Load() && !s.Degraded() {
		if at := s.fleet.countedAt.Load(); at != nil && !time.Now().Before(*at) && s.warmUpAll() {
			return
		}
		time.Sleep(5 * time.Millisecond)
	}
}

// beat keeps this node in the fleet until Close, and learns the fleet's size.
func (s *Store) beat() {
	gone := make(chan struct{})
	go func() {
		defer close(gone)
		s.beatAs(rand.Text())
	}()
	// A driver without deadlines may hang; Close does not wait for it.
	<-s.ctx.Done()
	select {
	case <-gone:
	case <-time.After(leaveTimeout):
	}
}

func (s *Store) beatAs(node string) {
	var sizes []int
	for s.ctx.Err() == nil {
		started := time.Now()
		ctx, cancel := context.WithTimeout(s.ctx, beatTimeout)
		size, failed, err := s.driver.Heartbeat(ctx, node, beatLifetime)
		cancel()
		pause := min(max(time.Duration(size)*time.Millisecond, minBeatPause), maxBeatPause)
		if err == nil {
			sizes = append(sizes[max(len(sizes)-int(sizeMemory/pause)+1, 0):], size)
			s.fleet.size.Store(int64(max(slices.Max(sizes), 1)))
			s.fleet.noteJoined(size, pause+time.Since(started))
		} else if q, known := s.queues.Load(failed); known {
			q.(*queue).heartbeatFailed(err)
		}
		select {
		case <-time.After(pause - time.Since(started)):
		case <-s.ctx.Done():
		}
	}
	ctx, cancel := context.WithTimeout(context.Background(), leaveTimeout)
	defer cancel()
	s.driver.Leave(ctx, node) // or it expires
}

// noteJoined takes the time within which the others' next heartbeats are answered.
func (f *fleet) noteJoined(size int, othersBeat time.Duration) {
	if size <= 1 {
		othersBeat = 0
	}
	f.countedAt.CompareAndSwap(nil, new(time.Now().Add(othersBeat+othersBeat/4)))
}
