package redisstore

import (
	"strings"
	"testing"
	"time"

	"github.com/headgate/headgate/internal/algorithm"
	"github.com/headgate/headgate/internal/redistest"
	"github.com/headgate/headgate/internal/store"
)

// While its slot migrates, a key that a script deletes counts as having moved,
// and the script can no longer write it.
func TestCountersStartAfreshInAMigratingSlot(t *testing.T) {
	t.Parallel()
	const capacity, period = 1000, 1_000_000
	cluster := redistest.StartCluster(t)
	subject, err := Open(cluster.URL(), Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer subject.Close()
	backend, now, leases := subject.backend, int64(1_800_000_000_000_000), byte(0)
	key := backend.names.digest("k")

	// send runs operations in one script, and gives what the last leaves.
	send := func(limit *store.Limit, ops ...store.Op) (remaining int64, err error) {
		now++
		deadline := time.Now().Add(time.Minute)
		request := store.Request{Now: now, Clock: t, Deadline: deadline, GiveUp: deadline}
		b := newBatch(&request)
		var last ticket
		for _, op := range ops {
			if op == store.Enforce {
				leases++
			}
			lease := algorithm.Lease{ID: algorithm.LeaseID{leases}, Life: period}
			request.Items = []store.Item{{Limit: limit, ID: limit.Counter("k"), Op: op, Cost: 1, Time: now, Lease: lease}}
			last = b.add(&request, []digest{key})
		}
		_, _ = backend.shards.whole.send(b)
		request.Results = make([]store.Result, 1)
		err = last.collect(&request)
		return request.Results[0].Remaining, err
	}
	starts := map[string]func(limit *store.Limit) (int64, error){
		"expired": func(limit *store.Limit) (int64, error) { now += 2 * period; return send(limit, store.Enforce) },
		"reset":   func(limit *store.Limit) (int64, error) { return send(limit, store.Reset, store.Enforce) },
		"emptied": func(limit *store.Limit) (int64, error) {
			_, _ = send(limit, store.Reset, store.Enforce, store.Refund)
			return send(limit, store.Enforce)
		},
	}
	var limits []*store.Limit
	for _, kind := range []algorithm.Kind{algorithm.TokenBucket, algorithm.SlidingLog, algorithm.Concurrency} {
		for name := range starts {
			limit := store.NewLimit(name, algorithm.Limit{Kind: kind, Rate: capacity, Period: period, Capacity: capacity})
			limits = append(limits, &limit)
			for range 10 {
				if _, err := send(&limit, store.Enforce); err != nil {
					t.Fatal(err)
				}
			}
		}
	}
	slot := int(cluster.Primaries[0].Do("cluster", "keyslot", string(backend.names.appendTag(nil, key))).(int64))
	owner := slot * 3 / redistest.Slots
	from, to := cluster.Primaries[owner], cluster.Primaries[(owner+1)%3]
	to.Do("cluster", "setslot", slot, "importing", from.ID())
	from.Do("cluster", "setslot", slot, "migrating", to.ID())

	filledAt := now
	for _, limit := range limits {
		name, _, _ := strings.Cut(limit.Identity, " ")
		now = filledAt
		if remaining, err := starts[name](limit); err != nil || remaining != capacity-1 {
			t.Errorf("%s: %d left, %v", limit.Identity, remaining, err)
		}
		if remaining, err := send(limit, store.Enforce); err != nil || remaining != capacity-2 {
			t.Errorf("%s, at the next call: %d left, %v", limit.Identity, remaining, err)
		}
	}
	if keys := from.Do("cluster", "countkeysinslot", slot).(int64); keys != int64(len(limits)) {
		t.Errorf("%d keys are left of %d", keys, len(limits))
	}
}
