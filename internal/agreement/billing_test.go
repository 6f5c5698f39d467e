package agreement_test

import (
	"cmp"
	"encoding/csv"
	"encoding/json"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/filestore"
	"github.com/headgate/headgate/internal/admin"
	"github.com/headgate/headgate/internal/meter"
	"github.com/headgate/headgate/internal/ops"
	"github.com/headgate/headgate/internal/pgtest"
	"github.com/headgate/headgate/internal/redistest"
	"github.com/headgate/headgate/internal/rules"
	"github.com/headgate/headgate/internal/server"
	"github.com/headgate/headgate/internal/storetest"
	"github.com/headgate/headgate/internal/testenv"
	"github.com/headgate/headgate/pgstore"
	"github.com/headgate/headgate/redisstore"
)

var (
	silent = slog.New(slog.DiscardHandler)

	// The 14 months hold a February of 28 days and one of 29. The outage spans the end of a 30-day month.
	billingStart, billingEnd = utcDate(2027, 1, 1), utcDate(2028, 3, 1)
	outageStart, outageEnd   = utcDate(2027, 6, 27), utcDate(2027, 7, 3)
	restartAt                = utcDate(2027, 10, 20)

	billingZones = []string{"UTC", "America/New_York", "Asia/Kolkata", "Pacific/Auckland"}
	planLimits   = map[string]int64{"free": 100, "pro": 250, "enterprise": 120}
)

func utcDate(year, month, day int) time.Time {
	return time.Date(year, time.Month(month), day, 0, 0, 0, 0, time.UTC)
}

type closingStore interface {
	headgate.Store
	Close() error
}

// A billingStore is one kind of store. Only a shared one has an outage, and memory has no open.
type billingStore struct {
	open             func() (closingStore, error)
	cutOff, takeBack func()
}

func redisBilling(url string, servers ...*redistest.Server) billingStore {
	each := func(args ...any) {
		for _, s := range servers {
			s.Do(args...)
		}
	}
	each("acl", "setuser", "app", "on", ">pass", "~*", "+@all")
	return billingStore{
		open:     func() (closingStore, error) { return redisstore.Open(url, redisstore.Options{Logger: silent}) },
		cutOff:   func() { each("acl", "setuser", "app", "off"); each("client", "kill", "user", "app") },
		takeBack: func() { each("acl", "setuser", "app", "on") },
	}
}

func TestFourteenMonthsOfBilling(t *testing.T) {
	for name, start := range map[string]func(t *testing.T) billingStore{
		"memory": func(*testing.T) billingStore { return billingStore{} },
		"state directory": func(t *testing.T) billingStore {
			dir := t.TempDir()
			return billingStore{open: func() (closingStore, error) { return filestore.Open(dir, filestore.Options{Logger: silent}) }}
		},
		"Redis": func(t *testing.T) billingStore {
			s := redistest.Start(t)
			return redisBilling("redis://app:pass@"+s.Addr, s)
		},
		"Redis Cluster": func(t *testing.T) billingStore {
			c := redistest.StartCluster(t)
			return redisBilling("redis+cluster://app:pass@"+c.Addrs()[0], c.Primaries...)
		},
		"PostgreSQL": func(t *testing.T) billingStore {
			s := pgtest.Start(t)
			return billingStore{func() (closingStore, error) { return pgstore.Open(s.URL(), pgstore.Options{Logger: silent}) }, s.Stop, s.Restart}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			runBilling(t, start(t))
		})
	}
}

// A tenant works out its windows with package time alone.
type tenant struct {
	name, rule, since, plan string
	zone                    *time.Location
	day, hour               int
}

// edge is when the window starts that is some months after billingStart.
func (c *tenant) edge(months int) time.Time {
	last := billingStart.AddDate(0, months+1, -1)
	return time.Date(last.Year(), last.Month(), min(c.day, last.Day()), c.hour, 0, 0, 0, c.zone)
}

