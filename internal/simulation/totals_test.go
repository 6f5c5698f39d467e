package simulation

import (
	"fmt"
	"slices"
	"time"

	"github.com/headgate/headgate/internal/engine"
	"github.com/headgate/headgate/internal/events"
	"github.com/headgate/headgate/internal/meter"
	"github.com/headgate/headgate/internal/store"
)

// A sum is known to lie between two numbers. They are equal unless the manual allows for a loss.
type sum struct{ least, most int64 }

func (s *sum) add(units int64, sure bool) {
	if sure || units < 0 {
		s.least += units
	}
	if sure || units > 0 {
		s.most += units
	}
}

func (s sum) holds(n int64) bool { return s.least <= n && n <= s.most }

// addUse adds what a request brings to one window, or with nil to all of them. A refund
// goes to the window that was charged, and a further charge to the window of the moment.
func (r *run) addUse(s *sum, c *counter, u *use, window *int64, chargeSure, correctionSure bool) {
	add := func(units int64, at span, sure bool) {
		first, last := c.windowOf(at.from-storeTimeout), c.windowOf(at.to+storeTimeout)
		if window == nil || first <= *window && *window <= last {
			s.add(units, sure && (window == nil || first == last))
		}
	}
	add(u.cost, u.at, chargeSure && !u.node.mayHaveLost(span{u.at.from, u.held.from}))
	correctionSure = correctionSure && !u.unsettled && !u.settler.mayHaveLost(u.settled)
	if u.final < u.cost {
		add(u.final-u.cost, u.at, correctionSure)
	} else {
		add(u.final-u.cost, u.settled, correctionSure)
	}
}

// windowAt numbers a window that the engine gave.
func (r *run) windowAt(c *counter, end time.Time) int64 {
	return c.windowOf(min(end.Sub(r.midnight)-1, time.Hour))
}

// checkTotals compares what would be billed with what the clients were told.
func (r *run) checkTotals(c *counter) {
	billed, all := map[int64]int64{}, int64(0)
	query := meter.Query{Series: engine.SeriesOf(c.limit), Zone: r.policy.zone, Windows: meter.All}
	r.must(meter.Of(r.serving[0].limiter).Read(r.Context(), query, func(total meter.Total) bool {
		if total.Name == c.name {
			billed[r.windowAt(c, time.UnixMicro(total.Window.End))] += total.Used
			all += total.Used
		}
		return true
	}))
	for _, window := range []*int64{nil, new(int64(-1)), new(int64(0))} {
		var want sum
		for _, u := range c.uses {
			if u.charged() {
				r.addUse(&want, c, u, window, true, true)
			}
		}
		got, where := all, "all windows"
		if window != nil {
			got, where = billed[*window], fmt.Sprint("window ", *window)
		}
		// A total shows no less than nothing.
		if want.most = max(want.most, 0); !want.holds(got) {
			r.fail("totals: %s bills %q for %d in %s, want %+v", c.rule.name, c.key, got, where, want)
		}
		r.reach("an exact total through faults", r.faulty && got > 0 && want.least == want.most)
	}
}

// counted is what the store's counter should hold of a window, once every node has written back.
func (r *run) counted(c *counter, window int64) (want sum) {
	for _, u := range c.uses {
		answered := !u.node.lostCallsDuring(u.at.extended(storeTimeout))
		switch {
		case u.charged():
			r.addUse(&want, c, u, &window, answered, answered && !u.settler.lostCallsDuring(u.settled) && !u.node.mayHaveLost(u.at))
		case !answered, u.left, u.fits && u.node.faultDuring(u.settled.extended(storeTimeout)):
			r.addUse(&want, c, u, &window, false, false)
		}
	}
	return want
}

