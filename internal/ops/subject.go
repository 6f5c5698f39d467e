package ops

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"strings"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/rules"
	"github.com/headgate/headgate/internal/store"
)

const maxMaskedBytes = 200

// Keyspace knows the keys of one rule.
type Keyspace interface {
	// MaskKey writes a key with nothing in it that may be a secret.
	MaskKey(key string) string
	// Counters lists every key under which the rule keeps state for key, itself first.
	Counters(key string) []string
}

// Counter is a key under a rule, as a decision sees it.
type Counter struct {
	Rule     string
	Keyspace Keyspace
	Key      string
	// Limit has the numbers that the rule gives the key, before any live change.
	Limit headgate.Limit
	// Special reports that those are not the rule's own, and depend on the request.
	Special bool
	// Exempt reports that the rule leaves the key unlimited.
	Exempt bool
}

// A Subject is a key under a rule, in a form that may be stored: it can be
// shown and acted on, and does not give the key away.
type Subject struct {
	Rule   string `json:"rule"`
	Masked string `json:"masked"`
	// Digests stand for the keys of [Keyspace.Counters].
	Digests []string    `json:"digests"`
	Limit   StoredLimit `json:"limit"`
	Special bool        `json:"special,omitempty"`
	// Tenant reports a tenant under fair_by, whose Limit is the shared one.
	Tenant bool `json:"tenant,omitempty"`

	keys   []string // behind Digests; known only to the node that saw them
	exempt bool
}

// Subject describes a counter.
func (a *Agent) Subject(c Counter) Subject {
	s := Subject{Rule: c.Rule, Masked: c.Keyspace.MaskKey(c.Key), Limit: LimitOf(c.Limit), Special: c.Special, exempt: c.Exempt, keys: c.Keyspace.Counters(c.Key)}
	s.Tenant = rules.IsTenantKey(c.Key)
	if len(s.Masked) > maxMaskedBytes {
		s.Masked = strings.ToValidUTF8(s.Masked[:maxMaskedBytes], "") + "…"
	}
	for _, key := range s.keys {
		s.Digests = append(s.Digests, a.digest(key))
	}
	return s
}

// ID is a short name for the key under its rule, the same on every node.
func (s Subject) ID() string {
	sum := sha256.Sum256([]byte(s.Rule + " " + s.digest()))
	return hex.EncodeToString(sum[:6])
}

// Is reports whether both are one key under one rule.
func (s Subject) Is(other Subject) bool { return s.Rule == other.Rule && s.digest() == other.digest() }

// KnowsKey reports whether this node has the key itself, and not only its digest.
func (s Subject) KnowsKey() bool { return s.keys != nil }

// Exempt is [Counter.Exempt]. It is not stored.
func (s Subject) Exempt() bool { return s.exempt }

func (s Subject) digest() string {
	if len(s.Digests) == 0 {
		return ""
	}
	return s.Digests[0]
}

// Under returns the same key under another rule.
func (s Subject) Under(rule RuleInfo) Subject {
	s.Rule, s.Limit, s.Special, s.exempt = rule.Name, rule.Limit, false, false
	return s
}

// counters returns the subject's keys, and a limiter that takes them in that form.
func (s Subject) counters(limiter *headgate.Limiter) (*headgate.Limiter, []string) {
	if s.keys != nil {
		return limiter, s.keys
	}
	return store.WithOptions(limiter, store.Options{DigestKeys: true}), s.Digests
}

// Peek asks whether one more unit would fit under limit, and charges nothing.
func (s Subject) Peek(ctx context.Context, limiter *headgate.Limiter, limit headgate.Limit) headgate.Decision {
	limiter, keys := s.counters(limiter)
	return limiter.Peek(ctx, limit, keys[0], 1)
}

// Reset forgets what the key has used under its rule, and any lockout.
func (s Subject) Reset(ctx context.Context, limiter *headgate.Limiter) error {
	limit, err := s.Limit.Build()
	limiter, keys := s.counters(limiter)
	for i := 0; i < len(keys) && err == nil; i++ {
		err = limiter.Reset(ctx, limit, keys[i])
	}
	return err
}

// NumbersOf returns the numbers of each plan, and nil for one that is unlimited.
func NumbersOf(plans []rules.Plan) []*Numbers {
	numbers := make([]*Numbers, len(plans))
	for i, plan := range plans {
		if !plan.Unlimited {
			numbers[i] = new(LimitOf(plan.Limit).Numbers)
		}
	}
	return numbers
}
