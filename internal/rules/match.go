package rules

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/headgate/headgate"
)

// MaxCost is the most that one request may cost.
const MaxCost = 1_000_000_000_000_000

// Match is one rule as it bears on one request.
type Match struct {
	Rule *Rule
	// Mode starts as the rule's.
	Mode Mode
	// Standing says whether the request is counted, and if not, why.
	Standing Standing
	// Limit has the rule's numbers, or those of the override that applies.
	Limit headgate.Limit
	// Override is the position of that override, from 1, or 0 for none.
	Override int
	// Key names the counter. It may hold a secret: show it with [Rule.MaskKey].
	Key string
	// KeyMissing reports that the request lacks the rule's key.
	KeyMissing bool
	Cost       int64
	// Err is a *RequestError if Standing is Malformed.
	Err error
}

// Standing is what a rule does with a request that it covers.
type Standing uint8

// The standings.
const (
	Counted   Standing = iota // checked against the limit
	Unlimited                 // let through by an override
	Skipped                   // let through for want of a key
	Keyless                   // refused for want of a key
	Malformed                 // its key or cost cannot be read
)

func (s Standing) String() string {
	return [...]string{"counted", "unlimited", "skipped", "keyless", "malformed"}[s]
}

// Check is the match as the limiter takes it, in mode Enforce.
func (m *Match) Check() headgate.Check {
	check := m.Limit.For(m.Key).WithCost(m.Cost)
	if m.Rule.MaxDelay > 0 {
		check = check.WithMaxDelay(m.Rule.MaxDelay)
	}
	return check
}

// RequestError is a fault in what the caller sent: a 400. It never quotes a
// key, so it may be logged.
type RequestError struct{ Field, Problem string }

func (e *RequestError) Error() string { return e.Field + ": " + e.Problem }

type missingKeyAction uint8

const (
	useAddress missingKeyAction = iota
	skipRule
	refuseRequest
)

var missingKeyActions = []string{"ip", "skip", "refuse"}

// cost is the sum of a fixed number and some attributes.
type cost struct {
	stated     bool
	fixed      int64
	attributes []attribute
}

// Match appends to into every rule that covers the request, in file order and
// whatever its mode.
func (s *Set) Match(r *Request, into []Match) []Match {
	v := s.view(r)
	var room [32]int
	candidates := s.index.collect(v.path, room[:0])
	for _, path := range v.otherPaths {
		candidates = s.index.collect(path, candidates)
	}
	slices.Sort(candidates)
	for _, i := range slices.Compact(candidates) {
		if rule := s.Rules[i]; rule.match.covers(&v) && !rule.except.singlesOut(&v) {
			into = append(into, rule.apply(&v))
		}
	}
	return into
}

// MatchKey applies one rule, whatever its match and except say, to a key given
// outright: a value for each of its attributes. It reaches the counter that a
// request with those values would. r serves overrides and costs, and its Cost
// wins over the rule's. The error is a *RequestError.
func (s *Set) MatchKey(name string, key []string, r *Request) (Match, error) {
	rule, err := s.Find(name)
	if err != nil {
		return Match{}, err
	}
	described := *r
	v := s.view(&described)
	if len(rule.key) > 0 && len(key) > 0 {
		if len(key) != len(rule.key) {
			return Match{}, &RequestError{"key", fmt.Sprintf("rule %q takes a value for each of [%s], found %d",
				name, strings.Join(rule.KeyAttributes(), ", "), len(key))}
		}
		v.pin(rule.key, key)
	}
	rule.match.covers(&v) // for path.NAME
	m := rule.apply(&v)
	if r.Cost != nil && m.Standing == Counted {
		m.Cost = *r.Cost
	}
	return m, nil
}

// Find returns the rule of that name, or a *RequestError with a near spelling.
func (s *Set) Find(name string) (*Rule, error) {
	if rule := s.byName[name]; rule != nil {
		return rule, nil
	}
	names := make([]string, len(s.Rules))
	for i, rule := range s.Rules {
		names[i] = rule.Name
	}
	return nil, &RequestError{"rule", "the policy has no rule " + quote(name) + DidYouMean(name, names)}
}

func (v *view) pin(attributes []attribute, values []string) {
	v.pinned, v.pinnedValues = attributes, values
	for i, a := range attributes {
		switch {
		case a.kind == attrMethod:
			v.Method = values[i]
		case a.kind == attrPath:
			v.path, v.otherPaths = readingsOf(values[i])
		case a.kind == attrIP && values[i] != "":
			v.addr, v.Client = ParseAddr(values[i]), values[i]
			if network, ok := parsePrefix(values[i]); ok {
				v.addr = network.Addr() // an IPv6 key, as reports show it
			}
		}
	}
}

func (r *Rule) apply(v *view) Match {
	m := Match{Rule: r, Mode: r.Mode, Limit: r.Limit}
	m.readKey(v)
	if m.Standing == Counted {
		m.readCost(v)
	}
	for i := range r.overrides {
		if o := &r.overrides[i]; o.match.singlesOut(v) {
			m.Override = i + 1
			if o.unlimited {
				m.Standing, m.Err = Unlimited, nil
			} else {
				m.Limit = o.limit
			}
			break
		}
	}
	return m
}

func (m *Match) readKey(v *view) {
	var room [4]string
	parts := room[:0]
	for i := range m.Rule.key {
		part, ok := m.read(v, &m.Rule.key[i])
		if !ok {
			return
		}
		m.KeyMissing = m.KeyMissing || part == ""
		parts = append(parts, part)
	}
	preflight := v.isPreflight()
	switch {
	case !m.KeyMissing:
		m.Key = joinKey(parts)
	case m.Rule.onMissingKey == skipRule:
		m.Standing = Skipped
	default:
		m.Key = markAddress + v.addressKey()
		// A browser sends no credentials with a preflight, so refusing it would refuse every page.
		if m.Rule.onMissingKey == refuseRequest && !preflight {
			m.Standing = Keyless
		}
	}
	if preflight {
		m.Key = markPreflight + m.Key
	}
}

func (m *Match) read(v *view, a *attribute) (string, bool) {
	value, ok := v.value(a)
	if !ok {
		m.Standing, m.Err = Malformed, &RequestError{a.text, "is repeated with different values"}
	}
	return value, ok
}

func (m *Match) readCost(v *view) {
	c := &m.Rule.cost
	if !c.stated {
		m.Cost = 1
		if v.Cost != nil && !m.Rule.HoldsSlot() {
			m.Cost = *v.Cost
		}
		return
	}
	m.Cost = c.fixed
	found := len(c.attributes) == 0
	for i := range c.attributes {
		text, ok := m.read(v, &c.attributes[i])
		if !ok {
			return
		}
		if text == "" {
			continue
		}
		n, ok := ParseCost(text)
		if m.Cost += n; !ok || m.Cost > MaxCost {
			m.Standing, m.Err = Malformed, CostError(c.attributes[i].text)
			return
		}
		found = true
	}
	if !found {
		m.Cost = max(m.Cost, 1) // leaving the cost out must not make a request free
	}
}

// ParseCost reads a whole number from 0 to MaxCost.
func ParseCost(text string) (int64, bool) {
	n, err := strconv.ParseInt(strings.TrimSpace(text), 10, 64)
	if err != nil || n < 0 || n > MaxCost {
		return 0, false
	}
	return n, true
}

// CostError is the *RequestError for a field that holds no valid cost.
func CostError(field string) error {
	return &RequestError{field, "must be a whole number from 0 to 10^15"}
}
