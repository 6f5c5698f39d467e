package rules

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/headgate/headgate/internal/yamlfile"
)

// takenValues finds an override or a priority that an earlier one always beats. It
// knows the earlier clauses that have one condition, so it finds the usual
// mistakes, a key listed twice and the general case before the special one, and not all.
type takenValues struct {
	lines   map[term]int       // of the clause that takes every request with that value
	anyText map[*attribute]int // of a "*"
	lengths map[int]bool       // of the networks
}

// take warns if s can never be the first to hold, and adds it.
func (t *takenValues) take(s selector, at yamlfile.Value) {
	if line := t.covers(s); line > 0 {
		at.Warnf("never applies, because line %d takes the same requests first; put the narrower entry first, or remove one", line)
	}
	t.add(s, at.Line)
}

func (t *takenValues) add(s selector, line int) {
	for _, c := range s {
		if len(c) != 1 {
			continue
		}
		if t.lines == nil {
			t.lines, t.anyText, t.lengths = map[term]int{}, map[*attribute]int{}, map[int]bool{}
		}
		a := c[0].attribute
		for _, value := range c[0].wholeTerms() {
			if t.lines[value] == 0 {
				t.lines[value] = line
			}
			if value.glob > 0 && t.anyText[a] == 0 && a.globs.Pattern(value.glob-1).String() == "*" {
				t.anyText[a] = line
			}
			if value.network.IsValid() {
				t.lengths[value.network.Bits()] = true
			}
		}
	}
}

// wholeTerms is terms, with the whole of each path.
func (c *condition) wholeTerms() (terms []term) {
	if c.paths == nil {
		return slices.Collect(c.terms())
	}
	for _, p := range c.paths {
		terms = append(terms, term{attribute: c.attribute, text: p.String()})
	}
	return terms
}

// covers returns the line of a clause that takes requests from s, if between them
// the clauses so far take all, and otherwise 0.
func (t *takenValues) covers(s selector) (line int) {
	if t.lines == nil {
		return 0
	}
	for _, c := range s {
		line = 0
		for i := 0; line == 0 && i < len(c); i++ {
			line = t.coversCondition(&c[i])
		}
		if line == 0 {
			break
		}
	}
	return line
}

func (t *takenValues) coversCondition(c *condition) (line int) {
	for _, value := range c.wholeTerms() {
		if line = t.coversTerm(value); line == 0 {
			break
		}
	}
	return line
}

func (t *takenValues) coversTerm(value term) int {
	line, wider := t.lines[value], term{attribute: value.attribute}
	switch {
	case line > 0:
	case value.network.IsValid():
		for bits := 0; line == 0 && bits < value.network.Bits(); bits++ {
			if t.lengths[bits] {
				wider.network = netip.PrefixFrom(value.network.Addr(), bits).Masked()
				line = t.lines[wider]
			}
		}
	case value.attribute.kind == attrPath:
		for end := len(value.text); line == 0 && end >= 0; end = strings.LastIndexByte(value.text[:end], '/') {
			wider.text = value.text[:end] + "/*"
			line = t.lines[wider]
		}
	case value.text != "" || value.glob > 0:
		line = t.anyText[value.attribute]
	}
	return line
}
