package storetest

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/algorithm"
	"github.com/headgate/headgate/internal/memory"
	"github.com/headgate/headgate/internal/store"
)

// batcher is the part of the remote layer that lets a test choose what shares a batch.
type batcher interface {
	ApplyBatch(requests ...*store.Request) error
	Recall(request *store.Request) bool
}

// oneByOne is the batcher of a store in this process.
type oneByOne struct{ store.Shared }

func (oneByOne) Recall(*store.Request) bool { return false }

func (o oneByOne) ApplyBatch(requests ...*store.Request) (err error) {
	for _, request := range requests {
		err = cmp.Or(err, o.Apply(context.Background(), request))
	}
	return err
}

// RunDifferential compares an empty store with memory, on the random traffic of
// the given number of seeds. It sends whole batches, with runs of identical
// calls, and takes answers from the memory of refusals wherever it has one.
func RunDifferential(t *testing.T, empty headgate.Store, seeds uint64) {
	subject, batches := empty.Shared(store.Seal{}).(batcher)
	if !batches {
		subject = oneByOne{empty.Shared(store.Seal{})}
	}
	compared, remembered := 0, 0
	for seed := range seeds {
		r := newTraffic(seed)
		reference := memory.New(1<<30, func() time.Time { return time.UnixMicro(r.now) })
		compare := func(step int, request *store.Request) {
			want := request.Group
			want.Results = make([]store.Result, len(want.Items))
			reference.Apply(&want)
			for i, one := range want.Items {
				if compared++; request.Results[i] != want.Results[i] {
					t.Fatalf("seed %d, step %d, item %d of %d: %+v under %+v\n store %+v\nmemory %+v", seed, step, i, len(want.Items), one, one.Limit.Limit, request.Results[i], want.Results[i])
				}
				if one.Time = want.Results[i].At; want.Results[i].Changed && one.Op.Decides() {
					r.charged = append(r.charged, one)
				}
			}
		}
		var requests []*store.Request
		for step := range r.steps {
			r.tick()
			for _, request := range requests {
				if request.Now = r.now; subject.Recall(request) {
					remembered++
					compare(step, request)
				}
			}
			requests = r.send(t, subject)
			for _, request := range requests {
				compare(step, request)
			}
		}
		reference.Close()
	}
	if batches && remembered < int(seeds)*5/9 {
		t.Errorf("of %d answers only %d were remembered ones", compared, remembered)
	}
}

func (r *traffic) send(t *testing.T, to batcher) (requests []*store.Request) {
	deadline := time.Now().Add(time.Minute)
	terms := store.Request{Now: r.now, Clock: 1, Deadline: deadline, GiveUp: deadline}
	shared := r.item()
	oneCheck := r.oneCheck && shared.Limit.Kind != algorithm.Concurrency && r.IntN(4) > 0
	for call := range 1 + r.IntN(10) {
		group, repeats := r.group(), max(r.IntN(10)-5, 1)
		if oneCheck {
			shared.Key = fmt.Sprint(call % 8)
			shared.ID = shared.Limit.Counter(shared.Key)
			group, repeats = store.Group{Items: []store.Item{shared}}, 1+r.IntN(30)/29
		}
		if slices.ContainsFunc(group.Items, func(one store.Item) bool { return one.Limit.Kind == algorithm.Concurrency }) {
			repeats = 1 // a lease is taken once
		}
		for range repeats {
			request := terms
			request.Group = group
			request.Results = make([]store.Result, len(group.Items))
			requests = append(requests, &request)
		}
	}
	if err := to.ApplyBatch(requests...); err != nil {
		t.Fatal(err)
	}
	return requests
}
