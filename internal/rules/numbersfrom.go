package rules

import (
	"hash/maphash"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/limits"
	"github.com/headgate/headgate/internal/yamlfile"
)

// Numbers is a set of the numbers that an attribute can give a limit.
type Numbers uint8

// The numbers.
const (
	RateNumber Numbers = 1 << iota
	BurstNumber
	MaxNumber
	WeightNumber // of a tenant
)

// String names one number as a policy does.
func (n Numbers) String() string {
	return map[Numbers]string{RateNumber: "rate", BurstNumber: "burst", MaxNumber: "max", WeightNumber: "weight"}[n]
}

// A NumberSource is one of a rule's rate_from, burst_from, max_from and weight_from.
type NumberSource struct {
	Number    Numbers
	Attribute string
}

// numbersFrom holds the attributes that a rule takes its numbers from.
type numbersFrom struct {
	// units gives the rate or, under concurrency, the slots. Either attribute may be nil.
	units, burst *attribute
	unitsNumber  Numbers
	// sizes has the stated burst or queue of the rule, then of each override. A
	// burst that is left to its default is 0.
	sizes []int64
	// built caches limits, so that most requests need not parse a number and build one.
	built [256]atomic.Pointer[builtLimit]
}

// builtFrom is everything that a builtLimit depends on.
type builtFrom struct {
	override     int
	units, burst string
}

type builtLimit struct {
	from             builtFrom
	limit            headgate.Limit
	unlimited        bool
	read, unreadable Numbers
}

var builtSeed = maphash.MakeSeed()

// NumberSources lists the numbers that the rule reads from attributes.
func (r *Rule) NumberSources() (sources []NumberSource) {
	for number, a := range r.numberAttributes {
		sources = append(sources, NumberSource{number, a.text})
	}
	return sources
}

func (r *Rule) numberAttributes(yield func(Numbers, *attribute) bool) {
	n := r.numbersFrom
	if n != nil && n.units != nil && !yield(n.unitsNumber, n.units) {
		return
	}
	if n != nil && n.burst != nil && !yield(BurstNumber, n.burst) {
		return
	}
	if r.fair != nil && r.fair.weight != nil {
		yield(WeightNumber, r.fair.weight)
	}
}

// HasNumbersFrom reports whether attributes give the rule's limit any of its numbers.
func (r *Rule) HasNumbersFrom() bool { return r.numbersFrom != nil }

// NumberAttributes names the attributes of NumberSources.
func (r *Rule) NumberAttributes() (names []string) {
	for _, source := range r.NumberSources() {
		names = append(names, source.Attribute)
	}
	return names
}

func (p *parser) parseNumbersFrom(r *Rule, o yamlfile.Object, pathNames []string) {
	units, unitsNumber := o.Get("rate_from"), RateNumber
	if r.HoldsSlot() {
		units, unitsNumber = o.Get("max_from"), MaxNumber
	}
	if !units.Present() && !o.Get("burst_from").Present() {
		return
	}
	size := "burst"
	if r.Paces() {
		size = "queue"
	}
	n := &numbersFrom{units: p.numberAttribute(units, pathNames), burst: p.numberAttribute(o.Get("burst_from"), pathNames), unitsNumber: unitsNumber}
	n.sizes = []int64{readInteger(o.Get(size), 0, MaxCost, 0)}
	for item := range o.Get("overrides").Items() {
		fields, _ := item.Object(overrideFields)
		inherited := n.sizes[0]
		if fields.Get("rate").Present() && !r.Paces() {
			inherited = 0 // a new rate brings the default burst
		}
		n.sizes = append(n.sizes, readInteger(fields.Get(size), 0, MaxCost, inherited))
	}
	r.numbersFrom = n
}

// vouchedFamilies are the kinds of attribute whose values a client cannot choose.
var vouchedFamilies = []string{"attr", "jwt", "table"}

// numberAttribute reads a field that names the attribute which holds a number. It returns nil if there is none.
func (p *parser) numberAttribute(v yamlfile.Value, pathNames []string) *attribute {
	if v.Present() && strings.IndexAny(v.Node.Value, "0123456789") == 0 {
		v.Reject("must be the attribute that holds the number, such as attr.quota")
		return nil
	}
	a, ok := p.attributeOf(v, pathNames)
	if !ok {
		return nil
	}
	family, _, named := strings.Cut(a.text, ".")
	switch {
	case !named:
		v.Reject("must be an attribute that holds a number, such as attr.quota")
	case !slices.Contains(vouchedFamilies, family) && !isMeant(v):
		v.Warnf("a client could choose its own limit by sending %s; take the number from a table, a jwt claim or attr.NAME, "+
			"or write !!str before the name if something in front of Headgate always sets it", yamlfile.Printable(a.text))
	}
	p.noteCallerAttr(v, a, false)
	return a
}

