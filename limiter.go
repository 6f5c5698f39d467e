package headgate

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/headgate/headgate/internal/memory"
	"github.com/headgate/headgate/internal/meter"
	"github.com/headgate/headgate/internal/store"
	"github.com/headgate/headgate/internal/tolerance"
	"github.com/headgate/headgate/internal/writeback"
)

// Limiter decides requests against limits. It is safe for concurrent use, and
// one serves any number of limits and keys.
//
// Every call except [Limiter.Wait] returns within [Config.Timeout]. A call
// whose context ends first is refused as [Canceled], and may have been charged.
type Limiter struct {
	access
	meterAccess
	config    Config
	err       error // of config
	local     *memory.Store
	shared    store.Shared // nil if counters are local, as writeBack and tracker are
	writeBack *writeback.Queue
	tracker   *tolerance.Tracker
	kept      store.Kept // holds the local counters in place of local, unless nil
	// alone is set when a single check needs nothing but the local store.
	alone bool
	// base is the Limiter that New made: this one, unless this is a copy from store.WithOptions.
	base       *Limiter
	clockID    store.ClockID // of config.Clock, or 0
	waitQueues *waitQueues
	closed     context.Context // ends at Close
	close      context.CancelFunc
}

// access lets Headgate's own packages use store.SharedOf and store.WithOptions.
// Embedded under this name, it adds nothing to the exported API.
type access = store.Access

// meterAccess does the same for meter.Of.
type meterAccess = meter.Access

// New makes a Limiter. See [Config.Validate].
func New(config Config) *Limiter {
	l := &Limiter{config: config.withDefaults(), err: config.Validate(), waitQueues: new(waitQueues)}
	l.closed, l.close = context.WithCancel(context.Background())
	if config.Store != nil {
		l.shared, l.kept = store.Split(config.Store.Shared(store.Seal{}))
	}
	if l.kept != nil {
		l.kept.Attach(l.config.MaxMemory, config.Clock)
	}
	if l.shared != nil && config.Clock == nil {
		l.local = memory.NewFollowing(l.config.MaxMemory, l.shared.Now)
	} else {
		l.local = memory.New(l.config.MaxMemory, config.Clock)
	}
	if l.shared != nil {
		l.writeBack = writeback.New(writeback.Config{Local: l.local, MaxBytes: l.config.MaxMemory / 2, Digest: l.shared.Digest, Send: l.sendWriteBack})
		l.tracker = tolerance.New(tolerance.Config{Local: l.local, MaxBytes: l.config.MaxMemory / 4, Shared: l.shared, Send: l.sendWriteBack, LeaveOut: l.writeBack.LeaveOut})
	}
	if config.Clock != nil {
		l.clockID = store.NewClockID()
	}
	l.base, l.access = l, store.NewAccess(l.shared, l.kept, l.config.Timeout)
	l.meterAccess = meter.NewAccess(meter.New(cmp.Or(l.shared, store.Shared(l.kept)), l.config.MaxMemory, l.local.Now))
	l.alone = l.err == nil && config.Store == nil && config.Nodes <= 1 && config.OnDecision == nil
	return l
}

var errZeroLimiter = invalid("limiter", "must be made by New, not be the zero Limiter")

// invalid is the error of every call, if the Limiter cannot be used.
func (l *Limiter) invalid() error {
	if l.local == nil {
		return errZeroLimiter
	}
	return l.err
}

// Close stops the Limiter's background work: sweeping idle keys and renewing slots. Calls
// of [Limiter.Wait] that are waiting, or would have to, get an error that matches
// [context.Canceled]. Close spends up to two seconds sending the store any charges that it
// has not received, because of a tolerance or an outage, and up to two more sending the
// totals of a policy's metered rules. It leaves [Config.Store] open, and always returns
// nil.
func (l *Limiter) Close() error {
	if l.local == nil {
		return nil
	}
	l.close()
	meter.Of(l).Close()
	if l.writeBack != nil {
		var closing sync.WaitGroup
		closing.Go(l.tracker.Close)
		l.writeBack.Close()
		closing.Wait()
	}
	l.local.Close()
	return nil
}

// Allow asks for one unit, and charges it if it fits.
func (l *Limiter) Allow(ctx context.Context, limit Limit, key string) (d Decision) {
	l.allow(ctx, limit, key, 1, &d)
	return d
}

// AllowN asks for cost units, and charges them if they fit.
func (l *Limiter) AllowN(ctx context.Context, limit Limit, key string, cost int64) (d Decision) {
	l.allow(ctx, limit, key, cost, &d)
	return d
}

func (l *Limiter) allow(ctx context.Context, limit Limit, key string, cost int64, d *Decision) {
	def := limit.def
	if !l.alone || def == nil || !def.isRate || def.kind.ListsCharges() || uint64(cost-1) >= maxUnits || ctx.Err() != nil {
		l.decideOne(ctx, &Check{limit, key, cost, store.NoMaxDelay, Enforce}, d)
		return
	}
	id := def.whole.Counter(key)
	used, at, expires, delay := l.local.Admit(&def.whole, id, cost)
	if used == 0 {
		l.decideAlone(&Check{limit, "", cost, store.NoMaxDelay, Enforce}, id, at, d)
		return
	}
	d.Allowed, d.Limit, d.Remaining = true, limit, def.whole.Capacity-used
	d.figures = store.FiguresOfUse(used)
	d.ResetAfter, d.Delay, d.At = micros(expires-at), micros(delay), time.UnixMicro(at)
}

