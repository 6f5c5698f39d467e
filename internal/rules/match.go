package rules

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/algorithm"
	"github.com/headgate/headgate/internal/spelling"
	"github.com/headgate/headgate/internal/yamlfile"
)

// MaxCost is the most that one request may cost.
const MaxCost = 1_000_000_000_000_000

// Match is one rule applied to one request: its key, cost and numbers.
type Match struct {
	Rule *Rule
	// Mode starts as the rule's.
	Mode Mode
	// Standing says whether the request is counted, and if not, why.
	Standing Standing
	// FromAttributes holds the numbers that came from attributes, and Unreadable
	// those that stayed as stated because their attribute could not be read.
	FromAttributes, Unreadable Numbers
	// Limit has the rule's numbers, or those of the override that applies, or of attributes.
	Limit headgate.Limit
	// Override is the position of that override, from 1, or 0 for none.
	Override int
	// Key names the counter. It may hold a secret: show it with [Rule.MaskKey].
	Key string
	// KeyMissing reports that the request lacks the rule's key.
	KeyMissing bool
	// AnchorProblem is set if an anchor that the request did not bring cannot be read.
	AnchorProblem AnchorProblem
	countable     bool     // its key and cost were read, even if it is Unlimited
	ifPriced      Standing // what Standing would be, if it is Malformed only for want of a price
	anchor        algorithm.Anchor
	Cost          int64
	// Tenant is set under fair_by, if the request is counted.
	Tenant *Tenant
	// Err is a *RequestError if Standing is Malformed.
	Err error
}

// Standing is what a rule does with a request that it covers.
type Standing uint8

// The standings.
const (
	Counted    Standing = iota // checked against the limit
	Unlimited                  // let through by an override
	Skipped                    // let through for want of a key
	Keyless                    // refused for want of a key
	Malformed                  // its key or cost cannot be read
	NeedsTable                 // a table that the rule reads has yet to load
)

func (s Standing) String() string {
	return [...]string{"counted", "unlimited", "skipped", "keyless", "malformed", "needs a table"}[s]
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
	attributes []*attribute
	// weighted, unless nil, is the cost in place of that sum. It reads those attributes.
	weighted weightedSum
}

// Match is [Attributes.Match], for a caller with nothing else to ask about the request.
func (s *Set) Match(r *Request, into []Match) []Match {
	var v Attributes
	v.Init(s, r)
	return v.Match(into)
}

