package meter_test

import (
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
	_ "time/tzdata"

	"github.com/headgate/headgate/internal/algorithm"
	"github.com/headgate/headgate/internal/memory"
	"github.com/headgate/headgate/internal/meter"
	"github.com/headgate/headgate/internal/remote/remotetest"
	"github.com/headgate/headgate/internal/store"
	"github.com/headgate/headgate/internal/storetest"
	"github.com/headgate/headgate/internal/testenv"
)

type plainKeys struct{}

func (plainKeys) MeterKey(key string) (name, digest string) { return key, "" }

type logBuffer struct {
	sync.Mutex
	text strings.Builder
}

func (b *logBuffer) Write(p []byte) (int, error) {
	b.Lock()
	defer b.Unlock()
	return b.text.Write(p)
}

// A node meters by the month, on the clock of a synctest bubble.
type node struct {
	*testing.T
	meter    *meter.Meter
	store    *remotetest.Node
	calendar algorithm.Calendar
	log      logBuffer
}

// start keeps totals in memory if db is nil.
func start(t *testing.T, db *remotetest.Database) *node {
	n := &node{T: t, calendar: algorithm.Calendar{Unit: algorithm.Month, Zone: time.UTC}}
	var shared store.Shared
	if db != nil {
		n.store = db.NewNode(t, nil)
		shared = n.store.Store
	}
	n.meter = meter.New(shared, 0, func() int64 { return time.Now().UnixMicro() })
	n.meter.LogTo(slog.New(slog.NewTextHandler(&n.log, nil)))
	t.Cleanup(n.meter.Close)
	return n
}

func (n *node) series() meter.Series { return meter.Series{Name: "quota", Unit: n.calendar.Unit} }

func (n *node) add(key string, units int64) {
	e := meter.Entry{Series: n.series(), Keyspace: plainKeys{}, Key: key, Units: units, At: time.Now().UnixMicro()}
	e.Window.Start, e.Window.End = n.calendar.Window(e.At)
	n.meter.Add(&e)
}

func (n *node) read(which meter.Windows) (totals []meter.Total) {
	n.Helper()
	err := n.meter.Read(n.Context(), meter.Query{Series: n.series(), Zone: n.calendar.Zone, Windows: which}, func(t meter.Total) bool {
		totals = append(totals, t)
		return true
	})
	if err != nil {
		n.Fatal(err)
	}
	return totals
}

func (n *node) wantUsed(want map[string]int64) {
	n.Helper()
	got := map[string]int64{}
	for _, t := range n.read(meter.All) {
		got[t.Name] += t.Used
	}
	if !maps.Equal(got, want) {
		n.Errorf("got %v, want %v", got, want)
	}
}

func (n *node) wantLoggedOnce(text string) {
	n.Helper()
	n.log.Lock()
	defer n.log.Unlock()
	if strings.Count(n.log.text.String(), text) != 1 {
		n.Errorf("want %q once in the log:\n%s", text, &n.log.text)
	}
}

func TestTheContractOfTotals(t *testing.T) {
	storetest.RunTotals(t, memory.NewTotals(0, nil))
	storetest.RunTotals(t, new(remotetest.Database).NewNode(t, nil).Totals())
}

func TestAnotherNodeSeesATotalWithinASecond(t *testing.T) {
	testenv.OnVirtualTime(t, func(t *testing.T) {
		db := new(remotetest.Database)
		one, other := start(t, db), start(t, db)
		one.add("a", 5)
		one.add("a", -2)
		other.add("a", 1)
		one.add("refunded without its charge", -4)
		time.Sleep(time.Second)
		synctest.Wait()
		other.wantUsed(map[string]int64{"a": 4, "refunded without its charge": 0})
	})
}

func TestNothingIsLostOrCountedTwiceThroughFaults(t *testing.T) {
	testenv.OnVirtualTime(t, func(t *testing.T) {
		db, random, want := new(remotetest.Database), rand.New(rand.NewPCG(1, 2)), map[string]int64{}
		nodes := []*node{start(t, db), start(t, db), start(t, db)}
		faults := []remotetest.Faults{{}, {Down: true}, {LoseRequests: true}, {LoseReplies: true}, {RoundTrip: 300 * time.Millisecond}, {RoundTrip: 1500 * time.Millisecond}}
		for range 2000 {
			n, key, units := nodes[random.IntN(len(nodes))], fmt.Sprint(random.IntN(20)), 1+random.Int64N(100)
			if random.IntN(20) == 0 {
				n.store.Set(faults[random.IntN(len(faults))])
			}
			n.add(key, units)
			want[key] += units
			time.Sleep(time.Duration(random.IntN(200)) * time.Millisecond)
		}
		for _, n := range nodes {
			n.store.Set(remotetest.Faults{})
		}
		time.Sleep(5 * time.Second)
		start(t, db).wantUsed(want)
	})
}