func (c *tenant) window(at time.Time) billedWindow {
	months := -2
	for !c.edge(months + 1).After(at) {
		months++
	}
	return billedWindow{c.name, c.edge(months).Format(time.RFC3339), c.edge(months + 1).Format(time.RFC3339)}
}

type billedWindow struct{ key, start, end string }

type billedTotal struct{ used, limit int64 }

type billingEvent struct {
	at time.Time
	do func()
}

// A billingRun is a fleet, and the test's own sums of what it admitted.
type billingRun struct {
	*testing.T
	billingStore
	clock   storetest.Clock
	random  *rand.Rand
	policy  string
	tenants []*tenant
	events  []billingEvent // in order
	nodes   []*billingNode

	totals map[billedWindow]billedTotal
	// inexact holds the windows that were charged without the store, whose counters may be short.
	inexact  map[billedWindow]bool
	exported map[billedWindow]int
	seen     map[string]int
}

type billingNode struct {
	limiter    *headgate.Limiter
	store      closingStore
	api, admin http.Handler
}

func runBilling(t *testing.T, store billingStore) {
	r := &billingRun{
		T: t, billingStore: store, random: rand.New(rand.NewPCG(17, 0)), policy: "version: 1\nrules:\n", nodes: []*billingNode{{}},
		totals: map[billedWindow]billedTotal{}, inexact: map[billedWindow]bool{}, exported: map[billedWindow]int{}, seen: map[string]int{},
	}
	for i, name := range billingZones {
		r.addZone(i, name)
	}
	for month := 0; month <= 15; month++ {
		r.at(billingStart.AddDate(0, month, 14), r.exportPrevious)
	}
	r.at(billingEnd, r.checkAll)
	r.at(restartAt, r.restart)
	if r.cutOff != nil {
		r.nodes = append(r.nodes, &billingNode{})
		r.at(outageStart, r.cutOff)
		r.at(outageEnd, func() { r.takeBack(); r.awaitStore() })
	}

	r.clock.Set(billingStart.Sub(storetest.Start))
	r.restart()
	defer r.stop()
	for len(r.events) > 0 && !t.Failed() {
		next := r.events[0]
		r.events = r.events[1:]
		r.clock.Set(next.at.Sub(storetest.Start))
		next.do()
	}
	for window := range r.totals {
		if r.exported[window] != 1 {
			t.Errorf("%v was in %d of the monthly exports", window, r.exported[window])
		}
	}
	t.Log(len(r.totals), "windows:", r.seen)
	if r.seen["refused"] < 20 || r.seen["overage"] < 20 || r.seen["settled late"] < 20 || (r.cutOff != nil && r.seen["degraded"] < 10) {
		t.Errorf("too little happened: %v", r.seen)
	}
}

func (r *billingRun) at(at time.Time, do func()) {
	i, _ := slices.BinarySearchFunc(r.events, at, func(e billingEvent, at time.Time) int { return cmp.Or(e.at.Compare(at), -1) })
	r.events = slices.Insert(r.events, i, billingEvent{at, do})
}

// addZone adds a rule, and plans the requests and upgrades of its three tenants.
func (r *billingRun) addZone(i int, name string) {
	zone, err := time.LoadLocation(name)
	must(r.T, err)
	r.policy += fmt.Sprintf(`
- name: %s
  match: {attr.zone: %[1]s}
  key: attr.tenant
  algorithm: fixed_window
  rate: 100/month
  timezone: %[1]s
  anchor: attr.since
  meter: true
  overrides: [{match: {attr.plan: pro}, rate: 250/month}, {match: {attr.plan: enterprise}, rate: 120/month, soft: true}]`, name)
	for _, day := range []int{1, 29, 31} {
		c := &tenant{name: fmt.Sprint(name, " ", day), rule: name, plan: "free", zone: zone, day: day}
		since := time.Date(2026, time.August, day, 9, 0, 0, 0, zone)
		if c.since = []string{since.Format(time.DateOnly), strconv.Itoa(day), since.Format("2 Jan 2006"), ""}[i]; c.since == "" {
			c.since, c.hour = since.UTC().Format(time.RFC3339), 9
		}
		r.tenants = append(r.tenants, c)
		someTime := func(fromMonth, months int) time.Time {
			return billingStart.AddDate(0, fromMonth, 0).Add(time.Duration(r.random.Int64N(int64(months)*28*24*3600)) * time.Second)
		}
		r.at(someTime(2, 3), func() { c.plan = "pro" })
		r.at(someTime(5, 5), func() { c.plan = "enterprise" })
		for month := range 14 {
			times := []time.Time{c.edge(month).Add(-time.Microsecond), c.edge(month), someTime(month, 1), someTime(month, 1), someTime(month, 1)}
			for _, at := range times {
				if !at.Before(billingStart) && at.Before(billingEnd) {
					r.at(at, func() { r.request(c) })
				}
			}
		}
	}
}

