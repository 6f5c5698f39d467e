package simulation

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/engine"
	"github.com/headgate/headgate/internal/limits"
	"github.com/headgate/headgate/internal/ops"
)

// abandonedLife and tokenLife are the ttl of a reservation that will not be settled, and of one that will.
const abandonedLife, tokenLife = time.Second, 15 * time.Second

// A counter is one key of one rule, with all that was asked of it.
type counter struct {
	rule         *rule // as it first was
	key          string
	forOperators ops.Counter
	// limit and keys are the engine's, to ask the store with. Tenants' keys follow the first.
	limit headgate.Limit
	keys  []string
	// name is what totals and events call the key.
	name   string
	uses   []*use
	resets []span
}

// A use is one request's part in a counter.
type use struct {
	terms
	rule *rule
	node *node
	// at is when it was decided. held is when it was in flight.
	at, held span
	// nodes is the size of the fleet as the node had it.
	nodes          int64
	reason         string // the rule's own
	fits, admitted bool
	degraded       bool
	// left reports a request that was refused after it may have been charged for good.
	left bool

	final   int64
	settled span
	settler *node
	// unsettled reports that the settlement may not have acted.
	unsettled bool
}

func (u *use) charged() bool { return u.fits && u.admitted }

// kept is the part of the estimate that was not handed back.
func (u *use) kept() int64 { return min(u.cost, u.final) }

// serve plays one request to its end. It needs the run's lock, and returns at once.
func (r *run) serve(n *node, q *request) {
	p, of, possible := n.policy, n.table[q.user], map[*rule][]terms{}
	for _, one := range p.rules {
		c, surely := r.changeOn(n, one.name)
		if possible[one] = []terms{one.termsFor(q, of, c)}; !surely {
			possible[one] = append(possible[one], one.termsFor(q, of, nil))
		}
	}
	n.serving.Add(1)
	r.background.Go(func() {
		defer n.serving.Done()
		began, nodes := r.now(), int64(n.limiter.Stats().Nodes)
		v, token := r.decide(n, q)
		if v == nil || q.intent == engine.Peek {
			return
		}
		var uses []*use
		r.locked(func() {
			for _, one := range p.rules {
				result := r.checkTerms(v, one, possible[one])
				if result == nil {
					continue
				}
				u := &use{
					terms: termsIn(result), rule: one, node: n, settler: n, at: span{began, min(r.now(), began+storeTimeout)}, held: span{r.now(), r.now()},
					nodes: min(nodes, int64(n.limiter.Stats().Nodes)), reason: result.Reason, fits: result.Allowed, admitted: v.Allowed, degraded: result.Degraded,
					left: !v.Allowed && (q.leavesAfter > 0 || v.Waited > 0) || result.Reason == engine.Canceled, final: result.Cost,
				}
				u.settled = span{began, r.now()}
				// These refusals start no lockout.
				if result.MissesDeadline || slices.ContainsFunc(v.Rules, refusesOutright) {
					u.reason = ""
				}
				key, _ := one.keyOf(q, of)
				c := r.counterOf(one, key, v, result)
				c.uses, uses = append(c.uses, u), append(uses, u)
			}
		})
		if v.Allowed && q.intent != engine.Once {
			r.end(n, q, v, token, uses)
		}
	})
}

func refusesOutright(result engine.Result) bool {
	t := termsIn(&result)
	return !t.shadow && (t.keyless || t.blocked)
}

func (r *run) decide(n *node, q *request) (v *engine.Verdict, token string) {
	ctx, intent, began := r.Context(), q.intent, r.now()
	if q.leavesAfter > 0 {
		var leave context.CancelFunc
		if ctx, leave = context.WithCancel(ctx); q.status == http.StatusOK {
			time.AfterFunc(q.leavesAfter, leave)
		} else {
			defer leave()
			ctx, leave = context.WithTimeout(ctx, q.leavesAfter)
			defer leave()
		}
	}
	if q.waits {
		intent |= engine.Wait
	}
	v, err := n.engine.Decide(ctx, q.forEngine(), intent)
	if err != nil {
		r.fail("deciding %+v: %v", q, err)
		return nil, ""
	}
	most := storeTimeout
	if v.Waited > 0 || v.Reason == engine.Canceled {
		most += max(v.Waited, q.leavesAfter, storeTimeout) + storeTimeout // it gives up its slots while it waits
	}
	if v.Allowed && q.intent == engine.Reserve {
		life := tokenLife
		if q.abandoned {
			life = abandonedLife
		}
		token, most = v.Handoff(r.Context(), life), most+storeTimeout
	}
	if took := r.now() - began; took > most {
		r.fail("time: a decision took %v, and may take %v: %+v", took, most, q)
	}
	return v, token
}

