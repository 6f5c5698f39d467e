package envoy

import (
	"context"
	"slices"
	"sync"
	"time"

	rls "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/engine"
	"github.com/headgate/headgate/internal/ops"
	"github.com/headgate/headgate/internal/rules"
)

const (
	// minPatience is the least that the store is given, so that a caller cannot
	// reach the failure mode by naming a deadline that no store could meet.
	minPatience = 5 * time.Millisecond
	// maxHold is the longest that a call without a deadline waits in a leaky bucket.
	maxHold = 30 * time.Second
)

// A call is one request on its way through the engine.
type call struct {
	hits         []hit
	freeRefusals bool
	// spareQuota says that a descriptor with no limit counts as a quota with room. It
	// does under [LoadOptions.QuotaMode], as in envoyproxy/ratelimit.
	spareQuota  bool
	refunds     []engine.Result // of the descriptors that give units back
	refundsRead bool
	// refused is what the limits say, even under [Options.Shadow].
	refused bool

	protocol engine.Protocol
	verdict  engine.Verdict
}

var calls = sync.Pool{New: func() any { return new(call) }}

func newCall() *call { return calls.Get().(*call) }

func (c *call) free() {
	clear(c.hits)
	clear(c.verdict.Rules)
	c.hits, c.refunds, c.refundsRead, c.refused = c.hits[:0], nil, false, false
	calls.Put(c)
}

// A hit is one descriptor of a call.
type hit struct {
	rule     *DescriptorRule // nil when no limit applies
	reported *rls.RateLimitResponse_RateLimit
	check    headgate.Check // as the config or the call states it
	refund   bool
	// result has the numbers in force, and the answer. It is nil without a limit.
	result *engine.Result
}

// limited says whether the hit has a counter.
func (h *hit) limited() bool { return h.result != nil }

// counted says whether the hit uses up its limit, and so can be over it.
func (h *hit) counted() bool { return h.limited() && !h.refund }

func (h *hit) over() bool { return h.counted() && !h.result.Allowed }

func (h *hit) shadow() bool { return h.result.Mode == rules.Shadow }

// refused says whether the hit's status is OVER_LIMIT.
func (h *hit) refused() bool { return h.over() && !h.shadow() }

// quota says whether another quota's room can make up for the hit. None makes up for a block.
func (h *hit) quota() bool { return h.rule.quota && !h.result.BlockedByOperator() }

// decide hands the hits to the engine, which calls [call.Charge] and waits for any turn.
func (c *call) decide(ctx context.Context, e *engine.Engine, start time.Time, client string, shadow bool) error {
	c.protocol = engine.Protocol{Kind: ops.EnvoyRule, Keyspace: keyspace{}, Charger: c, Client: client, Started: start, LongestDelay: maxHold, Shadow: shadow}
	if deadline, ok := ctx.Deadline(); ok {
		// The rest of the time is left for the answer to reach the caller.
		left := deadline.Sub(start)
		c.protocol.LongestDelay = max(left-min(left/2, 100*time.Millisecond), minPatience)
		c.protocol.AnswerBy = start.Add(c.protocol.LongestDelay)
	}
	e.Begin(&c.verdict, &c.protocol, len(c.hits))
	for i := range c.hits {
		if h := &c.hits[i]; h.hasLimit() && c.verdict.Allowed {
			c.add(h)
		}
	}
	return c.verdict.Decide(ctx)
}

func (c *call) add(h *hit) {
	rule := h.rule.common
	r := c.verdict.Resolve(rules.Match{Rule: rule, Mode: rule.Mode, Limit: h.check.Limit(), Key: h.check.Key(), Cost: h.check.Cost()})
	switch {
	case !h.refund:
		h.result = c.verdict.Add(&r)
	case r.Mode != rules.Off && r.Standing == rules.Counted:
		c.refunds = append(slices.Grow(c.refunds, len(c.hits)-len(c.refunds)), r) // so that none moves
		h.result = &c.refunds[len(c.refunds)-1]
	}
	if r.Mode == rules.Off {
		*h = hit{}
	} else if r.Renumbered() {
		name := h.reported.Name
		h.reported = reportedLimit(r.Limit.Rate())
		h.reported.Name = name
	}
}
