package engine

import "github.com/headgate/headgate/internal/rules"

// NotAllowed reports a refusal by a limit of 0, which admits nothing at any cost.
func (r *Result) NotAllowed() bool { return r.Reason == NeverFits && r.Limit.Capacity() == 0 }

// PreciseReason is Reason, or "not_allowed" for such a refusal.
func (r *Result) PreciseReason() string {
	if r.NotAllowed() {
		return "not_allowed"
	}
	return r.Reason
}

// Refusal is how the policy wants this refused request answered: as the deciding
// rule says, or else as its top level does. It is nil if neither says anything.
func (v *Verdict) Refusal() *rules.Refusal {
	switch {
	case v.Policy == nil:
		return nil
	case v.Deciding != nil && !v.Deciding.Allowed:
		return v.Deciding.Rule.Refusal
	}
	return v.Policy.Refusal
}