// checkCount finds a charge that was lost, made twice, or kept for a request that was refused.
func (r *run) checkCount(c *counter) {
	d := r.serving[0].limiter.Peek(r.Context(), c.limit, c.keys[0], 0)
	want := r.counted(c, c.windowOf(r.now()))
	if c.resets != nil {
		return
	}
	if want.most = max(want.most, 0); !want.holds(d.Used()) {
		r.fail("count: the store has %d units of %s %q, want %+v", d.Used(), c.rule.name, c.key, want)
	}
	if got := r.windowAt(c, time.UnixMicro(store.WindowOf(d).End)); got != c.windowOf(r.now()) {
		r.fail("count: %s %q is in window %d", c.rule.name, c.key, got)
	}
	r.reach("an exact count through faults", r.faulty && d.Used() > 0 && want.least == want.most)
}

// checkThresholds wants one event for each threshold that a key surely reached, and none for one that it cannot have.
func (r *run) checkThresholds(c *counter) {
	type threshold struct{ window, percent int64 }
	sent := map[threshold]string{}
	for _, e := range r.receiver.taken {
		if e.Type != events.ThresholdReached || e.Rule != c.rule.name || e.Key != c.name {
			continue
		}
		t := threshold{window: r.windowAt(c, e.Window.End)}
		_, _ = fmt.Sscanf(e.Threshold, "%d%%", &t.percent) // or it stays 0, which no rule has
		if id := sent[t]; id != "" && id != e.ID || !slices.Contains(c.rule.notify, t.percent) {
			r.fail("events: %+v repeats another, or is for no threshold", e)
		}
		sent[t] = e.ID
		var asked int64
		for _, u := range c.uses {
			if c.windowOf(u.at.from-storeTimeout) <= t.window && t.window <= c.windowOf(u.settled.to+storeTimeout) {
				asked += max(u.cost, u.final)
			}
		}
		if 100*e.Used < t.percent*e.Limit || asked < e.Used && !r.faulty || 2*asked < e.Used {
			r.fail("events: %+v was sent, and at most %d units were asked for", e, asked)
		}
	}
	need := func(window, used, capacity int64) {
		for _, percent := range c.rule.notify {
			if reached := capacity > 0 && 100*used >= percent*capacity; reached && sent[threshold{window, percent}] == "" {
				r.fail("events: %s %q used %d of %d in window %d, and none was sent for %d%%", c.rule.name, c.key, used, capacity, window, percent)
				sent[threshold{window, percent}] = "reported"
			} else {
				r.reach("a threshold", reached)
			}
		}
	}
	if c.resets != nil || c.isTolerant() {
		return
	}
	sure := func(u *use) bool {
		// scope: node goes by the node's copy of the store's clock, which is right to within a round trip.
		atEdge := c.rule.perNode && c.windowOf(u.at.from-r.roundTrip) != c.windowOf(u.at.to+r.roundTrip)
		return u.charged() && !u.degraded && !u.node.ended && !u.settler.ended && !atEdge
	}
	for _, last := range c.uses {
		window, used := c.windowOf(last.at.to), last.cost
		if !sure(last) || c.windowOf(last.at.from) != window {
			continue
		}
		for _, u := range c.uses {
			if sure(u) && u.place() == last.place() && u.at.to < last.at.from && c.windowOf(u.at.from) == window {
				used += u.kept()
			}
		}
		need(window, used, last.capacity)
	}
	// What settlements and outages added counts too, if the key's limit never changed.
	if capacity := c.uses[0].capacity; c.rule.calendar != "" && !c.rule.perNode && len(r.nodes) == len(r.serving) &&
		!slices.ContainsFunc(c.uses, func(u *use) bool { return u.capacity != capacity || u.unsettled }) {
		window := c.windowOf(r.now())
		need(window, r.counted(c, window).least, capacity)
	}
}

// checkDeliveries allows an event twice only if a node has ended, as it may have done so just after sending it.
func (r *run) checkDeliveries() {
	seen := map[string]bool{}
	for _, e := range r.receiver.taken {
		if seen[e.ID] && len(r.nodes) == len(r.serving) {
			r.fail("events: %+v was delivered twice", e)
		}
		seen[e.ID] = true
	}
	for _, n := range r.serving {
		if stats := n.limiter.Stats(); stats.Degraded || stats.WriteBackPending+stats.Unreported+meter.Of(n.limiter).Stats().Pending != 0 {
			r.fail("recovery: node %d has not caught up: %+v", n.id, stats)
		}
	}
}
