package simulation

import (
	"cmp"
	"slices"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/engine"
	"github.com/headgate/headgate/internal/limits"
)

// windowOf numbers the key's fixed windows.
func (c *counter) windowOf(at time.Duration) int64 {
	period := c.rule.period
	if c.rule.calendar != "" {
		if period = 24 * time.Hour; c.rule.anchored {
			return min(max(int64(at-anchors[c.key].after), -1), 0)
		}
	}
	return int64((at+1000*period)/period) - 1000
}

func (c *counter) resetDuring(s span) bool { return slices.ContainsFunc(c.resets, s.overlaps) }

func (c *counter) isTolerant() bool {
	return !c.rule.perNode && slices.ContainsFunc(c.uses, func(u *use) bool { return u.rule.tolerance > 0 })
}

// A place is where admissions are counted: in the store, in one node, or in its share during one fault.
type place struct {
	node  *node
	fault int
}

func (u *use) place() place {
	switch {
	case u.rule.perNode:
		return place{node: u.node}
	case !u.degraded:
		return place{}
	}
	begun := slices.DeleteFunc(slices.Clone(u.node.faults), func(f fault) bool { return f.from > u.at.from })
	if len(begun) == 0 || begun[len(begun)-1].to < u.at.to || begun[len(begun)-1].from+storeTimeout > u.at.from {
		return place{u.node, -1}
	}
	if f := begun[len(begun)-1]; f.RoundTrip > 0 && f.RoundTrip < storeTimeout {
		return place{u.node, -1}
	}
	return place{u.node, len(begun)}
}

// checkBound holds every span between two admissions to B(T), under the numbers of the later one.
func (r *run) checkBound(c *counter) {
	places := map[place][]*use{}
	for _, u := range c.uses {
		// While a node still hears from the store, each answer may give it a new share.
		if at := u.place(); u.charged() && at.fault >= 0 && (!u.degraded || u.rule.onFailure != "allow") {
			places[at] = append(places[at], u)
		}
	}
	for at, uses := range places {
		slices.SortStableFunc(uses, func(a, b *use) int { return cmp.Compare(a.at.from, b.at.from) })
		for _, last := range uses {
			if last.limiting() && last.cost > 0 && !r.checkSpansTo(c, at, uses, last) {
				return
			}
		}
	}
}

// checkSpansTo counts last, and the admissions that surely came before it or had no more room.
func (r *run) checkSpansTo(c *counter, at place, uses []*use, last *use) bool {
	capacity, fastest, nodes := float64(last.capacity), int64(0), last.nodes
	for _, u := range c.uses {
		fastest, nodes = max(fastest, u.units), min(nodes, u.nodes)
	}
	rate := float64(fastest) / c.rule.period.Seconds()
	if at.fault > 0 {
		capacity, rate = float64(max(last.capacity/nodes, 1)), rate/float64(nodes)
	} else if c.isTolerant() {
		capacity = r.tolerated(c)
	}
	end, units := last.at.to+r.roundTrip, int64(0)
	for _, first := range slices.Backward(uses) {
		s := span{min(first.at.from, last.at.from) - r.roundTrip, max(end, first.at.to+r.roundTrip)}
		if first.at.to >= last.at.from && (!first.limiting() || first.capacity > last.capacity || first.at.from > last.at.from) ||
			c.isTolerant() && !first.limiting() {
			continue
		}
		if end = s.to; c.resetDuring(s) {
			break
		}
		bound := capacity
		switch units += first.kept(); c.rule.algorithm {
		case limits.TokenBucket, limits.LeakyBucket:
			bound += rate*(s.to-s.from).Seconds() + 1e-6
		case limits.SlidingLog:
			bound *= float64((s.to-s.from)/c.rule.period + 1)
		default:
			bound *= float64(c.windowOf(s.to) - c.windowOf(s.from) + 1)
		}
		// A longer span adds nothing for a window, and an excess that was allowed need not drain at this rate.
		if bound > capacity && (!first.limiting() || !c.rule.is(limits.TokenBucket, limits.LeakyBucket)) {
			break
		}
		if float64(units) > bound && float64(units) > bound+float64(c.handedBack(s)) {
			r.fail("bound: %s admitted %d units of %q from %v to %v, and may admit %.2f; the last was %+v", c.rule.name, units, c.key, s.from, s.to, bound, *last)
			return false
		}
		r.reach("a bound", float64(units)+1 > bound && at.fault == 0)
		r.reach("a node's share", float64(units)+1 > bound && at.fault > 0)
		r.reach("a tolerance", c.isTolerant() && at.fault == 0 && units > last.capacity && bound == capacity)
	}
	return true
}

