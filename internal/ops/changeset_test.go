package ops

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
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
	"github.com/headgate/headgate/redisstore"
)

func TestAChangeEndsOnTime(t *testing.T) {
	testenv.OnVirtualTime(t, func(t *testing.T) {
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
			t.Errorf("still in force: %v", a.Changes())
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

func override(a *Agent, key string) Change {
	return Change{Kind: Override, Rule: "api", Subject: a.Subject(counter("api", key))}
}

func TestUndoneOverridesFreeTheirRoomAndABlockAlwaysHasSome(t *testing.T) {
	t.Parallel()
	const year = 366 * 24 * time.Hour
	url := redistest.Start(t).URL()
	a, _ := onRedis(t, url)
	made := make([]Change, MaxOverrides)
	for i := range made {
		made[i], _ = mustMake(t, a, override(a, strconv.Itoa(i)), year)
	}
	mustSync(t, a)
	b, _ := onRedis(t, url)
	mustSync(t, b)
	wantFull := func() {
		t.Helper()
		if _, _, err := b.Make(t.Context(), override(b, "one more"), year); !errors.Is(err, ErrFull) {
			t.Fatalf("one override too many: %v", err)
		}
	}
	wantFull()
	mustMake(t, b, override(b, "1999"), time.Hour)
	mustMake(t, b, Change{Kind: Mode, Rule: "other", Mode: "off"}, time.Hour)
	for i := range MaxOverrides + 1 {
		mustMake(t, b, block(b, strconv.Itoa(i)), year)
	}
	for _, c := range made[:100] {
		if _, err := a.Undo(t.Context(), c); err != nil {
			t.Fatal(err)
		}
	}
	mustSync(t, a)
	mustSync(t, b)
	for i := range 100 {
		mustMake(t, b, override(b, "new "+strconv.Itoa(i)), year)
	}
	wantFull()
	mustSync(t, b)
	mustSync(t, a)
	if got := a.Snapshot().Counts(); got != (Counts{Overrides: MaxOverrides, Blocks: MaxOverrides + 1, Modes: 1}) {
		t.Errorf("in force: %+v", got)
	}
}

// countedRecords counts the records that are read.
type countedRecords struct {
	store.Records
	read int
}

func (r *countedRecords) Read(ctx context.Context, list store.List, revision string) (store.Page, error) {
	page, err := r.Records.Read(ctx, list, revision)
	r.read += len(page.Records)
	return page, err
}

// unpolled returns an Agent that calls the store only when the test does.
func unpolled(t *testing.T, server *redistest.Server) (*Agent, *countedRecords) {
	shared, err := redisstore.Open(server.URL(), redisstore.Options{Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		t.Fatal(err)
	}
	a, records := newAgent(localDigest), &countedRecords{Records: shared.Shared(store.Seal{}).Records()}
	a.records = records
	t.Cleanup(func() {
		a.changes.stop()
		shared.Close()
	})
	mustSync(t, a)
	return a, records
}

func TestAChangeCostsNoReadingOfTheOthers(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	maker, made := unpolled(t, server)
	follower, followed := unpolled(t, server)
	for i := range 1100 { // more than the journal holds
		mustMake(t, maker, override(maker, strconv.Itoa(i)), time.Hour)
	}
	mustSync(t, maker)
	if mustSync(t, follower); follower.Snapshot().Counts().Overrides != 1100 || server.Do("hlen", "headgate:1:{list:changes}:journal").(int64) > 1001 {
		t.Fatalf("a node that fell behind the journal has %+v", follower.Snapshot().Counts())
	}
	untouched := follower.Snapshot().keys["api"].ofKey(localDigest("7"))
	step := func(key string, mostRead int) {
		t.Helper()
		made.read, followed.read = 0, 0
		mustMake(t, maker, block(maker, key), time.Hour)
		mustSync(t, maker)
		if mustSync(t, follower); !blocked(follower, key) || made.read > mostRead || followed.read > mostRead {
			t.Errorf("blocking %s read %d and %d records", key, made.read, followed.read)
		}
	}
	step("a", 1)

	// The first release writes a record and a revision, and no journal.
	c := block(maker, "by an older node")
	c.Ends = maker.Now().Add(time.Hour)
	server.Do("hset", "headgate:1:{list:changes}", "", "unjournaled", c.name(), fmt.Sprint(1, " ", c.Ends.UnixMilli(), " ", encode(c)))
	if step("b", 1200); !blocked(follower, "by an older node") {
		t.Error("a change that is not in the journal was missed")
	}
	step("c", 1)
	if follower.Snapshot().keys["api"].ofKey(localDigest("7")) != untouched {
		t.Error("another key's change was built again")
	}

	server.Do("flushall")
	mustSync(t, follower)
	if late, _ := unpolled(t, server); late.Snapshot().Counts() != maker.Snapshot().Counts() {
		t.Errorf("after a flush the store has %+v", late.Snapshot().Counts())
	}
}

func TestAnUndoNeverLiftsANewerChange(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	a, _ := unpolled(t, server)
	b, _ := unpolled(t, server)
	first, _ := mustMake(t, a, block(a, "k"), time.Hour)
	testenv.Await(t, "the clock to move on", func() bool { return b.Sync(t.Context()) == nil && b.Now().Sub(first.Made) > time.Millisecond })
	mustMake(t, b, block(b, "k"), 2*time.Hour)
	mustSync(t, b)
	for _, when := range []string{"before it has heard of it", "after"} {
		if _, err := a.Undo(t.Context(), first); !errors.Is(err, ErrReplaced) {
			t.Errorf("%s: %v", when, err)
		}
		if mustSync(t, b); !blocked(a, "k") || !blocked(b, "k") {
			t.Errorf("%s, the newer block was lifted", when)
		}
	}
}

func TestBlocksOfNetworks(t *testing.T) {
	testenv.OnVirtualTime(t, func(t *testing.T) {
		a := Local(t.Context())
		for network, lasts := range map[string]time.Duration{"203.0.113.9/24": time.Hour, "203.0.113.9/32": 2 * time.Hour, "2001:db8::/32": time.Minute} {
			mustMake(t, a, BlockOf(netip.MustParsePrefix(network)), lasts)
		}
		want := func(blockedFor map[string]time.Duration) {
			t.Helper()
			for address, want := range blockedFor {
				client, _ := rules.ParseNetwork(address)
				if got := a.Snapshot().BlockedFor(client); got != want {
					t.Errorf("%q is blocked for %v, want %v", address, got, want)
				}
			}
		}
		want(map[string]time.Duration{"203.0.113.9": 2 * time.Hour, "203.0.113.255": time.Hour, "203.0.114.0": 0, "2001:db8:f::1": time.Minute, "cb00:7109::": 0, "": 0})
		want(map[string]time.Duration{"64:ff9b::203.0.113.1": time.Hour, "203.0.113.8/29": time.Hour, "203.0.112.0/23": 0})
		mustMake(t, a, Change{Kind: Mode, Rule: Everything, Mode: "shadow"}, time.Minute)
		want(map[string]time.Duration{"203.0.113.9": 0})
		time.Sleep(time.Hour)
		synctest.Wait()
		want(map[string]time.Duration{"203.0.113.9": time.Hour, "203.0.113.255": 0, "2001:db8:f::1": 0})
	})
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
	if !a.SpreadOf(block(a, "in the outage"), []Node{{}}).Pending || a.SpreadOf(kept, []Node{{}}).Pending || len(a.PendingUndos()) != 1 {
		t.Error("what was done in the outage must be marked as pending, and nothing else")
	}
	if b.Sync(t.Context()) == nil || !blocked(b, "kept") {
		t.Fatal("the outage ended a change")
	}

	server.Restart()
	testenv.Await(t, "the other node to catch up", func() bool { return blocked(b, "in the outage") && !blocked(b, "undone") })
	mustSync(t, a)
	if a.SpreadOf(block(a, "in the outage"), []Node{{}}).Pending || len(a.PendingUndos()) != 0 {
		t.Error("still pending after the outage")
	}
	first.Close()
	second.Close()
	c, _ := onRedis(t, server.URL())
	mustSync(t, c)
	if got, _ := c.Find(kept); !got.Ends.Equal(kept.Ends) || !blocked(c, "in the outage") || blocked(c, "undone") {
		t.Errorf("a new node found %v", c.Changes())
	}
	testenv.Await(t, "a closed store's Agent to go", func() bool { _, there := agents.Load(a.records); return !there })
}

// sharedRecords is a store.Records on virtual time, whose clock is an hour ahead.
type sharedRecords struct {
	store.Shared
	onClose []func(context.Context)
	nodes   int

	mu    sync.Mutex
	lists map[string]map[string]store.Record
	posts int
}

func (s *sharedRecords) Records() store.Records      { return s }
func (s *sharedRecords) Digest(key string) string    { return localDigest(key) }
func (s *sharedRecords) Nodes() int                  { return s.nodes }
func (s *sharedRecords) Degraded() bool              { return false }
func (s *sharedRecords) AwaitJoined(context.Context) {}

func (s *sharedRecords) OnClose(work func(context.Context)) { s.onClose = append(s.onClose, work) }

func (s *sharedRecords) close() {
	for _, work := range s.onClose {
		work(context.Background())
	}
}

func (s *sharedRecords) Post(_ context.Context, list store.List, records ...store.Record) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.posts++; s.lists[list.Name] == nil {
		s.lists[list.Name] = map[string]store.Record{}
	}
	for _, r := range records {
		s.lists[list.Name][r.Name] = r
	}
	return nil
}

func (s *sharedRecords) Read(_ context.Context, list store.List, _ string) (store.Page, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	page := store.Page{Now: time.Now().Add(time.Hour).UnixMilli(), Revision: strconv.Itoa(s.posts)}
	for _, r := range s.lists[list.Name] {
		if r.Expires > page.Now {
			page.Records = append(page.Records, r)
		}
	}
	return page, nil
}

func TestThePromisedDelays(t *testing.T) {
	testenv.OnVirtualTime(t, func(t *testing.T) {
		records := &sharedRecords{lists: map[string]map[string]store.Record{}}
		defer records.close()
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
		testenv.OnVirtualTime(t, func(t *testing.T) {
			records := &sharedRecords{nodes: c.nodes, lists: map[string]map[string]store.Record{}}
			defer records.close()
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
