package bodyscan

import (
	"bytes"
	"encoding/json"
	"strconv"
)

// longestToken has room for a name of LongestName bytes that are all escaped.
const longestToken = 6 * LongestName

// jsonScanner follows the structure of documents that arrive in pieces. It does not
// validate them.
type jsonScanner struct {
	root     *node
	values   []Value
	document int

	// open holds the containers that lead to a wanted member, so the longest path
	// bounds it. skipped counts those that are open inside any other.
	open    []container
	skipped int

	state tokenState
	// token holds the string or literal in hand, if keeps is set.
	token []byte
	keeps bool
}

type tokenState uint8

const (
	betweenTokens tokenState = iota
	inString
	inEscape
	inLiteral
)

type container struct {
	// node is nil for a top-level array, whose items are documents.
	node    *node
	isArray bool
	index   int
	// wantsName is set where an object's next string is a name, and member is the node of the last one.
	wantsName bool
	member    *node
}

func (s *jsonScanner) insideDocument() bool { return len(s.open) > 0 || s.skipped > 0 }

// reset drops an unfinished document, so that it cannot hide the next.
func (s *jsonScanner) reset() { s.open, s.skipped, s.state = s.open[:0], 0, betweenTokens }

func (s *jsonScanner) scan(p []byte) {
	for _, c := range p {
		switch s.state {
		case inString:
			if c == '"' {
				s.endToken()
				continue
			}
			if s.keep(c); c == '\\' {
				s.state = inEscape
			}
		case inEscape:
			s.keep(c)
			s.state = inString
		default:
			s.scanOutsideString(c)
		}
	}
}

func (s *jsonScanner) scanOutsideString(c byte) {
	switch c {
	case ' ', '\t', '\r', '\n', ':', ',', '"', '{', '[', '}', ']':
		if s.state == inLiteral {
			s.endToken()
		}
	default:
		if s.state != inLiteral {
			s.beginToken(inLiteral)
		}
		s.keep(c)
	}
	switch c {
	case '"':
		s.beginToken(inString)
	case '{', '[':
		s.enter(c == '[')
	case '}', ']':
		if s.skipped > 0 {
			s.skipped--
		} else if len(s.open) > 0 {
			s.open = s.open[:len(s.open)-1]
		}
	case ',':
		if in := s.innermost(); in != nil {
			in.index++
			in.wantsName, in.member = !in.isArray, nil
		}
	}
}

// innermost is nil outside a document, and inside a container that is skipped.
func (s *jsonScanner) innermost() *container {
	if s.skipped > 0 || len(s.open) == 0 {
		return nil
	}
	return &s.open[len(s.open)-1]
}

// current is the node of the container's value in hand, or nil if no path leads there.
func (c *container) current() *node {
	switch {
	case c == nil || c.node == nil:
		return nil
	case c.isArray:
		return c.node.children[strconv.Itoa(c.index)]
	}
	return c.member
}

func (s *jsonScanner) enter(isArray bool) {
	in := s.innermost()
	n := in.current()
	s.record(n, nil)
	switch atTop := !s.insideDocument(); {
	case atTop && isArray:
	case !isArray && (atTop || in != nil && in.node == nil):
		n = s.root
		s.document++
	case n == nil || n.children == nil:
		s.skipped++
		return
	}
	s.open = append(s.open, container{node: n, isArray: isArray, wantsName: !isArray})
}

func (s *jsonScanner) beginToken(state tokenState) {
	in := s.innermost()
	s.state, s.token, s.keeps = state, s.token[:0], in != nil && (in.wantsName || in.current() != nil)
}

func (s *jsonScanner) keep(c byte) {
	if s.keeps && len(s.token) <= longestToken {
		s.token = append(s.token, c)
	}
}

func (s *jsonScanner) endToken() {
	isString := s.state == inString
	if s.state = betweenTokens; !s.keeps {
		return
	}
	text := s.token
	if len(text) > longestToken {
		text = nil
	} else if isString && bytes.IndexByte(text, '\\') >= 0 {
		var unescaped string
		_ = json.Unmarshal([]byte(`"`+string(text)+`"`), &unescaped) // a bad escape leaves it empty
		text = []byte(unescaped)
	}
	switch in := s.innermost(); {
	case in.wantsName:
		in.wantsName, in.member = false, in.node.children[string(text)]
	case isString || string(text) != "null":
		s.record(in.current(), text)
	}
}

func (s *jsonScanner) record(n *node, text []byte) {
	if n != nil && n.position > 0 {
		value := &s.values[n.position-1]
		value.Text, value.Document = append(value.Text[:0], text...), s.document
	}
}
