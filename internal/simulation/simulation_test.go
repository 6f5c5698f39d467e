package simulation

import (
	"encoding/json"
	"flag"
	"fmt"
	"math/rand/v2"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
	_ "time/tzdata"

	"github.com/headgate/headgate/internal/limits"
	"github.com/headgate/headgate/internal/remote/remotetest"
	"github.com/headgate/headgate/internal/testenv"
)

var (
	oneSeed  = flag.Uint64("seed", 0, "run this seed alone, and log its history")
	duration = flag.Duration("duration", 0, "go on with new seeds for this long")
)

const (
	quickSeeds = 15
	// loadTime is how long requests arrive for. The run's midnight is a third of the way in.
	loadTime = 18 * time.Second
	// longestLease is the default.
	longestLease = 15 * time.Second
)

// situations are what the runs must reach between them, or else a check was never tried.
var situations = []string{
	"a bound", "a node's share", "a tolerance", "every slot", "a lockout", "a longer lockout",
	"an exact total through faults", "an exact count through faults", "a threshold",
}

// A run is one fleet's life.
type run struct {
	*testing.T
	dice
	db        remotetest.Database
	roundTrip time.Duration
	faulty    bool
	midnight  time.Time // by the store's clock
	receiver  receiver
	reached   map[string]int

	policy     *policy
	table      table
	changes    map[string]*change // the last of each rule
	background sync.WaitGroup

	mu             sync.Mutex
	policies       []*policy
	nodes, serving []*node
	counters       []*counter
	history        []string
}

func (r *run) now() time.Duration { return time.Now().Add(r.db.Skew).Sub(r.midnight) }

func (r *run) locked(work func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	work()
}

func (r *run) note(format string, args ...any) {
	r.history = append(r.history, fmt.Sprint(r.now(), " ", fmt.Sprintf(format, args...)))
}

func (r *run) fail(format string, args ...any) {
	r.Errorf("at %v: %s", r.now(), fmt.Sprintf(format, args...))
}

func (r *run) must(err error) {
	if r.Helper(); err != nil {
		r.Fatal(err)
	}
}

func (r *run) reach(situation string, reached bool) {
	if reached {
		r.reached[situation]++
	}
}

func simulate(t *testing.T, seed uint64, reached map[string]int) {
	r := &run{T: t, dice: dice{rand.New(rand.NewPCG(seed, 0))}, reached: reached, changes: map[string]*change{}}
	zone, err := time.LoadLocation(pick(r.dice, "UTC", "Asia/Kolkata", "America/New_York"))
	r.must(err)
	r.midnight = time.Date(2000, time.May, 1, 0, 0, 0, 0, zone) // a Monday, so days, weeks and months all end
	r.db.Skew, r.db.ByKey = time.Until(r.midnight)-loadTime/3-2*time.Second, r.oneIn(2)
	r.roundTrip, r.faulty = pick(r.dice, 0, 2*time.Millisecond, 20*time.Millisecond), !r.oneIn(3)
	r.policy, r.table = randomPolicy(r.dice, zone), randomTable(r.dice)
	r.policies = []*policy{r.policy}
	r.note("round trips of %v; a partition for each key: %v\n%v%v", r.roundTrip, r.db.ByKey, r.policy, r.table)
	t.Cleanup(func() {
		if t.Failed() || *oneSeed != 0 {
			t.Logf("go test ./internal/simulation -run Fleet -v -seed %d\n%s", seed, strings.Join(r.history, "\n"))
		}
		time.Sleep(2 * time.Minute) // for calls that outlast their store
	})
	for range 1 + r.IntN(3) {
		r.startNode()
	}
	time.Sleep(time.Second)
	r.load()
	r.background.Wait()
	r.check()
}

