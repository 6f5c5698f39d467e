package ops

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/redistest"
	"github.com/headgate/headgate/internal/rules"
	"github.com/headgate/headgate/internal/store"
	"github.com/headgate/headgate/internal/testenv"
)

func TestAChangeEndsOnTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := Local(t.Context())
		mustMake(t, a, block(a, "k"), 7*24*time.Hour)
		if _, reach := mustMake(t, a, block(a, "k"), 90*time.Second); reach != ThisNode {
			t.Errorf("reach: %s", reach)
		}
		time.Sleep(89 * time.Second)
		if got := a.Snapshot().OnKey("api", "k", apiLimit).BlockedFor; got != time.Second || blocked(a, "other") {
			t.Errorf("blocked for %v", got)
		}
		time.Sleep(time.Second)
		if synctest.Wait(); a.Snapshot() != nil {
			t.Errorf("still in force: %v", a.Snapshot().Changes())
		}
	})
}

func TestTheSwitchOverEverythingOnlyLoosens(t *testing.T) {
	a := Local(t.Context())
	mustMake(t, a, Change{Kind: Mode, Rule: "promoted", Mode: "enforce"}, time.Hour)
	if got := a.Snapshot().Mode("promoted", rules.Off); got != rules.Enforce {
		t.Errorf("a rule that was switched on is %v", got)
	}
	mustMake(t, a, Change{Kind: Mode, Rule: Everything, Mode: "shadow"}, time.Hour)
	if f := a.Snapshot(); f.Mode("promoted", rules.Off) != rules.Shadow || f.Mode("a", rules.Enforce) != rules.Shadow || f.Mode("a", rules.Off) != rules.Off {
		t.Error("shadow for everything must leave what is off alone, and enforce nothing")
	}
}

func TestAnOverrideFollowsAnEditedRule(t *testing.T) {
	a := Local(t.Context())
	mustMake(t, a, Change{Kind: Override, Rule: "api", Subject: a.Subject(counter("api", "k")), Numbers: &Numbers{50, 1_000_000, 500}}, time.Hour)
	for stated, want := range map[headgate.Limit]string{
		apiLimit.WithFailureMode(headgate.FailClosed):                                "50/s, burst 500",
		headgate.TokenBucket("api", headgate.Per(600, time.Minute), 100):             "3000/min, burst 500",
		headgate.SlidingLog("api", headgate.Per(1, 100*time.Millisecond)):            "5/100ms",
		headgate.SlidingLog("api", headgate.Per(1, 1000*time.Hour)):                  "1/1000h", // past a log's bound
		headgate.FixedWindow("api", headgate.PerCalendar(1, headgate.Day, time.UTC)): "4320000/day",
	} {
		got := a.Snapshot().OnKey("api", "k", stated).Limit
		if LimitOf(got).String() != want || got.FailureMode() != stated.FailureMode() || !LimitOf(got).SharesCounters(LimitOf(stated)) {
			t.Errorf("%v became %v, want %s", stated, got, want)
		}
	}
}

func TestAFullListStillTakesASwitch(t *testing.T) {
	a := Local(t.Context())
	for i := range MaxChanges - 1 {
		a.changes.keep(entry{Record: store.Record{Name: strconv.Itoa(i), Expires: a.clock.now() + 3_600_000}})
	}
	if a.HasRoom([]Change{block(a, "a"), block(a, "b")}) || !a.HasRoom([]Change{block(a, "a")}) {
		t.Error("there is room for exactly one")
	}
	mustMake(t, a, block(a, "a"), time.Hour)
	if _, _, err := a.Make(t.Context(), block(a, "b"), time.Hour); !errors.Is(err, ErrFull) || blocked(a, "b") {
		t.Errorf("one too many: %v", err)
	}
	mustMake(t, a, block(a, "a"), 2*time.Hour)
	mustMake(t, a, Change{Kind: Mode, Rule: Everything, Mode: "off"}, time.Hour)
}

