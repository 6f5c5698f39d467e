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
		p.table = syntax.table(lines)
	}
	if p.table != nil {
		return append(into, p.table[name]...), false
	}
	p.searches++
	for _, line := range lines {
		for p.searched += 1 + len(line); line != ""; {
			var key, value string
			// Decoding never makes a name longer.
			if key, value, line = syntax.cut(line); len(key) >= len(name) && syntax.name(key) == name {
				into = append(into, syntax.value(value))
			}
		}
	}
	return into, true
}

// pairSyntax is the byte between two pairs.
type pairSyntax byte

const (
	querySyntax  pairSyntax = '&'
	cookieSyntax pairSyntax = ';'
)

func (s pairSyntax) table(lines []string) map[string][]string {
	table := map[string][]string{}
	for _, line := range lines {
		for line != "" {
			var key, value string
			key, value, line = s.cut(line)
			key = s.name(key)
			table[key] = append(table[key], s.value(value))
		}
	}
	return table
}

// cut takes the first pair from text.
func (s pairSyntax) cut(text string) (key, value, rest string) {
	if end := strings.IndexByte(text, byte(s)); end >= 0 {
		text, rest = text[:end], text[end+1:]
	}
	if end := strings.IndexByte(text, '='); end >= 0 {
		return text[:end], text[end+1:], rest
	}
	return text, "", rest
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
