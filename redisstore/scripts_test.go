package redisstore

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/headgate/headgate/internal/algorithm"
	"github.com/headgate/headgate/internal/redistest"
	"github.com/headgate/headgate/internal/remote"
	"github.com/headgate/headgate/internal/store"
)

const scriptedCapacity, scriptedPeriod = 1000, 60_000_000

// scripted is one counter, whose test chooses the operations that share a script.
type scripted struct {
	*testing.T
	store   *Store
	limit   store.Limit
	now     int64
	leases  uint64 // taken so far; a correction is of the last one
	refunds int64  // the time that a refund names
}

func newScripted(t *testing.T, url, name string, kind algorithm.Kind) *scripted {
	subject, err := Open(url, Options{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { subject.Close() })
	limit := store.NewLimit(name, algorithm.Limit{Kind: kind, Rate: scriptedCapacity, Period: scriptedPeriod, Capacity: scriptedCapacity})
	return &scripted{T: t, store: subject, limit: limit, now: 1_800_000_000_000_000}
}

func (s *scripted) key() string {
	sum := sha256.Sum256([]byte("k"))
	return s.store.driver.names.counter(remote.Digest(sum[:]), digestLimit(s.limit.Identity))
}

// try runs operations of cost 1 a microsecond later, and gives the units that the last leaves in use.
func (s *scripted) try(ops ...store.Op) (used int64, err error) {
	s.now++
	deadline := time.Now().Add(time.Minute)
	var requests []*store.Request
	for _, op := range ops {
		one := store.Item{Limit: &s.limit, Key: "k", ID: s.limit.Counter("k"), Op: op, Cost: 1, Time: s.refunds}
		if op == store.Enforce {
			s.leases++
		}
		binary.LittleEndian.PutUint64(one.Lease.ID[:], s.leases)
		one.Lease.Life = scriptedPeriod
		group := store.Group{Items: []store.Item{one}, Results: make([]store.Result, 1)}
		requests = append(requests, &store.Request{Group: group, Now: s.now, Clock: 1, Deadline: deadline, GiveUp: deadline})
	}
	err = s.store.remote.ApplyBatch(requests...)
	return scriptedCapacity - requests[len(ops)-1].Results[0].Remaining, err
}

func (s *scripted) want(used int64, ops ...store.Op) {
	s.Helper()
	if got, err := s.try(ops...); got != used || err != nil {
		s.Errorf("%s, after %v: %d used, want %d; %v", s.limit.Identity, ops, got, used, err)
	}
}

func (s *scripted) fill(units int64) {
	s.Helper()
	for range units {
		if _, err := s.try(store.Enforce); err != nil {
			s.Fatal(err)
		}
	}
}

// While its slot migrates, a key that a script deletes counts as having moved,
// and the script can no longer write it.
func TestCountersStartAfreshInAMigratingSlot(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t)
	var expired, reset []*scripted
	for _, kind := range []algorithm.Kind{algorithm.TokenBucket, algorithm.SlidingLog, algorithm.Concurrency} {
		expired, reset = append(expired, newScripted(t, cluster.URL(), "expired", kind)), append(reset, newScripted(t, cluster.URL(), "reset", kind))
	}
	emptied := newScripted(t, cluster.URL(), "emptied", algorithm.Concurrency)
	emptied.want(0, store.Enforce, store.Refund)
	for _, s := range slices.Concat(expired, reset) {
		s.fill(10)
	}

	slot := int(cluster.Primaries[0].Do("cluster", "keyslot", emptied.key()).(int64))
	owner := slot * 3 / redistest.Slots
	from, to := cluster.Primaries[owner], cluster.Primaries[(owner+1)%3]
	to.Do("cluster", "setslot", slot, "importing", from.ID())
	from.Do("cluster", "setslot", slot, "migrating", to.ID())

	emptied.want(1, store.Enforce)
	for i := range expired {
		expired[i].now += 2 * scriptedPeriod
		expired[i].want(1, store.Enforce)
		expired[i].want(2, store.Enforce)
		reset[i].want(1, store.Reset, store.Enforce)
		reset[i].want(2, store.Enforce)
	}
	if keys := from.Do("cluster", "countkeysinslot", slot).(int64); keys != 7 {
		t.Errorf("%d keys are left of 7", keys)
	}
}

func TestAFullServerRenewsFreesAndGivesSlots(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	s := newScripted(t, server.URL(), "a", algorithm.Concurrency)
	s.fill(2)
	server.Do("config", "set", "maxmemory", "1")
	s.want(2, store.Renew)
	s.want(1, store.Refund)
	s.want(2, store.Enforce)
}

func TestLeasesThatAllExpiredAreReapedInSteps(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	s := newScripted(t, server.URL(), "a", algorithm.Concurrency)
	s.fill(600)
	s.now += 2 * scriptedPeriod
	s.want(600-256, store.DryRun)
	s.want(600-512+1, store.Enforce)
	s.want(2, store.Enforce)
	if members := server.Do("zcard", s.key()).(int64); members != 3 {
		t.Errorf("%d members, want two leases and the state", members)
	}
}

func TestAResetLogLeavesNoRefundsBehind(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	s := newScripted(t, server.URL(), "a", algorithm.SlidingLog)
	s.refunds = s.now + 30
	s.fill(100)
	s.want(1, store.Refund, store.Reset, store.Enforce)
	fields := server.Client.HKeys(t.Context(), s.key()).Val()
	if slices.Sort(fields); !slices.Equal(fields, []string{"h", "r", "t"}) {
		t.Errorf("the fields are %v", fields)
	}
}

func TestALogLeavesNoPagesBehind(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	s, random := newScripted(t, server.URL(), "a", algorithm.SlidingLog), rand.New(rand.NewPCG(1, 2))
	for round := range 40 {
		var charged []int64
		// Refunds move the log's end back over pages, and charges move it on again.
		for range 1 + random.IntN(4) {
			for range random.IntN(50) {
				s.want(int64(len(charged)+1), store.Enforce)
				charged = append(charged, s.now)
			}
			for range random.IntN(len(charged) + 1) {
				i := max(len(charged)-1-random.IntN(1<<random.IntN(7)), 0)
				s.refunds = charged[i]
				charged = slices.Delete(charged, i, i+1)
				s.want(int64(len(charged)), store.Refund)
			}
		}
		s.now += scriptedPeriod
		s.want(1, store.Enforce)
		s.now += scriptedPeriod
		fields := server.Client.HGetAll(t.Context(), s.key()).Val()
		// The next entry's number follows the state and the total; a page holds four entries.
		next := binary.LittleEndian.Uint32([]byte(fields["h"][51:]))
		livePage := fmt.Sprint((next - 1) / 4)
		for name := range fields {
			if !slices.Contains([]string{"h", "t", "r", livePage, "r" + livePage}, name) {
				t.Fatalf("round %d: the field %s is left beside page %s", round, name, livePage)
			}
		}
	}
}