func TestChangesOutliveTheStoreAndTheNodes(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	a, first := onRedis(t, server.URL())
	b, second := onRedis(t, server.URL())
	kept, _ := mustMake(t, a, block(a, "kept"), time.Hour)
	undone, _ := mustMake(t, a, block(a, "undone"), time.Hour)
	testenv.Await(t, "the other node to follow", func() bool { return blocked(b, "kept") && blocked(b, "undone") })

	server.Kill()
	if _, reach := mustMake(t, a, block(a, "in the outage"), time.Hour); reach != Pending || !blocked(a, "in the outage") {
		t.Fatalf("a change in an outage is %s", reach)
	}
	if reach, err := a.Undo(t.Context(), undone); reach != Pending || err != nil || blocked(a, "undone") {
		t.Fatalf("an undoing in an outage is %s, %v", reach, err)
	}
	if b.Sync(t.Context()) == nil || !blocked(b, "kept") {
		t.Fatal("the outage ended a change")
	}

	server.Restart()
	testenv.Await(t, "the other node to catch up", func() bool { return blocked(b, "in the outage") && !blocked(b, "undone") })
	mustSync(t, a)
	first.Close()
	second.Close()
	c, _ := onRedis(t, server.URL())
	mustSync(t, c)
	if got, _ := c.Snapshot().Find(kept); !got.Ends.Equal(kept.Ends) || !blocked(c, "in the outage") || blocked(c, "undone") {
		t.Errorf("a new node found %v", c.Snapshot().Changes())
	}
	testenv.Await(t, "a closed store's desk to go", func() bool { _, there := agents.Load(a.records); return !there })
}

// sharedRecords is a store.Records on virtual time, whose clock is an hour ahead.
type sharedRecords struct {
	store.Shared
	closed chan struct{}
	nodes  int

	mu    sync.Mutex
	lists map[string]map[string]store.Record
	posts int
}

func (b *sharedRecords) Records() store.Records   { return b }
func (b *sharedRecords) Digest(key string) string { return localDigest(key) }
func (b *sharedRecords) Nodes() int               { return b.nodes }
func (b *sharedRecords) Degraded() bool           { return false }
func (b *sharedRecords) Closed() <-chan struct{}  { return b.closed }

func (b *sharedRecords) Post(_ context.Context, list store.List, records ...store.Record) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.posts++; b.lists[list.Name] == nil {
		b.lists[list.Name] = map[string]store.Record{}
	}
	for _, r := range records {
		b.lists[list.Name][r.Name] = r
	}
	return nil
}

func (b *sharedRecords) Read(_ context.Context, list store.List, _ string) (store.Page, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	page := store.Page{Now: time.Now().Add(time.Hour).UnixMilli(), Revision: strconv.Itoa(b.posts)}
	for _, r := range b.lists[list.Name] {
		if r.Expires > page.Now {
			page.Records = append(page.Records, r)
		}
	}
	return page, nil
}

func TestThePromisedDelays(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		records := &sharedRecords{closed: make(chan struct{}), lists: map[string]map[string]store.Record{}}
		defer close(records.closed)
		a, b := join(records), join(records)
		time.Sleep(time.Millisecond)

		mustMake(t, a, block(a, "k"), time.Minute)
		b.Refuse(counter("api", "k"), "blocked", false)
		time.Sleep(time.Second)
		if got := b.Snapshot().OnKey("api", "k", apiLimit).BlockedFor; got != 59*time.Second {
			t.Errorf("after a second the other node blocks for %v", got)
		}
		time.Sleep(2 * time.Second)
		keys, _ := a.Top(t.Context())
		traffic, _ := a.Traffic(t.Context())
		if len(keys) != 1 || traffic.Rules["api"]["refused"][TrafficSteps-1] != 1 {
			t.Errorf("after three seconds the first node sees %v and %v", keys, traffic)
		}

		time.Sleep(15 * time.Minute)
		if keys, _ := a.Top(t.Context()); len(keys) != 1 || keys[0].Counts[15] != 1 {
			t.Errorf("after 15 minutes: %v", keys)
		}
		time.Sleep(time.Minute)
		keys, _ = a.Top(t.Context())
		if traffic, _ = a.Traffic(t.Context()); len(keys)+len(traffic.Rules) != 0 {
			t.Errorf("after 16 minutes: %v and %v", keys, traffic)
		}
	})
}

func TestReportsShrinkToFit(t *testing.T) {
	for _, c := range []struct{ nodes, ruleBytes, want int }{{20, 10, 200}, {80, 10, 50}, {1000, 10, 20}, {1, 2000, 100}} {
		synctest.Test(t, func(t *testing.T) {
			records := &sharedRecords{closed: make(chan struct{}), nodes: c.nodes, lists: map[string]map[string]store.Record{}}
			defer close(records.closed)
			a, b := join(records), join(records)
			for i := range 250 {
				b.Refuse(counter(strings.Repeat("r", c.ruleBytes), strconv.Itoa(i)), "over_limit", false)
			}
			time.Sleep(3 * time.Second)
			if keys, _ := a.Top(t.Context()); len(keys) != c.want {
				t.Errorf("%+v: %d keys were reported", c, len(keys))
			}
		})
	}
}
