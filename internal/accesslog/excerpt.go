package accesslog

import (
	"regexp"
	"strings"
)

const (
	masked = "…"
	// An excerpt is made from the first maxExamined bytes of a line, and is about maxExcerpt long.
	maxExamined, maxExcerpt = 1000, 80

	secretName = `(?i:auth|cookie|token|secret|passw|pwd|key|session|signature|credential|jwt)`
)

var (
	secretColumn = regexp.MustCompile(secretName)
	// Where a secret ends cannot be told in a line that was not understood, so the rest of the line goes.
	secretAndRest = regexp.MustCompile(`(?s)(` + secretName + `[\w-]*[\\"']*\s*[:=]|\b(?i:bearer|basic|digest|negotiate|token|api-?key)(?:\s|\+|%20)).*`)
	urlUser       = regexp.MustCompile(`://[^/\s@]+@`)
	afterMark     = regexp.MustCompile(`([?=])(?:"[^"]*"?|[^\s"]+)`)
	quotedText    = regexp.MustCompile(`"(?:[^"\\]|\\.)*"?`)
	longWord      = regexp.MustCompile(`[\w+~-]{8,}`)
	harmlessWord  = regexp.MustCompile(`^(?:[A-Za-z_-]{1,19}|[\d_+-]{1,19}|[\d-]+T\d\d|\d+Z|\d+-[A-Za-z]+-\d+)$`)
)

// excerpt returns the start of a skipped line, without the values that the policy reads or that a column's name marks as secret.
func (p *parser) excerpt(line string) string {
	line = shorten(line, maxExamined)
	hide := func(cell string) {
		if len(cell) >= 4 {
			line = strings.ReplaceAll(line, cell, masked)
		}
	}
	for _, cell := range p.row.text[p.row.values[firstExtra-1].to:] {
		hide(cell)
	}
	names, cells := p.w3c.names, p.w3c.cells
	if p.table != nil {
		names, cells = p.table.names, p.table.cells
	}
	for i, name := range names[:min(len(names), len(cells))] {
		if secretColumn.MatchString(name) {
			hide(cells[i])
		}
	}
	return excerpt(line)
}

// excerpt returns the start of some text from a log, in a form that is safe to show.
func excerpt(text string) string { return shorten(maskSecrets(shorten(text, maxExamined)), maxExcerpt) }

// maskSecrets hides what follows a secret's name or an authentication scheme,
// queries, the value in name=value, quoted headers, and words that look generated.
func maskSecrets(text string) string {
	text = secretAndRest.ReplaceAllString(text, "${1}"+masked)
	text = urlUser.ReplaceAllString(text, "://"+masked+"@")
	text = afterMark.ReplaceAllString(text, "${1}"+masked)
	if !strings.Contains(text, `{"`) && !strings.HasPrefix(text, "{") { // JSON names its values
		text = quotedText.ReplaceAllStringFunc(text, func(quoted string) string {
			if inner := strings.Trim(quoted, `"`); len(inner) < 4 || isRequestLine(inner) || looksLikeTime(inner) {
				return quoted
			}
			return `"` + masked + `"`
		})
	}
	return longWord.ReplaceAllStringFunc(text, func(word string) string {
		if harmlessWord.MatchString(word) {
			return word
		}
		return masked
	})
}

// shorten cuts text to about limit bytes, and shares no memory with it.
func shorten(text string, limit int) string {
	if len(text) <= limit {
		return strings.Clone(text)
	}
	return strings.ToValidUTF8(text[:limit], "") + "…"
}