// tolerated is the largest capacity with its tolerance, and an allowance for each node that joined or was not counted.
func (r *run) tolerated(c *counter) float64 {
	var capacity, percent int64
	fewest := int64(len(r.nodes))
	for _, u := range c.uses {
		capacity, percent, fewest = max(capacity, u.capacity), max(percent, u.rule.tolerance), min(fewest, u.nodes)
	}
	return float64(capacity + capacity*percent/100*int64(len(r.nodes))/fewest)
}

// handedBack is what refunds of earlier charges may have taken out of the counter during s: out of
// a token bucket, or out of any counter that was reset between the charge and its refund.
func (c *counter) handedBack(s span) (units int64) {
	for _, u := range c.uses {
		refund := u.settled.extended(time.Second)
		if u.settler.faultDuring(refund) {
			refund.to = time.Hour
		}
		switch {
		case !refund.overlaps(s):
		case !c.rule.is(limits.TokenBucket) && !c.resetDuring(span{u.at.from, refund.to}):
		case u.charged():
			units += u.cost - u.kept()
		case u.fits:
			units += u.cost
		}
	}
	return units
}

// checkHolders counts the requests in flight, but for those whose node could not renew their slots.
func (r *run) checkHolders(c *counter) {
	counts := func(u *use) bool {
		return u.charged() && !u.degraded && (u.rule.perNode || !u.node.faultDuring(span{u.at.from, u.held.to}))
	}
	for _, last := range c.uses {
		if !counts(last) || last.cost == 0 {
			continue
		}
		held, taking := last.cost, span{last.held.from - 2*storeTimeout, last.held.from}
		for _, u := range c.uses {
			if u != last && counts(u) && u.place() == last.place() && u.held.from <= taking.to && u.held.to > taking.to &&
				(u.held.from < taking.from || u.capacity <= last.capacity) && !c.resetDuring(span{u.at.from, taking.to}) {
				held += u.cost
			}
		}
		if r.reach("every slot", held == last.capacity); held > last.capacity {
			r.fail("bound: %s had %d slots of %q in use at %v, and has %d", c.rule.name, held, c.key, taking.to, last.capacity)
			return
		}
	}
}

// checkLockouts follows a key's lockouts. Where it is unsure of a length, it takes the shorter.
func (r *run) checkLockouts(c *counter) {
	var lockout span
	earned, lengths := 0, c.rule.blockFor
	for _, u := range c.uses {
		switch {
		case u.reason != engine.OverLimit || u.node.faultDuring(u.at.extended(recovery)):
			continue
		case earned > 0 && u.at.from < lockout.to+4*storeTimeout:
			earned = min(earned, 1) // this may have been the same lockout, or the next
			if u.at.from < lockout.from+4*storeTimeout {
				continue
			}
			earned = 0
		case r.faulty || c.resets != nil || u.at.to+4*storeTimeout > lockout.to+c.rule.forgiveAfter:
			earned = 0
		}
		length := lengths[min(earned, len(lengths)-1)]
		if earned == 0 && lockout != (span{}) && u.at.from < lockout.to+4*storeTimeout && u.at.from > lockout.to-4*storeTimeout && len(lengths) > 1 {
			continue // it may have found the last moments of the one before
		}
		lockout, earned = span{u.at.to + storeTimeout, u.at.from + length - storeTimeout}, earned+1
		r.reach("a lockout", true)
		r.reach("a longer lockout", length > lengths[0])
		for _, later := range c.uses {
			if later.charged() && !later.unlimited && !later.degraded && later.at.from > lockout.from && later.at.to < lockout.to && !c.resetDuring(span{u.at.from - recovery, later.at.to}) {
				r.fail("lockout: %s admitted %q at %v, within %v of a refusal at %v", c.rule.name, c.key, later.at.from, length, u.at.from)
				return
			}
		}
	}
}

// checkSlotsAreFree asks every node, once no request is in flight.
func (r *run) checkSlotsAreFree() {
	for _, n := range r.serving {
		for _, c := range r.counters {
			for i := 0; i < len(c.keys) && c.rule.is(limits.Concurrency); i++ {
				if d := n.limiter.Peek(r.Context(), c.limit, c.keys[i], 0); d.Used() != 0 || d.Err != nil {
					r.fail("leak: node %d sees %d slots of %s %q in use; error: %v", n.id, d.Used(), c.rule.name, c.keys[i], d.Err)
				}
			}
		}
	}
	for _, name := range []string{"fleet:total", "fleet:unreserved"} {
		if d := r.serving[0].limiter.Peek(r.Context(), headgate.Concurrency(name, 1000), "", 0); d.Used() != 0 {
			r.fail("leak: %d slots of %s are in use", d.Used(), name)
		}
	}
}
