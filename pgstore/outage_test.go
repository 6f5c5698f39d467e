package pgstore

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/pgtest"
	"github.com/headgate/headgate/internal/testenv"
)

const (
	loadTimeout = 500 * time.Millisecond
	// slack is for a busy machine. A call that waited for the server would take as long as the fault.
	slack = 2 * time.Second
)

var quota = headgate.SlidingLog("quota", headgate.Per(1_000_000, forever))

// load is three nodes that charge one key until stop.
type load struct {
	t                 *testing.T
	nodes             []*headgate.Limiter
	admitted, refused [3]atomic.Int64
	stop              func()
}

func startLoad(t *testing.T, url string) *load {
	l := &load{t: t}
	ctx, cancel := context.WithCancel(t.Context())
	var callers sync.WaitGroup
	for i := range l.admitted {
		node := newNode(t, open(t, url, Options{}), loadTimeout)
		l.nodes = append(l.nodes, node)
		for range 3 {
			callers.Go(func() {
				for ; ctx.Err() == nil; time.Sleep(5 * time.Millisecond) {
					started := time.Now()
					if node.Allow(context.Background(), quota, "k").Allowed {
						l.admitted[i].Add(1)
					} else {
						l.refused[i].Add(1)
					}
					if took := time.Since(started); took > loadTimeout+slack {
						t.Errorf("a call took %v", took)
					}
				}
			})
		}
	}
	l.stop = func() { cancel(); callers.Wait() }
	t.Cleanup(l.stop)
	l.await("admit", &l.admitted)
	return l
}

// await waits for each node's count to grow.
func (l *load) await(what string, counts *[3]atomic.Int64) {
	l.t.Helper()
	for i := range counts {
		before := counts[i].Load()
		testenv.Await(l.t, "every node to "+what, func() bool { return counts[i].Load() >= before+20 })
	}
}

// through has calls fail during a fault, and succeed after its end.
func (l *load) through(fault, end func()) {
	l.t.Helper()
	fault()
	l.await("refuse", &l.refused)
	end()
	l.await("admit again", &l.admitted)
}

// check finds every admitted charge in the database, and none twice.
func (l *load) check() {
	l.stop()
	var admitted, refused int64
	for i := range l.admitted {
		admitted, refused = admitted+l.admitted[i].Load(), refused+l.refused[i].Load()
	}
	var d headgate.Decision
	testenv.Await(l.t, "an answer", func() bool {
		d = l.nodes[0].Peek(l.t.Context(), quota, "k", 0)
		return d.Err == nil
	})
	if used := quota.Capacity() - d.Remaining; used < admitted || used > admitted+refused {
		l.t.Errorf("the database has %d charges, of %d admitted and %d refused", used, admitted, refused)
	}
}

func TestNoChargeIsLostWhenTheServerStopsCrashesOrHangs(t *testing.T) {
	t.Parallel()
	server := pgtest.Start(t)
	l := startLoad(t, server.URL())
	l.through(server.Stop, server.Restart)
	l.through(server.Kill, server.Restart)
	l.through(server.Pause, func() { time.Sleep(loadTimeout + slack); server.Resume() })
	l.check()
}

func TestNoChargeIsLostWhenTheServerCrashesBehindPgBouncer(t *testing.T) {
	t.Parallel()
	server := pgtest.Start(t)
	l := startLoad(t, server.StartPgBouncer(t))
	l.through(server.Kill, server.Restart)
	l.check()
}

func TestNoChargeIsLostInAFailoverToASynchronousStandby(t *testing.T) {
	t.Parallel()
	for name, fail := range map[string]func(*pgtest.Server){"killed": (*pgtest.Server).Kill, "hung": (*pgtest.Server).Pause} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			primary := pgtest.Start(t)
			standby := primary.StartSynchronousStandby()
			l := startLoad(t, pgtest.URL(primary.Addr, standby.Addr))
			l.through(standby.Pause, standby.Resume)
			// The primary commits what the standby never hears of, and none of that may be admitted.
			l.through(func() { standby.Kill(); l.await("refuse", &l.refused); fail(primary) }, func() { standby.Restart(); standby.Promote() })
			l.check()
		})
	}
}