// Match appends to into every rule that covers the request, in file order and
// whatever its mode.
func (v *Attributes) Match(into []Match) []Match {
	var room [32]int
	for _, i := range v.set.index.candidates(v, room[:0]) {
		rule, before := v.set.Rules[i], len(into)
		if v.unloaded = nil; v.request.Body != nil && v.sparesBody(rule) && v.unloaded == nil {
			continue
		}
		if v.fault = nil; (rule.match.covers(v) || v.fault != nil) && rule.except.first(v) < 0 {
			into = append(into, Match{})
			into[before].apply(rule, v)
		}
		if v.unloaded != nil {
			into = append(into[:before], unjudged(rule))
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
	v := s.Attributes(r)
	if len(rule.key) > 0 && len(key) > 0 {
		if len(key) != len(rule.key) {
			return Match{}, &RequestError{"key", fmt.Sprintf("rule %q takes a value for each of [%s], found %d",
				name, strings.Join(rule.KeyAttributes(), ", "), len(key))}
		}
		v.request.pin(rule.key, key)
		v.pinned, v.pinnedValues = rule.key, key
	}
	rule.match.covers(&v) // for path.NAME
	v.fault = nil
	var m Match
	v.unloaded = nil
	if m.apply(rule, &v); v.unloaded != nil {
		m.Standing = NeedsTable
	}
	if r.Cost != nil {
		m.AllowUnpriced()
	}
	if r.Cost != nil && m.countable {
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
	return nil, &RequestError{"rule", "the policy has no rule " + yamlfile.Quote(name) + spelling.DidYouMean(name, names)}
}

// pin puts the values of a key's attributes in the request, where they have a field of their own.
func (r *Request) pin(attributes []*attribute, values []string) {
	for i, a := range attributes {
		switch {
		case a.kind == attrMethod:
			r.Method = values[i]
		case a.kind == attrPath:
			r.Path = values[i]
		case a.kind == attrIP && values[i] != "":
			r.IP, r.Client = ParseAddr(values[i]), values[i]
			if network, ok := parsePrefix(values[i]); ok {
				r.IP = network.Addr() // an IPv6 key, as reports show it
			}
		}
	}
}

// apply fills in a zero Match.
func (m *Match) apply(r *Rule, v *Attributes) {
	m.Rule, m.Mode, m.Limit = r, r.Mode, r.Limit
	if v.keyBytes < manyKeyBytes {
		m.readKey(v)
		v.keyBytes += len(m.Key)
	} else {
		m.shareKey(v)
	}
	if m.Standing == Counted {
		m.readCost(v)
	}
	if m.Standing == Counted && r.CostFromResponse != nil {
		m.checkPrices(v)
	}
	// A request with no price may yet be allowed, and then needs its anchor and its numbers.
	fault := m.Err
	if fault != nil {
		m.AllowUnpriced()
	}
	m.readQuota(v)
	if i := r.overridden.first(v); i >= 0 {
		m.Override = i + 1
		if o := r.overrides[i]; !o.unlimited {
			m.Limit = o.limit
		} else if m.Standing != Malformed || !r.Metered() {
			m.Standing, m.Err = Unlimited, nil
		}
	}
	if r.numbersFrom != nil && m.countable {
		m.readNumbers(v)
	}
	if fault != nil && m.countable && m.Standing != Malformed && !m.isExempt() {
		m.ifPriced, m.Standing, m.Err = m.Standing, Malformed, fault
	}
	if r.fair != nil && m.Standing == Counted {
		m.readTenant(v)
	}
	m.noteFault(v)
}

func (m *Match) readKey(v *Attributes) {
	var room [4]string
	parts := room[:0]
	for i := range m.Rule.key {
		part, ok := m.read(v, m.Rule.key[i])
		if !ok {
			return
		}
		if form := m.Rule.KeyForm; form != (KeyForm{}) {
			part = v.keyPart(form, m.Rule.key[i], part)
		}
		m.KeyMissing = m.KeyMissing || part == ""
		parts = append(parts, part)
	}
	preflight := v.request.isPreflight()
	switch {
	case !m.KeyMissing:
		m.Key = joinKey(parts)
	case m.Rule.onMissingKey == skipRule:
		m.Standing = Skipped
	default:
		m.Key = markAddress + v.networkKey(m.Rule.KeyForm)
		// A browser sends no credentials with a preflight, so refusing it would refuse every page.
		if m.Rule.onMissingKey == refuseRequest && !preflight {
			m.Standing = Keyless
		}
	}
	if preflight {
		m.Key = markPreflight + m.Key
	}
}

func (m *Match) read(v *Attributes, a *attribute) (string, bool) {
	value := v.get(a)
	if value.err != nil {
		m.Standing, m.Err = Malformed, value.err
	}
	return value.first, value.err == nil
}

func (m *Match) readCost(v *Attributes) {
	c := &m.Rule.cost
	if !c.stated {
		m.Cost = 1
		if v.request.Cost != nil && !m.Rule.HoldsSlot() {
			m.Cost = *v.request.Cost
		}
		return
	}
	if c.weighted != nil {
		m.readWeightedCost(v)
		return
	}
	m.Cost = c.fixed
	found := len(c.attributes) == 0
	for i := range c.attributes {
		text, ok := m.read(v, c.attributes[i])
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

// longestCost keeps a long value from being read again for every rule.
const longestCost = 100

// ParseCost reads a whole number from 0 to MaxCost.
func ParseCost(text string) (int64, bool) {
	if len(text) > longestCost {
		return 0, false
	}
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
