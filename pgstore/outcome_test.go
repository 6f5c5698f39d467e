package pgstore

import (
	"bytes"
	"context"
	"crypto/sha256"
	"io"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/headgate/headgate/internal/algorithm"
	"github.com/headgate/headgate/internal/pgtest"
	"github.com/headgate/headgate/internal/store"
	"github.com/headgate/headgate/internal/testenv"
)

var counted = store.NewLimit("counted", algorithm.Limit{Kind: algorithm.SlidingLog, Rate: 100, Period: forever.Microseconds(), Capacity: 100})

// charge sends one call past the queue and the breaker, and returns the units used after it.
func charge(s *Store, key string, cost int64, timeout time.Duration) (used int64, outcome store.Outcome, err error) {
	request := &store.Request{Timeout: timeout, Deadline: time.Now().Add(timeout)}
	request.Items, request.Results = []store.Item{{Limit: &counted, Key: key, ID: counted.Counter(key), Cost: cost}}, make([]store.Result, 1)
	switch err = s.remote.ApplyBatch(request); {
	case err == nil:
		outcome = store.Applied
	case request.Outcome != nil:
		outcome = request.Outcome()
	}
	return counted.Capacity - request.Results[0].Remaining, outcome, err
}

func used(t *testing.T, s *Store, key string) int64 {
	t.Helper()
	units, _, err := charge(s, key, 0, time.Minute)
	must(t, err)
	return units
}

// A fault is what a relay does, once, with the round trip that has a statement.
type fault struct {
	statement
	// pass says whether the server gets it. The node gets no answer.
	pass bool
}

// startRelay returns the URL of a way to the server that acts out a fault.
func startRelay(t *testing.T, server *pgtest.Server, next *atomic.Pointer[fault]) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { listener.Close() })
	mark := sha256.Sum256([]byte(counted.Identity)) // tells the test's calls from trial calls
	relay := func(node net.Conn) {
		defer node.Close()
		database, err := net.Dial("tcp", server.Addr)
		if err != nil {
			return
		}
		context.AfterFunc(t.Context(), func() { database.Close() })
		go func() {
			_, _ = io.Copy(node, database)
			node.Close()
		}()
		for buffer := make([]byte, 1<<16); ; {
			n, err := node.Read(buffer)
			if err != nil {
				database.Close()
				return
			}
			if f := next.Load(); f != nil && (bytes.Contains(buffer[:n], []byte(f.name)) || bytes.Contains(buffer[:n], []byte(f.sql))) &&
				bytes.Contains(buffer[:n], mark[:12]) && next.CompareAndSwap(f, nil) {
				if f.pass {
					node.Close()
					_, _ = database.Write(buffer[:n])
				}
				<-t.Context().Done() // the server's side stays open, as a frozen node's does
				return
			}
			_, _ = database.Write(buffer[:n])
		}
	}
	go func() {
		for node, err := listener.Accept(); err == nil; node, err = listener.Accept() {
			go relay(node)
		}
	}()
	return pgtest.URL(listener.Addr().String())
}

func TestACallsOutcomeIsTold(t *testing.T) {
	t.Parallel()
	server := pgtest.Start(t)
	var next atomic.Pointer[fault]
	s, other := open(t, startRelay(t, server, &next), Options{}), open(t, server.URL(), Options{})
	used(t, s, "")
	fails := func(key string, want store.Outcome, words ...string) {
		t.Helper()
		_, outcome, err := charge(s, key, 1, 2*time.Second)
		if err == nil || outcome != want {
			t.Errorf("%s: outcome %d and error %v, want outcome %d", key, outcome, err, want)
		}
		for _, word := range words {
			mentions(t, err, word)
		}
	}

	next.Store(&fault{s.driver.sql.lockCounters, false})
	fails("the first round trip is lost", store.NotApplied)
	expect(t, "units", used(t, other, "the first round trip is lost"), 0)

	next.Store(&fault{s.driver.sql.writeCounters, true})
	fails("the commit's answer is lost", store.Unknown)
	expect(t, "units", used(t, other, "the commit's answer is lost"), 1)

	server.Exec("ALTER TABLE headgate.counters ADD CONSTRAINT refuse CHECK (state IS NULL) NOT VALID")
	fails("the write is refused", store.NotApplied, "refuse")
	server.Exec("ALTER TABLE headgate.counters DROP CONSTRAINT refuse")
	expect(t, "units", used(t, other, "the write is refused"), 0)

	server.Exec("ALTER SYSTEM SET synchronous_standby_names = 'absent'")
	server.Restart()
	used(t, s, "") // on a new connection, and with no failure for the old ones
	fails("the standby is late", store.Unknown)
	testenv.Await(t, "the commit to be given up", func() bool {
		return server.Int("SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'SyncRep'") == 0
	})
	var done atomic.Bool
	go func() {
		defer done.Store(true)
		_, outcome, err := charge(s, "the wait for the standby is canceled", 1, time.Minute)
		expect(t, "outcome of a canceled wait", outcome, store.Unknown)
		mentions(t, err, "may not have reached the standby")
	}()
	testenv.Await(t, "the commit to be canceled", func() bool {
		server.Exec("SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'")
		return done.Load()
	})
}

func TestAFrozenNodesLocksAreFreed(t *testing.T) {
	t.Parallel()
	server := pgtest.Start(t)
	var next atomic.Pointer[fault]
	frozen, other := open(t, startRelay(t, server, &next), Options{}), open(t, server.URL(), Options{})
	used(t, frozen, "")
	next.Store(&fault{frozen.driver.sql.writeCounters, false})
	outcomes := make(chan store.Outcome)
	go func() {
		_, outcome, _ := charge(frozen, "k", 5, time.Hour)
		outcomes <- outcome
	}()
	testenv.Await(t, "the node to freeze", func() bool { return next.Load() == nil })
	units, _, err := charge(other, "k", 1, maxIdle+10*time.Second)
	must(t, err)
	expect(t, "units", units, 1)
	expect(t, "the frozen node's outcome", <-outcomes, store.NotApplied)
}

func TestTheClockIsReadOnceTheLocksAreHeld(t *testing.T) {
	t.Parallel()
	server := pgtest.Start(t)
	s := open(t, server.URL(), Options{})
	node := newNode(t, s, time.Minute)
	must(t, node.Allow(t.Context(), quota, "k").Err)
	holder, err := s.driver.db.Load().pool.Begin(t.Context())
	must(t, err)
	_, err = holder.Exec(t.Context(), "SELECT FROM headgate.counters FOR UPDATE")
	must(t, err)
	decided := make(chan time.Time)
	go func() { decided <- node.Allow(t.Context(), quota, "k").At }()
	testenv.Await(t, "the call to wait", func() bool { return server.Int("SELECT count(*) FROM pg_locks WHERE NOT granted") > 0 })
	released := time.Now().Truncate(time.Microsecond)
	must(t, holder.Rollback(t.Context()))
	if at := <-decided; at.Before(released) {
		t.Errorf("decided at %v, before the lock was free at %v", at, released)
	}
}