func TestAnOutageIsLoggedAndSoIsWhatAStopLoses(t *testing.T) {
	testenv.OnVirtualTime(t, func(t *testing.T) {
		db := new(remotetest.Database)
		n := start(t, db)
		n.store.Set(remotetest.Faults{Down: true})
		for range 60 {
			n.add("a", 1)
			time.Sleep(time.Second)
		}
		if stats := n.meter.Stats(); stats != (meter.Stats{Pending: 2}) {
			t.Errorf("a minute of one key's charges: %+v", stats)
		}
		if n.meter.Read(t.Context(), meter.Query{Series: n.series()}, nil) == nil {
			t.Error("totals were read from a store that is down")
		}
		n.store.Set(remotetest.Faults{})
		time.Sleep(2 * time.Second)
		n.wantLoggedOnce("totals are not reaching the store")
		n.wantLoggedOnce("has every total")

		n.store.Set(remotetest.Faults{Down: true})
		n.add("lost", 1)
		n.meter.Close()
		n.wantLoggedOnce("totals=1")
		start(t, db).wantUsed(map[string]int64{"a": 60})
	})
}

func TestStoppingSendsWhatWaits(t *testing.T) {
	testenv.OnVirtualTime(t, func(t *testing.T) {
		db := new(remotetest.Database)
		meterFirst, storeFirst := start(t, db), start(t, db)
		meterFirst.add("a", 1)
		storeFirst.add("a", 2)
		synctest.Wait()
		meterFirst.meter.Close()
		storeFirst.store.Close()
		start(t, db).wantUsed(map[string]int64{"a": 3})
	})
}

func TestAFloodOfKeysIsBoundedAndReported(t *testing.T) {
	testenv.OnVirtualTime(t, func(t *testing.T) {
		n, padding := start(t, nil), strings.Repeat("x", 8<<10)
		n.add("customer", 1)
		time.Sleep(2 * time.Second)
		const rounds, each = 3, 3000
		for round := range rounds {
			for i := range each {
				n.add(fmt.Sprint(round, " ", i, padding), 1)
			}
			time.Sleep(2 * time.Second)
		}
		n.add("customer", 1)
		totals := n.read(meter.Current)
		if kept := len(totals) - 1; kept > 2100 || int64(kept)+n.meter.Stats().Dropped != rounds*each || totals[0].Used != 2 {
			t.Errorf("kept %d, with %+v; the customer has used %d", kept, n.meter.Stats(), totals[0].Used)
		}
		n.wantLoggedOnce("some use will not be billed")
	})
}

func TestARegularExportOfThePreviousWindowGetsEachOnce(t *testing.T) {
	zone, err := time.LoadLocation("America/New_York")
	if err != nil {
		t.Fatal(err)
	}
	for unit, days := range map[algorithm.CalendarUnit]int32{algorithm.Month: 31, algorithm.Week: 7, algorithm.Day: 1} {
		testenv.OnVirtualTime(t, func(t *testing.T) {
			n := start(t, nil)
			n.calendar = algorithm.Calendar{Unit: unit, Zone: zone}
			job, exported, charged := n.calendar, map[string]int64{}, map[string]int64{}
			for run := range 18 {
				// Each key is charged 1 in each run, and some windows go by without a charge.
				for day := range days {
					n.calendar.Anchor = algorithm.Anchor{Days: day}
					if unit != algorithm.Day {
						n.calendar.Anchor.Seconds = 9000 * (day % 2) // 02:30, which the clocks may skip
					}
					if key := fmt.Sprint(day); run < 15 && (run+int(day))%5 != 0 {
						n.add(key, 1)
						charged[key]++
					}
				}
				_, next := job.Window(time.Now().UnixMicro())
				time.Sleep(time.Until(time.UnixMicro(next).Add(10 * time.Minute)))
				for _, total := range n.read(meter.Previous) {
					exported[total.Name] += total.Used
				}
			}
			if !maps.Equal(exported, charged) {
				t.Errorf("unit %d: exported %v, charged %v", unit, exported, charged)
			}
		})
	}
}

func TestTotalsAreKeptFor13Windows(t *testing.T) {
	testenv.OnVirtualTime(t, func(t *testing.T) {
		n, began := start(t, nil), time.Now()
		n.add("a", 1)
		time.Sleep(time.Until(began.AddDate(0, 14, 0)) - time.Second)
		n.wantUsed(map[string]int64{"a": 1})
		time.Sleep(31 * 24 * time.Hour)
		n.wantUsed(map[string]int64{})
	})
}
