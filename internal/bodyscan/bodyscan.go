// Package bodyscan picks members out of a JSON body while it passes, such as the
// token counts at the end of a model's reply.
//
// A body is one document, or a stream of them: server-sent events, JSON lines or
// a top-level array. A Scanner keeps no part of it but the members that were asked
// for, so its memory does not grow with the body. That is why it does not use a
// JSON decoder, which would hold each string whole.
package bodyscan

import (
	"io"
	"strings"
)

// Paths lists the members to look for. The zero value lists none. Once a Scanner
// uses it, it must not change.
type Paths struct {
	root  node
	count int
}

type node struct {
	children map[string]*node
	// position is that of the node's value in [Result.Values], from 1, or 0 if it is not wanted.
	position int
}

// LongestName bounds one step of a path, in bytes.
const LongestName = 128

// Add lists a path such as "usage.total_tokens", and returns the position of its
// value in [Result.Values]. A step that is a number also picks an array's item, from 0.
func (p *Paths) Add(path string) int {
	n := &p.root
	for name := range strings.SplitSeq(path, ".") {
		if n.children == nil {
			n.children = map[string]*node{}
		}
		if n.children[name] == nil {
			n.children[name] = &node{}
		}
		n = n.children[name]
	}
	if n.position == 0 {
		p.count++
		n.position = p.count
	}
	return n.position - 1
}

// A Value is the last that a body gave for a path. A null is not a value.
type Value struct {
	// Text is a number as it was written, or a string's content. It is empty for an
	// object, an array and a long string.
	Text []byte
	// Document tells which of the body's documents held the value: a later one has a
	// higher number. It is 0 if none did.
	Document int
}

// A Result is what a body held.
type Result struct {
	Values []Value
	// Undecodable reports a body in an unknown encoding, or with damaged compression.
	Undecodable bool
	// Truncated reports a body that ended inside a document, or inside its compression.
	Truncated bool
}

// A Scanner reads one body. It must be closed, and is not safe for concurrent use.
type Scanner struct {
	text     textScanner
	inflater *inflater
	to       io.Writer
	result   Result
}

// New returns a Scanner for a body with these Content-Type and Content-Encoding
// headers. It finds nothing in a type that is neither JSON nor an event stream:
// plain text may be a model's own words, which a client can dictate.
func New(paths *Paths, contentType, contentEncoding string) *Scanner {
	s := &Scanner{to: io.Discard, result: Result{Values: make([]Value, paths.count)}}
	s.text.json = jsonScanner{root: &paths.root, values: s.result.Values}
	mediaType, _, _ := strings.Cut(strings.ToLower(contentType), ";")
	if mediaType = strings.TrimSpace(mediaType); mediaType != "" && mediaType != "text/event-stream" && !strings.Contains(mediaType, "json") {
		return s
	}
	switch open, known := decoders[strings.ToLower(strings.TrimSpace(contentEncoding))]; {
	case !known:
		s.result.Undecodable = true
	case open == nil:
		s.to = &s.text
	default:
		s.inflater = startInflater(open, &s.text)
		s.to = s.inflater
	}
	return s
}

// Scan reads the next bytes of the body, and does not keep them.
func (s *Scanner) Scan(p []byte) { _, _ = s.to.Write(p) } // Close reports what went wrong

// Close ends the body.
func (s *Scanner) Close() Result {
	if s.inflater != nil {
		s.result.Truncated, s.result.Undecodable = s.inflater.close()
	}
	s.result.Truncated = s.result.Truncated || s.text.json.insideDocument()
	return s.result
}
