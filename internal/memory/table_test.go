package memory

import (
	"math/rand/v2"
	"testing"
	"time"
	"unsafe"
)

func TestTableAgreesWithAMap(t *testing.T) {
	var (
		subject table
		model   = map[slotID]int64{}
		random  = rand.New(rand.NewPCG(1, 2))
	)
	for step := range int64(100_000) {
		// Few hashes, so that chains are shared; growing first, then shrinking.
		id := slotID{hash: random.Uint64N(1500) * 0x9e3779b97f4a7c15, tag: uint16(random.IntN(2))}
		e, index := subject.find(id)
		want, known := model[id]
		if (e != nil) != known || (known && e.Units != want) {
			t.Fatalf("step %d: found %+v, want %d, %v", step, e, want, known)
		}
		switch shrinking := step >= 50_000; {
		case known && (shrinking || random.IntN(4) == 0):
			subject.remove(index)
			delete(model, id)
		case !known && !shrinking:
			e, _ = subject.insert(id)
			e.Units, model[id] = step, step
		}
	}
	if len(model) != 0 || subject.entries.pages != nil || subject.chains.pages != nil {
		t.Errorf("%d keys are left, on %d and %d pages", len(model), len(subject.entries.pages), len(subject.chains.pages))
	}
}

func TestShardsShareNoCacheLine(t *testing.T) {
	if size := unsafe.Sizeof(shard{}); unsafe.Sizeof(uintptr(0)) == 8 && size%64 != 0 {
		t.Errorf("a shard takes %d bytes", size)
	}
}

func TestClockFollowsAStepOfTheWall(t *testing.T) {
	var c clock
	c.start(nil)
	c.wallStart.Add(int64(time.Hour)) // as if the wall clock had since gone back
	if ahead := time.Until(time.UnixMicro(c.now())); ahead > time.Minute {
		t.Errorf("the clock is %v ahead", ahead)
	}
}