// checkTerms holds one rule's answer to the model. It returns nil if no counter had a say.
func (r *run) checkTerms(v *engine.Verdict, one *rule, possible []terms) *engine.Result {
	i := slices.IndexFunc(v.Rules, func(result engine.Result) bool { return result.Rule.Name == one.name })
	if i < 0 {
		// A refusal may come before the rule is asked.
		if v.Allowed && !slices.Contains(possible, terms{}) {
			r.fail("terms: %s did not apply, want %+v", one.name, possible[0])
		}
		return nil
	}
	result := &v.Rules[i]
	t := termsIn(result)
	switch enforced := !t.shadow && !t.unlimited; {
	case !slices.Contains(possible, t) && (!t.blocked || v.Waited == 0):
		r.fail("terms: %s has %+v, want %+v", one.name, t, possible[0])
	case v.Allowed && enforced && (t.keyless || t.blocked || !result.Allowed):
		r.fail("terms: a request was admitted that %s refused as %s", one.name, result.Reason)
	case v.Allowed && enforced && result.Degraded && one.onFailure == "deny":
		r.fail("terms: %s admitted a request without the store", one.name)
	case t.soft && (result.Reason == engine.OverLimit || result.Reason == engine.NeverFits):
		r.fail("terms: %s is soft, and refused as %s", one.name, result.Reason)
	case t.unlimited && v.Allowed && !result.Allowed && result.Reason != engine.Canceled:
		r.fail("terms: %s is unlimited, and did not count a request: %s", one.name, result.Reason)
	case one.maxDelay > 0 && result.Delay > one.maxDelay:
		r.fail("terms: %s gave a turn in %v", one.name, result.Delay)
	}
	if t.keyless || t.blocked {
		return nil
	}
	return result
}

// counterOf also checks that the engine tells keys apart as the model does.
func (r *run) counterOf(one *rule, key string, v *engine.Verdict, result *engine.Result) (found *counter) {
	for _, c := range r.counters {
		if c.rule.name != one.name {
			continue
		}
		if (c.key == key) != (c.keys[0] == result.Key) {
			r.fail("terms: %s counts %q as %q, and %q as %q", one.name, c.key, c.keys[0], key, result.Key)
		}
		if c.key == key {
			found = c
		}
	}
	if found == nil {
		found = &counter{rule: one, key: key, forOperators: v.Counter(result), keys: []string{result.Key}}
		found.name, _ = result.Rule.MeterKey(result.Key)
		r.counters = append(r.counters, found)
	}
	if found.limit.Validate() != nil || result.Limit.Capacity() > 0 {
		found.limit = result.Limit
	}
	if result.Tenant != nil && !slices.Contains(found.keys, result.Tenant.Key) {
		found.keys = append(found.keys, result.Tenant.Key)
	}
	return found
}

// end holds an admitted request in flight, and reports how it ended.
func (r *run) end(n *node, q *request, v *engine.Verdict, token string, uses []*use) {
	if q.intent == engine.Reserve && q.abandoned {
		time.Sleep(abandonedLife + storeTimeout)
		return
	}
	time.Sleep(q.takes)
	ended, settler, sure := r.now(), n, true
	if q.intent == engine.Track {
		_ = v.Finish(r.Context(), engine.Ending{Status: q.status, Header: http.Header{"X-Used": {strconv.FormatInt(q.used, 10)}}}) // what fails is written back
	} else {
		settler, sure = r.settle(n, q, v, token, uses)
	}
	r.locked(func() {
		for _, u := range uses {
			u.held.to, u.settled, u.settler = ended, span{ended, r.now()}, settler
			if !u.rule.is(limits.Concurrency) {
				u.final = u.rule.finalCost(q)
			}
			// A node knows nothing of a rule that its policy lacks.
			u.unsettled = !sure || q.intent == engine.Reserve && (!settler.policy.has(u.rule.name) || !r.policies[0].has(u.rule.name))
		}
	})
}

// settle tries until the store answers, as the manual says, and then once more.
func (r *run) settle(maker *node, q *request, v *engine.Verdict, token string, uses []*use) (n *node, sure bool) {
	end := engine.Ending{Status: q.status, Costs: map[string]int64{}}
	r.locked(func() {
		n = r.serving[q.settler%len(r.serving)]
		for _, u := range uses {
			if u.rule.perNode || v.Degraded {
				n = maker // what a node's memory holds can be settled only there
			}
			if u.rule.costFromResponse && u.charged() {
				end.Costs[u.rule.name] = q.used
			}
		}
		if v.Degraded {
			n = maker
		}
		n.serving.Add(1)
	})
	defer n.serving.Done()
	for attempt := range 15 {
		switch err := n.engine.Settle(r.Context(), token, end); {
		case errors.Is(err, headgate.ErrStoreDown):
			time.Sleep(500 * time.Millisecond)
			continue
		case err != nil && (attempt == 0 || !errors.Is(err, headgate.ErrSettled)):
			r.fail("settlement: %v", err)
		case token != "none" && n.engine.Settle(r.Context(), token, end) == nil:
			r.fail("settlement: a token was settled twice")
		}
		return n, true
	}
	return n, false
}
