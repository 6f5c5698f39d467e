package rules

// selector is a match or an except: it holds when any of its clauses does.
type selector []clause

// clause holds when all of its conditions do. A path condition comes first.
type clause []condition

// condition holds when the attribute has any of the listed values.
type condition struct {
	attribute *attribute
	paths     []*pathPattern
	addresses prefixSet
	exact     textSet
	globs     []int // sorted ids in the attribute's globs
	// takesCarried lets addresses hold the IPv4 client that an IPv6 address carries.
	takesCarried bool
}

// quantifier says what a condition needs of an attribute that has several values,
// or of a path that has several readings.
type quantifier bool

const (
	// anyValue is for a match, so that repeating an attribute is no way out of a rule.
	anyValue quantifier = false
	// everyValue is for an except or an override, so that it is no way into one.
	everyValue quantifier = true
)

func (c clause) paths() []*pathPattern {
	if len(c) == 0 {
		return nil
	}
	return c[0].paths
}

// covers reports whether a rule's match takes in the request, and notes the path
// pattern that did.
func (s selector) covers(v *Attributes) bool {
	v.route = nil
	for _, c := range s {
		if c.holds(v, anyValue) {
			return true
		}
	}
	return s == nil
}

func (c clause) holds(v *Attributes, q quantifier) bool {
	for i := range c {
		if !c[i].holds(v, q) {
			return false
		}
	}
	return true
}

func (c *condition) holds(v *Attributes, q quantifier) bool {
	switch c.attribute.kind {
	case attrIP:
		addr := v.address()
		return c.addresses.contains(addr) || c.takesCarried && addr.Is6() && c.addresses.contains(CountedAddr(addr))
	case attrPath:
		return c.holdsForPath(v, q)
	case attrTable:
		if c.holdsForCarried(v) {
			return true
		}
	}
	value, q := v.get(c.attribute), c.attribute.quantifierOf(q)
	switch {
	case value.all == unknownValues:
		return false
	case c.globs != nil && c.attribute.isLarge(value):
		return v.globMatches(c.attribute, value).satisfy(c, value, q)
	case value.all == nil:
		return c.accepts(value.first)
	case q == everyValue:
		return c.exact.hasAll(value.all.list)
	}
	return c.exact.intersects(value.all)
}

func (c *condition) holdsForPath(v *Attributes, q quantifier) bool {
	for i := range v.readings() {
		p := v.firstPathMatch(c.paths, i)
		switch {
		case p == nil && q == everyValue:
			return false
		case p != nil && q == anyValue:
			v.route, v.routed = p, v.reading(i)
			return true
		}
	}
	return q == everyValue
}

func (c *condition) accepts(value string) bool {
	if c.exact.has(value) {
		return true
	}
	for _, id := range c.globs {
		if value != "" && c.attribute.globs.Pattern(id).Matches(value) {
			return true
		}
	}
	return false
}
