package bodyscan

import "bytes"

// textScanner takes a decoded body. If that is an event stream, it passes on only
// the data of each event, as the HTML standard's "Server-sent events" defines it.
type textScanner struct {
	json   jsonScanner
	format format

	// matched counts the bytes of dataField that the line starts with. It is -1 on another field's line.
	matched int
	afterCR bool
}

type format uint8

const (
	undecided format = iota
	plainJSON
	eventStream
)

const dataField = "data:"

func (s *textScanner) Write(p []byte) (int, error) {
	rest := p
	for s.format == undecided && len(rest) > 0 {
		switch rest[0] {
		case ' ', '\t', '\r', '\n', 0xef, 0xbb, 0xbf: // the last three are a byte order mark
			rest = rest[1:]
		case '{', '[':
			s.format = plainJSON
		default:
			s.format = eventStream
		}
	}
	if s.format == plainJSON {
		s.json.scan(rest)
	} else {
		s.scanEvents(rest)
	}
	return len(p), nil
}

func (s *textScanner) scanEvents(p []byte) {
	for len(p) > 0 {
		c, taken := p[0], 1
		switch {
		case c == '\n' && s.afterCR:
		case c == '\n' || c == '\r':
			s.endLine()
		case s.matched == len(dataField):
			taken = lineLength(p)
			s.json.scan(p[:taken])
		case s.matched >= 0 && c == dataField[s.matched]:
			s.matched++
		default:
			s.matched, taken = -1, lineLength(p)
		}
		s.afterCR, p = c == '\r', p[taken:]
	}
}

func (s *textScanner) endLine() {
	switch s.matched {
	case 0: // an empty line ends the event
		s.json.reset()
	case len(dataField):
		s.json.scan([]byte{'\n'})
	}
	s.matched = 0
}

func lineLength(p []byte) int {
	if end := bytes.IndexAny(p, "\r\n"); end >= 0 {
		return end
	}
	return len(p)
}