// readNumbers replaces the numbers of the rule or its override with those that the attributes hold.
func (m *Match) readNumbers(v *Attributes) {
	n, from := m.Rule.numbersFrom, builtFrom{override: m.Override}
	var unitsOK, burstOK bool
	from.units, unitsOK = m.readNumberText(v, n.units)
	from.burst, burstOK = m.readNumberText(v, n.burst)
	if !unitsOK || !burstOK || from.units == "" && from.burst == "" {
		return
	}
	slot := &n.built[maphash.Comparable(builtSeed, from)%uint64(len(n.built))]
	b := slot.Load()
	if b == nil || b.from != from {
		// The texts may be slices of a request or a table, which must not be kept alive.
		b = n.build(m.Limit, builtFrom{from.override, strings.Clone(from.units), strings.Clone(from.burst)})
		slot.Store(b)
	}
	m.Unreadable = b.unreadable
	switch {
	case b.unlimited:
		m.Standing, m.FromAttributes = Unlimited, b.read
	case m.Standing == Counted || b.read&n.unitsNumber != 0: // a burst alone does not end an override's unlimited
		m.Standing, m.Limit, m.FromAttributes = Counted, b.limit, b.read
	}
}

// readNumberText cuts a text that is too long to be a number, so that it is cheap to hash and keep.
func (m *Match) readNumberText(v *Attributes, a *attribute) (string, bool) {
	if a == nil {
		return "", true
	}
	text, ok := m.read(v, a)
	text = strings.TrimSpace(text)
	return text[:min(len(text), longestCost+1)], ok
}

// build takes each number that can be read and that the limit accepts, and leaves the others as stated.
func (n *numbersFrom) build(stated headgate.Limit, from builtFrom) *builtLimit {
	b := &builtLimit{from: from, limit: stated}
	spec, size := limits.SpecOf(stated), n.sizes[from.override]
	spec.Queue = size
	try := func(number Numbers, text string, change func(*limits.Spec) bool) {
		next := spec
		switch {
		case text == "" || b.unlimited:
			return
		case strings.EqualFold(text, "unlimited"):
			b.unlimited, b.read = true, number
			return
		case change(&next):
			if limit, err := next.Build(); err == nil {
				spec, b.limit, b.read = next, limit, b.read|number
				return
			}
		}
		b.unreadable |= number
	}
	try(n.unitsNumber, from.units, func(s *limits.Spec) bool {
		units, written, ok := readUnits(from.units, *s)
		if s.Rate, s.Burst = withUnits(s.Rate, units), size; size == 0 {
			s.Burst = written
		}
		return ok
	})
	try(BurstNumber, from.burst, func(s *limits.Spec) (ok bool) {
		s.Burst, ok = parseWhole(from.burst)
		return ok
	})
	return b
}

// LacksNumbers reports that a request with this key could have other numbers than
// m, which [Set.MatchKey] found for the same key and r: the rule reads one from an
// attribute that neither of them gives.
func (s *Set) LacksNumbers(m *Match, key []string, r *Request) bool {
	n := m.Rule.numbersFrom
	if n == nil || m.Standing == Unlimited && m.FromAttributes != 0 {
		return false
	}
	v := s.attributesOfKey(m.Rule, key, r)
	lacks := func(a *attribute) bool { return a != nil && v.get(a).first == "" && !v.knows(a) }
	return lacks(n.units) || lacks(n.burst)
}

// WhyNumbers says where each of a match's numbers came from. It is empty if the
// rule has none but its own. It quotes no value, which may be a secret.
func (m *Match) WhyNumbers() string {
	stated := "the rule"
	if m.Override > 0 {
		stated = "override " + strconv.Itoa(m.Override)
	}
	var parts []string
	for _, source := range m.Rule.NumberSources() {
		name, attribute := source.Number.String(), yamlfile.Printable(source.Attribute)
		switch {
		case m.FromAttributes&source.Number != 0:
			parts = append(parts, name+" from "+attribute)
		case m.Standing == Unlimited:
		case m.Unreadable&source.Number != 0:
			parts = append(parts, name+" from "+m.fallback(source.Number, stated)+", as "+attribute+" is not "+source.Number.wanted(m.Limit.Rate()))
		default:
			parts = append(parts, name+" from "+m.fallback(source.Number, stated)+", as the request has no "+attribute)
		}
	}
	if parts == nil && m.Override > 0 {
		return "from " + stated
	}
	return strings.Join(parts, "; ")
}

// fallback names the source of a number that no attribute gave.
func (m *Match) fallback(number Numbers, stated string) string {
	switch {
	case number == WeightNumber:
		return "the default of 1"
	case number == BurstNumber && m.Rule.numbersFrom.sizes[m.Override] == 0:
		return "the rate"
	}
	return stated
}

// wanted says what the number's text must be, for a limit of this rate.
func (n Numbers) wanted(rate headgate.Rate) string {
	switch n {
	case WeightNumber:
		return "a number from 0.1 to 1000"
	case BurstNumber, MaxNumber:
		return "a whole number within the limit's bounds"
	}
	_, period, _ := strings.Cut(rate.String(), "/")
	return "a whole number, or a rate such as 100/" + period + ", within the limit's bounds"
}
