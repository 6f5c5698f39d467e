package memory

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/headgate/headgate/internal/algorithm"
)

func TestTableAgreesWithAMap(t *testing.T) {
	// Small tables wrap round at their end most often.
	for _, hashes := range []uint64{3, 20, 1500} {
		var (
			subject table
			model   = map[entryID]int64{}
			random  = rand.New(rand.NewPCG(1, 2))
			odd     = random.Uint64() | 1
		)
		for step := range int64(100_000) {
			id := entryID{hash: (1 + random.Uint64N(hashes)) * odd, tag: random.Uint64N(2)}
			e, index := subject.find(id)
			want, known := model[id]
			if (e != nil) != known || (known && e.rest != want) {
				t.Fatalf("%d hashes, step %d: found %+v, want %d, %v", hashes, step, e, want, known)
			}
			switch shrinking := step >= 50_000; {
			case known && (shrinking || random.IntN(4) == 0):
				subject.remove(index)
				subject.shrink()
				delete(model, id)
			case !known && !shrinking:
				subject.insert(id).rest, model[id] = step, step
			}
		}
		if len(model) != 0 || subject.slots != nil {
			t.Errorf("%d keys are left, in %d slots", len(model), len(subject.slots))
		}
	}
}

func TestATableTakesNoMoreThanIsCountedAndSeldomResizes(t *testing.T) {
	const most = 10_000
	var (
		subject table
		random  = rand.New(rand.NewPCG(1, 2))
		ids     []entryID
		size    int
		moved   int
	)
	check := func() {
		if len(subject.slots) != size {
			size, moved = len(subject.slots), moved+subject.count
		}
		if held, counted := int64(size)*int64(entrySize), int64(subject.count)*entryBytes+shardSlack; held > counted {
			t.Fatalf("%d entries take %d bytes, and count as %d", subject.count, held, counted)
		}
	}
	add := func() {
		ids = append(ids, entryID{hash: random.Uint64() | 1})
		subject.insert(ids[len(ids)-1])
		check()
	}
	remove := func() {
		_, index := subject.find(ids[0])
		subject.remove(index)
		subject.shrink()
		ids = ids[1:]
		check()
	}
	// Each step wavers, as a size at the edge of a resize would.
	for _, steps := range [][]func(){{add, remove, add}, {remove, add, remove}} {
		moved = 0
		for range most {
			for _, step := range steps {
				step()
			}
		}
		if moved > 10*most {
			t.Errorf("resizing moved each entry %d times", moved/most)
		}
	}
}

func TestAnEntryHoldsTheLargestState(t *testing.T) {
	id := entryID{math.MaxUint64, tagMask}
	limit := algorithm.Limit{Kind: algorithm.Concurrency, Capacity: 1e15}
	for _, at := range []int64{-1 << 60, 0, 1 << 60} {
		want := algorithm.State{At: at, Expires: at + algorithm.MaxWait, Units: algorithm.MaxUnits, Rest: math.MaxInt64}
		e := new(table).insert(id)
		e.set(&limit, want)
		if part := e.capacity().value() / 1e15; e.state() != want || e.id() != id || e.kind() != limit.Kind || part < 0.8 || part > 1 {
			t.Errorf("%+v, %+v, kind %d, capacity %g", e.state(), e.id(), e.kind(), e.capacity().value())
		}
	}
}
