package simulation

import (
	"net/http"
	"net/netip"
	"strconv"
	"strings"
	"time"

	"github.com/headgate/headgate/internal/engine"
	"github.com/headgate/headgate/internal/limits"
	"github.com/headgate/headgate/internal/ops"
	"github.com/headgate/headgate/internal/rules"
)

// This file says, from docs/policy.md, what a rule makes of a request.

// A request has everything that its client and the application will do.
type request struct {
	user, name, method, path string
	ip                       netip.Addr
	cost                     int64
	intent                   engine.Intent // without Wait
	waits                    bool
	leavesAfter              time.Duration // or 0 for a client that stays
	takes                    time.Duration
	status                   int
	used                     int64
	abandoned                bool
	settler                  int // chooses the node that settles a token
}

func randomRequest(d dice) *request {
	q := &request{
		user: pick(d, users[0], users[0], users[0], users[1], users[2], "stranger"), name: pick(d, "ann", "ann", " ANN", "bob"),
		method: pick(d, "GET", "GET", "POST"), path: pick(d, "/a", "/a", "/b"),
		ip:     netip.MustParseAddr(pick(d, "192.0.2.1", "192.0.2.1", "192.0.2.2", "2001:db8:0:1::1", "2001:db8:0:2::1")),
		cost:   pick[int64](d, 0, 1, 1, 2, 3, 7),
		intent: pick(d, engine.Once, engine.Once, engine.Track, engine.Track, engine.Track, engine.Reserve, engine.Reserve, engine.Peek),
		takes:  d.upTo(pick(d, 100*time.Millisecond, time.Second, time.Second, 4*time.Second)),
		status: pick(d, 200, 401), used: d.Int64N(8), abandoned: d.oneIn(15), settler: d.IntN(60),
	}
	q.waits = q.intent == engine.Track || q.intent != engine.Peek && d.oneIn(2)
	if d.oneIn(15) {
		q.leavesAfter = d.upTo(pick(d, 20*time.Millisecond, time.Second))
	}
	return q
}

func (q *request) forEngine() *rules.Request {
	return &rules.Request{
		IP: q.ip, Method: q.method, Path: q.path, Header: http.Header{"X-User": {q.user}},
		Attrs: map[string]string{"name": q.name, "cost": strconv.FormatInt(q.cost, 10)},
	}
}

// keyOf is false for a request that lacks the key, unless its address stands in.
func (r *rule) keyOf(q *request, of row) (key string, ok bool) {
	network := func(v4, v6 int) string {
		if q.ip.Is4() {
			return netip.PrefixFrom(q.ip, v4).Masked().String()
		}
		return netip.PrefixFrom(q.ip, v6).Masked().String()
	}
	switch {
	case r.key == "":
		return "", true
	case r.fold:
		return strings.ToLower(strings.TrimSpace(q.name)), true
	case r.key == byName:
		return q.name, true
	case r.byNetwork:
		return network(24, 48), true
	case r.key == byTenant && of.Tenant != "":
		return of.Tenant, true
	}
	return network(32, 64), r.onMissing != "skip" && r.onMissing != "refuse"
}

func (r *rule) costOf(q *request) int64 {
	return map[string]int64{"": 1, fixedCost: 2, statedCost: q.cost, weightedCost: (3*q.cost + 1) / 2}[r.cost]
}

// finalCost is for a request whose end is reported. A settlement states the cost that a response would have held.
func (r *rule) finalCost(q *request) int64 {
	switch {
	case r.countsFailures && q.status != 401 && (!r.costFromResponse || q.intent != engine.Reserve):
		return 0
	case r.costFromResponse:
		return q.used
	}
	return r.costOf(q)
}

// terms are what a rule holds one request to. The zero value says that it does not apply.
type terms struct {
	applies, keyless, blocked bool
	shadow, soft              bool
	// unlimited is for a key that is counted for its totals alone.
	unlimited             bool
	units, capacity, cost int64
}

// limiting reports terms that refuse what does not fit.
func (t terms) limiting() bool { return !t.soft && !t.unlimited }

func (r *rule) capacityOf(units, burst int64) int64 {
	switch {
	case units > 0 && r.is(limits.LeakyBucket):
		return r.queue + 1
	case units > 0 && burst > 0:
		return burst
	}
	return units
}

// statedTerms applies the rule, then its overrides, then the table's numbers.
func (r *rule) statedTerms(of row) terms {
	t, burst := terms{applies: true, units: r.units, soft: r.soft}, r.burst
	switch {
	case !r.hasPlans:
	case of.Plan == "pro":
		t.units, burst = 2*r.units, 0
	case of.Plan == "vip":
		t.unlimited = true
	case of.Plan == "team":
		t.soft = r.refunds()
	}
	if units, err := strconv.ParseInt(of.Units, 10, 64); r.unitsFrom && err == nil {
		t.units, t.unlimited = units, false
	}
	if own, err := strconv.ParseInt(of.Burst, 10, 64); r.burstFrom && err == nil {
		burst = own
	}
	t.unlimited = t.unlimited || r.unitsFrom && of.Units == "unlimited"
	t.capacity = r.capacityOf(t.units, burst)
	return t
}

// termsFor takes the operator's change to the rule, or nil.
func (r *rule) termsFor(q *request, of row, c *change) terms {
	t, mode := r.statedTerms(of), r.mode
	key, hasKey := r.keyOf(q, of)
	switch {
	case c == nil:
	case c.Kind == ops.Mode:
		mode = c.Mode
	case !hasKey || c.key != key:
	case c.Kind == ops.Block:
		t.blocked, t.unlimited = true, false
	case c.Numbers == nil:
		t.unlimited = true
	default:
		t.units, t.capacity, t.unlimited = c.Numbers.Units, c.Numbers.Capacity, false
	}
	t.cost, t.shadow = r.costOf(q), mode == "shadow"
	switch {
	case mode == "off", r.path != "/*" && r.path != q.path, r.exceptMethod == q.method,
		r.is(limits.Concurrency) && q.intent == engine.Once,
		!hasKey && (r.onMissing == "skip" || t.unlimited), t.unlimited && !r.metered:
		return terms{}
	case !hasKey:
		return terms{applies: true, keyless: true, shadow: t.shadow}
	case t.blocked:
		return terms{applies: true, blocked: true, shadow: t.shadow}
	case t.unlimited:
		return terms{applies: true, unlimited: true, cost: t.cost}
	}
	return t
}

// termsIn reads the same from the engine's answer.
func termsIn(r *engine.Result) terms {
	shadow := r.Mode == rules.Shadow
	switch {
	case r.Standing == rules.Keyless:
		return terms{applies: true, keyless: true, shadow: shadow}
	case r.BlockedByOperator():
		return terms{applies: true, blocked: true, shadow: shadow}
	case r.Unlimited:
		return terms{applies: true, unlimited: true, cost: r.Cost}
	}
	return terms{applies: true, shadow: shadow, soft: r.Limit.IsSoft(), units: r.Limit.Rate().Units(), capacity: r.Limit.Capacity(), cost: r.Cost}
}
