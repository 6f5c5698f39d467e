package ops

import (
	"runtime"
	"strconv"
	"testing"
	"time"

	"github.com/headgate/headgate/internal/redistest"
	"github.com/headgate/headgate/internal/rules"
	"github.com/headgate/headgate/internal/testenv"
)

func heapBytes() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestAHeavyKeyIsFirstAmongFiveMillion(t *testing.T) {
	a, before := Local(t.Context()), heapBytes()
	a.Refuse(counter("login", "quiet"), "over_limit", false)
	for i := range 5_000_000 {
		a.Refuse(counter("api", "key-"+strconv.Itoa(i)), "over_limit", false)
		if i > 1_000_000 && i%1000 == 0 {
			a.Refuse(counter("api", "heavy"), "over_limit", false)
		}
	}
	if grown := heapBytes() - before; grown > 4<<20 {
		t.Errorf("the heap grew by %d bytes", grown)
	}
	keys, _ := a.Top(t.Context())
	if first := keys[0]; first.Masked != rules.Mask("heavy") || first.Refusals() != 3999 {
		t.Errorf("first is %s, with %d", first.Masked, first.Refusals())
	}
	if report := a.ownTop(a.Now(), 2); report.Keys[1].Masked != rules.Mask("quiet") {
		t.Errorf("the flood hid another rule's key: %v", report)
	}
}

func TestRulesPastTheirOwnSketchesAreListed(t *testing.T) {
	a := Local(t.Context())
	for i := range 3 * maxSketches {
		a.Refuse(counter("rule"+strconv.Itoa(i), "k"), "over_limit", false)
	}
	if keys, _ := a.Top(t.Context()); len(keys) != 3*maxSketches {
		t.Errorf("%d are listed", len(keys))
	}
}

func TestRefusalsAddUpAcrossNodesAndOutliveThem(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	a, _ := onRedis(t, server.URL())
	b, gone := onRedis(t, server.URL())
	a.Refuse(counter("api", "k"), "over_limit", false)
	b.Refuse(counter("api", "k"), "over_limit", false)
	b.Refuse(counter("other", "k"), "blocked", true)
	listed := func() bool {
		keys, _ := a.Top(t.Context())
		return len(keys) == 2 && keys[0].Refusals() == 2 && keys[1].Shadow && keys[1].Reason == "blocked"
	}
	testenv.Await(t, "both nodes' refusals", listed)
	gone.Close()
	testenv.Await(t, "them to stay", listed)
}

func TestAnAdmittedRequestAllocatesNothing(t *testing.T) {
	a := Local(t.Context())
	mustMake(t, a, block(a, "k"), time.Hour)
	if allocations := testing.AllocsPerRun(100, func() { admit(a, "untouched") }); allocations != 0 {
		t.Errorf("%v allocations", allocations)
	}
}

func admit(a *Agent, rule string) {
	if changes := a.Snapshot(); changes != nil {
		changes.Mode(rule, rules.Enforce)
		changes.OnKey(rule, "sk_live_0123456789abcdef", apiLimit)
	}
	a.Count(Everything, Admitted)
	a.Count(rule, Admitted)
}

func BenchmarkAdmitted(b *testing.B) {
	a := Local(b.Context())
	admit(a, "api")
	a.sample()
	run := func(b *testing.B) {
		for b.Loop() {
			admit(a, "api")
		}
	}
	b.Run("no change", run)
	mustMake(b, a, block(a, "k"), time.Hour)
	b.Run("another key of the rule is blocked", run)
}

func BenchmarkRefused(b *testing.B) {
	a := Local(b.Context())
	for b.Loop() {
		a.Refuse(counter("api", "sk_live_0123456789abcdef"), "over_limit", false)
	}
}