// restart keeps the limiter of a node that has only memory, whose totals would end with it.
func (r *billingRun) restart() {
	if r.open != nil {
		r.stop()
	}
	for _, n := range r.nodes {
		config := headgate.Config{Clock: r.clock.Now, Timeout: time.Minute, Nodes: len(r.nodes)}
		if r.open != nil {
			var err error
			n.store, err = r.open()
			must(r.T, err)
			config.Store, n.limiter = n.store, nil
		}
		if n.limiter == nil {
			n.limiter = headgate.New(config)
		}
		agent := cmp.Or(ops.Of(n.limiter), ops.Local(r.Context()))
		node := server.NewNode(server.NodeConfig{Limiter: n.limiter, Policy: rules.Fixed(parse(r.T, r.policy)), Log: silent, Agent: agent})
		n.api, n.admin = node.API("", nil), admin.Handler(admin.Config{Token: "token", Engine: node.Engine, Agent: agent, Log: silent})
	}
	r.awaitStore()
}

func (r *billingRun) stop() {
	for _, n := range r.nodes {
		if n.limiter != nil {
			n.limiter.Close()
		}
		if n.store != nil {
			must(r.T, n.store.Close())
		}
	}
}

func (r *billingRun) awaitStore() {
	for _, n := range r.nodes {
		testenv.Await(r, "the store", func() bool {
			return n.limiter.Stats().WriteBackPending == 0 && !slices.ContainsFunc(r.tenants, func(c *tenant) bool { return r.post(n, "usage", c.body(""), nil) != http.StatusOK })
		})
	}
}

func (c *tenant) body(more string) string {
	return fmt.Sprintf(`{"attrs": {"zone": %q, "tenant": %q, "since": %q, "plan": %q}%s}`, c.rule, c.name, c.since, c.plan, more)
}

func (r *billingRun) post(n *billingNode, route, body string, into any) (status int) {
	response := call(r.Context(), n.api, http.MethodPost, "/v1/"+route, body)
	if into != nil {
		must(r.T, json.Unmarshal(response.Body.Bytes(), into))
	}
	return response.Code
}

func (r *billingRun) request(c *tenant) {
	now, n, cost := r.clock.Now(), r.nodes[r.random.IntN(len(r.nodes))], 1+r.random.Int64N(60)
	reserve, settleAt := r.random.IntN(3) == 0, now.Add(time.Duration(r.random.IntN(48*3600)+1)*time.Second)
	more := fmt.Sprintf(`, "cost": %d`, cost)
	if reserve = reserve && settleAt.Before(billingEnd); reserve {
		more += `, "reserve": true, "ttl_ms": 2592000000`
	}
	var got struct {
		Allowed, Degraded    bool
		Limit, Used, Overage int64
		Reservation          string
	}
	r.post(n, "check", c.body(more), &got)

	window, limit, soft := c.window(now), planLimits[c.plan], c.plan == "enterprise"
	total := r.totals[window]
	fits := soft || total.used+cost <= limit
	if got.Allowed {
		total = billedTotal{total.used + cost, limit}
		r.totals[window] = total
	}
	if got.Degraded {
		r.inexact[window] = true
		r.seen["degraded"]++
	}
	if !r.inexact[window] && (got.Allowed != fits || got.Limit != limit || got.Used != total.used || (soft && got.Overage != max(total.used-limit, 0))) {
		r.Errorf("%s on %s at %v, for %d: %+v, want %v and %+v", c.name, c.plan, now, cost, got, fits, total)
	}
	switch {
	case !got.Allowed:
		r.seen["refused"]++
	case got.Overage > 0:
		r.seen["overage"]++
	}
	if got.Allowed && reserve {
		final := r.random.Int64N(2 * cost)
		r.at(settleAt, func() { r.settle(c, n, got.Reservation, window, limit, final-cost, final) })
	}
}