// load sends bursts of requests, between the things that happen to a fleet.
func (r *run) load() {
	for end := r.now() + loadTime; r.now() < end; time.Sleep(r.upTo(400 * time.Millisecond)) {
		synctest.Wait()
		switch n := r.IntN(100); {
		case n < 3:
			next := r.policy.edited(r.dice)
			r.locked(func() { r.policy, r.policies = next, append(r.policies, next) })
			r.note("the policy is now\n%v", r.policy)
		case n < 5:
			r.table = randomTable(r.dice)
			r.note("the table is now\n%v", r.table)
		case n < 9:
			r.operate()
		case n < 10:
			r.breakReceiver()
		case n < 14 && r.faulty:
			r.breakLinks()
		case n < 15 && r.faulty:
			r.replaceNode(r.oneIn(2))
		case n > 60:
			r.catchUp(pick(r.dice, r.serving...))
		}
		for range pick(r.dice, 1, 2, 4, 12) {
			n, q := pick(r.dice, r.serving...), randomRequest(r.dice)
			r.locked(func() { r.serve(n, q) })
			synctest.Wait()
		}
	}
}

func (r *run) check() {
	// Without faults a slot is free at once, and its lease must not hide a leak.
	if time.Sleep(time.Second); r.faulty {
		time.Sleep(longestLease)
	}
	r.checkSlotsAreFree()
	pending := func() (events int) {
		for _, n := range r.serving {
			events += n.sender.Stats().Pending
		}
		return events
	}
	time.Sleep(5 * time.Second)
	for end := r.now() + 2*time.Minute; pending() > 0; time.Sleep(time.Second) {
		if r.now() > end {
			r.fail("events: %d are still undelivered", pending())
			break
		}
	}
	synctest.Wait()
	r.checkDeliveries()
	for _, c := range r.counters {
		if c.rule.is(limits.Concurrency) {
			r.checkHolders(c)
			continue
		}
		r.checkBound(c)
		if c.rule.blockFor != nil && !c.rule.countsFailures && !c.rule.perNode && !c.isTolerant() {
			r.checkLockouts(c)
		}
		if c.rule.calendar != "" && !c.rule.perNode {
			r.checkCount(c)
		}
		if c.rule.metered {
			r.checkTotals(c)
		}
		if c.rule.notify != nil {
			r.checkThresholds(c)
		}
	}
}

func TestAFleetKeepsItsGuarantees(t *testing.T) {
	reached, runs := map[string]int{}, 0
	play := func(seed uint64) {
		runs++
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			testenv.OnVirtualTime(t, func(t *testing.T) { simulate(t, seed, reached) })
		})
	}
	if *oneSeed != 0 {
		play(*oneSeed)
		t.Log("it reached ", reached)
		return
	}
	for seed := range uint64(quickSeeds) {
		play(1 + seed)
	}
	for _, text := range regexp.MustCompile(`(?m)^\d+`).FindAllString(testenv.Read(t, "internal/simulation/testdata/seeds.txt"), -1) {
		seed, _ := strconv.ParseUint(text, 10, 64) // it is all digits
		play(seed)
	}
	for end := time.Now().Add(*duration); time.Now().Before(end); {
		play(rand.Uint64N(1e9))
	}
	t.Logf("%d runs reached %v", runs, reached)
	for _, situation := range situations {
		if reached[situation] == 0 {
			t.Errorf("no run reached %s", situation)
		}
	}
}

// The schema is held to the parser's list of fields by a test of package rules.
func TestThePoliciesHaveEveryRuleField(t *testing.T) {
	var schema struct {
		Defs struct {
			Rule struct{ Properties map[string]any }
		} `json:"$defs"`
	}
	if err := json.Unmarshal([]byte(testenv.Read(t, "policy/schema.json")), &schema); err != nil || len(schema.Defs.Rule.Properties) == 0 {
		t.Fatal("the schema has no rule fields: ", err)
	}
	unused, d := schema.Defs.Rule.Properties, dice{rand.New(rand.NewPCG(1, 0))}
	for range 1000 {
		for _, field := range randomRule(d, "r").fields(time.UTC) {
			name, _, _ := strings.Cut(field, ":")
			delete(unused, name)
		}
	}
	for name := range unused {
		t.Errorf("no random rule has %s: add it to randomRule, and its meaning to the model", name)
	}
}
