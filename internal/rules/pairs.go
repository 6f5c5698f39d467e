package rules

import (
	"net/url"
	"strings"
)

// pairs finds the values of a name in a query or among cookies. It searches the
// text for the first few names, which allocates nothing, and then makes a table.
//
// It does not use net/url or net/http, which drop pairs that other servers accept:
// a client could hide a parameter or a cookie from a rule that way.
type pairs struct {
	searches, searched int // the second in bytes
	table              map[string][]string
}

// A table is made only after both of these.
const (
	mostSearches = 2
	mostSearched = 64 << 10
)

// find appends the values of name. searched is false if the table answered.
func (p *pairs) find(syntax pairSyntax, lines []string, name string, into []string) (_ []string, searched bool) {
	if p.table == nil && p.searches >= mostSearches && p.searched >= mostSearched {
		p.table = map[string][]string{}
		for _, line := range lines {
			for pair := range strings.SplitSeq(line, syntax.separator()) {
				key, value, _ := strings.Cut(pair, "=")
				key = syntax.name(key)
				p.table[key] = append(p.table[key], syntax.value(value))
			}
		}
	}
	if p.table != nil {
		return append(into, p.table[name]...), false
	}
	p.searches++
	for _, line := range lines {
		p.searched += 1 + len(line)
		for pair := range strings.SplitSeq(line, syntax.separator()) {
			if key, value, _ := strings.Cut(pair, "="); syntax.name(key) == name {
				into = append(into, syntax.value(value))
			}
		}
	}
	return into, true
}

type pairSyntax uint8

const (
	querySyntax pairSyntax = iota
	cookieSyntax
)

func (s pairSyntax) separator() string {
	if s == cookieSyntax {
		return ";"
	}
	return "&"
}

func (s pairSyntax) name(text string) string {
	if s == cookieSyntax {
		return strings.TrimSpace(text)
	}
	if decoded, err := url.QueryUnescape(text); err == nil {
		return decoded
	}
	return text
}

func (s pairSyntax) value(text string) string {
	if text = s.name(text); s == cookieSyntax {
		return strings.Trim(text, `"`)
	}
	return text
}