// settle tries again after an outage, and repeats each settlement as a caller does that got no answer.
func (r *billingRun) settle(c *tenant, n *billingNode, token string, charged billedWindow, limit, change, final int64) {
	var got, repeat struct{ Settled bool }
	body := fmt.Sprintf(`{"reservation": %q, "costs": {%q: %d}}`, token, c.rule, final)
	if r.post(n, "settle", body, &got) == http.StatusServiceUnavailable {
		r.at(r.clock.Now().Add(24*time.Hour), func() { r.settle(c, n, token, charged, limit, change, final) })
		return
	}
	if r.post(n, "settle", body, &repeat); !got.Settled || repeat.Settled {
		r.Errorf("%s at %v: settled %v, then %v", c.name, r.clock.Now(), got.Settled, repeat.Settled)
	}
	window := c.window(r.clock.Now())
	if window != charged {
		r.seen["settled late"]++
	}
	r.inexact[window] = r.inexact[window] || r.inexact[charged]
	if change <= 0 {
		window = charged
	}
	total := r.totals[window]
	r.totals[window] = billedTotal{total.used + change, cmp.Or(total.limit, limit)}
}

func (r *billingRun) export(window string) map[billedWindow]billedTotal {
	for _, n := range r.nodes[1:] {
		testenv.Await(r, "the other node's totals", func() bool { return meter.Of(n.limiter).Flush(r.Context()) == nil })
	}
	totals := map[billedWindow]billedTotal{}
	for _, rule := range billingZones {
		var rows [][]string
		testenv.Await(r, "an export", func() bool {
			defer func() { _ = recover() }() // an export that a loaded machine cut short is tried again
			response := call(r.Context(), r.nodes[0].admin, http.MethodGet, "/v1/usage?format=csv&rule="+rule+"&window="+window, "", "Authorization", "Bearer token")
			rows, _ = csv.NewReader(response.Body).ReadAll()
			return response.Code == http.StatusOK
		})
		for _, row := range rows[1:] {
			used, _ := strconv.ParseInt(row[4], 10, 64)
			limit, _ := strconv.ParseInt(row[5], 10, 64)
			window := billedWindow{row[0], row[2], row[3]}
			if _, repeated := totals[window]; repeated || row[6] != fmt.Sprint(max(used-limit, 0)) {
				r.Errorf("the row %q is repeated, or its overage is wrong", row)
			}
			totals[window] = billedTotal{used, limit}
		}
	}
	return totals
}

func (r *billingRun) exportPrevious() {
	for window, got := range r.export("previous") {
		if r.exported[window]++; got != r.totals[window] {
			r.Errorf("on %v, %v: exported %+v, want %+v", r.clock.Now(), window, got, r.totals[window])
		}
	}
}

// checkAll wants the 13 windows before each tenant's current one, and allows older ones.
func (r *billingRun) checkAll() {
	got, want := r.export("all"), maps.Clone(r.totals)
	maps.DeleteFunc(want, func(w billedWindow, _ billedTotal) bool {
		_, kept := got[w]
		return !kept && w.end < billingEnd.AddDate(0, -13, 0).Format(time.RFC3339)
	})
	if !maps.Equal(got, want) {
		r.Errorf("all windows:\n got %v\nwant %v", got, want)
	}
}
