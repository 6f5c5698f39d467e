package yamlfile

import (
	"bytes"
	"slices"
)

// deepest is the nesting at which the parser gives up.
const deepest = 10_000

// beginning counts the values in text from its punctuation, without parsing it.
// Once there are most, it cuts text at the next line or comma and closes any open
// brackets. The count is an estimate: a scalar of several lines may add to it.
func beginning(text []byte, most int) (head []byte, values int) {
	var closers []byte // of the open [ and {
	plain := false     // within a scalar that has no quotes
	for i := 0; i < len(text) && len(closers) <= deepest; i++ {
		c, inFlow := text[i], len(closers) > 0
		inFlowMap := inFlow && closers[len(closers)-1] == '}'
		if values >= most && (c == ',' && inFlow || c == '\n' && !inFlow) {
			slices.Reverse(closers)
			return slices.Concat(text[:i], closers), values
		}
		switch {
		case c == '\n', c == '\r':
			plain = false
		case c == ' ', c == '\t':
		case c == '#' && blankAt(text, i-1):
			i += lengthBefore(text[i:], "\r\n") - 1
		case c == ',':
			if values++; inFlowMap {
				values++
			}
			plain = plain && !inFlow
		case c == ':' && (blankAt(text, i+1) || inFlow && !plain):
			if plain = false; !inFlowMap {
				values += 2
			}
		case inFlow && (c == ']' || c == '}'):
			closers, plain = closers[:len(closers)-1], false
		case plain:
		case c == '[':
			closers, values = append(closers, ']'), values+1
		case c == '{':
			closers, values = append(closers, '}'), values+2
		case c == '-' && blankAt(text, i+1):
			values++
		case c == '?' && blankAt(text, i+1):
			values += 2
		case c == '-' && bytes.HasPrefix(text[i:], []byte("---")) && blankAt(text, i+3):
			i, values = i+2, values+2
		case c == '&', c == '!':
			i += lengthBefore(text[i:], " \t\r\n,]}") - 1
		case c == '"', c == '\'':
			n := quotedLength(text[i:])
			i, plain = i+n-1, n == 1
		default:
			plain = true
		}
	}
	return text, values
}

func blankAt(text []byte, i int) bool {
	return i < 0 || i >= len(text) || text[i] == ' ' || text[i] == '\t' || text[i] == '\r' || text[i] == '\n'
}

func lengthBefore(text []byte, ends string) int {
	if n := bytes.IndexAny(text, ends); n >= 0 {
		return n
	}
	return len(text)
}

// quotedLength is the length of the quoted scalar that text starts with, or 1 if
// it does not end on its line.
func quotedLength(text []byte) int {
	for i := 1; i < len(text) && text[i] != '\n' && text[i] != '\r'; i++ {
		if text[i] == text[0] {
			return i + 1
		}
		if text[i] == '\\' && text[0] == '"' {
			i++
		}
	}
	return 1
}
