package engine

import (
	"cmp"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/logqueue"
	"github.com/headgate/headgate/internal/rules"
	"github.com/headgate/headgate/internal/store"
)

// A Notifier hears what events are made from. It is called on the path of a
// decision, so it must not wait.
type Notifier interface {
	// Used is called whenever a counter of a rule with notify has been read.
	Used(Usage)
	// LockedOut is called when a lockout starts. Requests that are refused together may each call it.
	LockedOut(Lockout)
}

// Usage is a key's counter under a rule with notify.
type Usage struct {
	Rule   *rules.Rule
	Limit  headgate.Limit
	Key    string
	Used   int64
	Window store.Window
	Shadow bool
	// Degraded reports that the store did not answer, so Used is not the fleet's.
	Degraded bool
}

// Lockout is a block that a key has earned under a rule with block_for.
type Lockout struct {
	Rule   *rules.Rule
	Limit  headgate.Limit
	Key    string
	Length time.Duration
}

// WarnOfNoNotifier logs, once for each version of the policy, that its notify does nothing here.
func (e *Engine) WarnOfNoNotifier(set *rules.Set) {
	if !set.Notifies || e.config.Notifier != nil || e.config.NoTotals {
		return
	}
	if last := e.warnedOfNotify.Load(); last != set && e.warnedOfNotify.CompareAndSwap(last, set) {
		cmp.Or(e.config.Log, logqueue.Default()).Warn("the policy has notify, and no event is sent: give serve --events-url, or in Go use WithEvents", "version", set.Version)
	}
}

func (v *Verdict) notifyOfUsage() {
	if v.Policy == nil || !v.Policy.Notifies {
		return
	}
	v.engine.WarnOfNoNotifier(v.Policy)
	for i := range v.Rules {
		if r := &v.Rules[i]; !r.Unlimited && r.Standing == rules.Counted {
			v.engine.notify(Usage{r.Rule, r.Limit, r.Key, r.Used, r.window, r.Mode == rules.Shadow, r.Degraded})
		}
	}
}

func (e *Engine) notifyOfSettlement(s *Settlement) {
	if s.Units > 0 && s.Rule.Notify != nil {
		shared := store.SharedOf(e.config.Limiter)
		e.notify(Usage{s.Rule, s.Limit, s.Key, s.Used, s.Window, e.isShadow(s.Rule), s.Used == 0 || shared != nil && shared.Degraded()})
	}
}

// notify passes a key's usage to the Notifier. It skips CORS preflights, which have a
// counter apart from the customer's quota.
func (e *Engine) notify(u Usage) {
	if _, preflight := rules.PreflightOf(u.Key); e.config.Notifier != nil && u.Rule.Notify != nil && !preflight {
		e.config.Notifier.Used(u)
	}
}

// notifyOfLockout tells the Notifier of a lockout. It skips shadow rules, which lock
// nobody out.
func (e *Engine) notifyOfLockout(l Lockout) {
	if e.config.Notifier != nil && !e.isShadow(l.Rule) {
		e.config.Notifier.LockedOut(l)
	}
}

func (e *Engine) isShadow(rule *rules.Rule) bool {
	return e.config.Agent.Snapshot().Mode(rule.OperatorName(), rule.Mode) != rules.Enforce
}