// Peek answers whether cost units would fit, and charges nothing.
func (l *Limiter) Peek(ctx context.Context, limit Limit, key string, cost int64) (d Decision) {
	l.decideOne(ctx, &Check{limit, key, cost, store.NoMaxDelay, DryRun}, &d)
	return d
}

// AllowAll decides up to 64 checks as one group: it charges all of them or none, unless a
// check's [Mode] says otherwise. If the group is refused, the overall answer is the
// refusal with the longest wait. If it is admitted, the overall answer is that of the
// check with the least Remaining, with the longest Delay of any check. Each check's own
// answer says whether that check fits.
//
// Checks on one counter act as one, with their costs added and under the
// tightest of their limits. They must have the same mode.
func (l *Limiter) AllowAll(ctx context.Context, checks ...Check) (overall Decision, each []Decision) {
	each = make([]Decision, len(checks))
	if len(checks) == 1 && checks[0].mode == Enforce {
		l.decideOne(ctx, &checks[0], &each[0])
		return each[0], each
	}
	g := newGroup()
	defer g.free()
	return l.decide(ctx, g, checks, each), each
}

// decideOne is decide for one check, which in memory needs no group.
func (l *Limiter) decideOne(ctx context.Context, c *Check, d *Decision) {
	if def := c.limit.def; l.alone && def != nil && def.isRate && uint64(c.cost) <= maxUnits && c.mode <= Force && ctx.Err() == nil {
		l.decideAlone(c, def.whole.Counter(c.key), l.local.Now(), d)
	} else if def == nil || !def.isTolerant() || !l.admitOneWithinTolerance(ctx, c, d) {
		*d = l.decideAsGroup(ctx, *c)
	}
}

// decideAlone fills its structs field by field: copying them took a fifth of its time.
func (l *Limiter) decideAlone(c *Check, id store.CounterID, now int64, d *Decision) {
	var (
		item   store.Item
		result store.Result
	)
	item.Limit, item.ID, item.Op, item.Cost, item.Time = &c.limit.def.whole, id, c.mode.op(), c.cost, c.time
	l.local.Decide(&item, now, &result)
	d.fill(c.limit, &result)
}

func (l *Limiter) decideAsGroup(ctx context.Context, check Check) Decision {
	g := newGroup()
	defer g.free()
	var each [1]Decision
	l.decide(ctx, g, []Check{check}, each[:])
	return each[0]
}

// decideGroup is decide without the hook.
func (l *Limiter) decideGroup(ctx context.Context, g *group, checks []Check, each []Decision) Decision {
	if err := cmp.Or(l.invalid(), g.addChecks(checks, store.OptionsOf(l))); err != nil {
		return l.refuseAll(checks, each, Invalid, err)
	}
	if ctx.Err() != nil || !l.apply(ctx, g) {
		return l.refuseAll(checks, each, Canceled, ctx.Err())
	}
	for i, at := range g.itemOf {
		each[i].fill(checks[i].limit, &g.Results[at])
		each[i].Err = g.meta[at].err
		if g.meta[at].unasked {
			each[i].At = time.Time{}
		}
	}
	overall := summarize(checks, each)
	if overall.Limit.def == nil {
		overall.At = time.UnixMicro(l.local.Now())
	}
	return overall
}

func (l *Limiter) refuseAll(checks []Check, each []Decision, reason Reason, err error) Decision {
	overall := Decision{Reason: reason, Err: err}
	if l.local != nil {
		overall.At = time.UnixMicro(l.local.Now())
	}
	for i := len(checks) - 1; i >= 0; i-- {
		overall.Limit = checks[i].limit
		each[i] = overall
	}
	return overall
}

// Stats describes a Limiter at one moment.
type Stats struct {
	Keys      int64 // counters and blocks held in this process
	Bytes     int64 // what they count towards MaxMemory
	Evictions int64 // those forgotten early, at MaxMemory, since the start
	Nodes     int   // by which limits are divided without a Store, or in an outage
	Degraded  bool  // the Store, or one of its shards, is failing some calls or all

	// What the failure mode admits is written back to the Store when it returns.
	WriteBackPending    int64 // charges and blocks that wait for it, merged by counter and window
	WriteBackUnanswered int64 // calls left out since the start, as they were sent and never answered
	WriteBackDropped    int64 // those left out since the start, at half of MaxMemory

	// See [Limit.WithTolerance].
	Tolerated  int64 // checks since the start that were admitted without asking the Store
	Unreported int64 // their units that the Store has yet to acknowledge
}

// Stats reads the Limiter's figures, without a call to its Store.
func (l *Limiter) Stats() Stats {
	stats := Stats{Nodes: int(l.nodes()), Degraded: l.shared != nil && l.shared.Degraded()}
	if l.kept != nil {
		stats.Keys, stats.Bytes, stats.Evictions = l.kept.Stats()
	} else if l.local != nil {
		stats.Keys, stats.Bytes, stats.Evictions = l.local.Stats()
	}
	if l.writeBack != nil {
		counts := l.writeBack.Stats()
		stats.WriteBackPending, stats.WriteBackUnanswered, stats.WriteBackDropped = counts.Pending, counts.Unanswered, counts.Dropped
		stats.Tolerated, stats.Unreported = l.tracker.Stats()
	}
	return stats
}

func (l *Limiter) nodes() int64 {
	if l.config.Nodes == 0 && l.shared != nil {
		return int64(min(l.shared.Nodes(), maxNodes))
	}
	return int64(max(l.config.Nodes, 1))
}
