package accesslog

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
)

// How much of a file may go by without a request before it is refused.
const (
	maxPreambleBytes = 64 << 20
	maxPreambleLines = 100_000
)

// errNothing marks a line that is neither a request nor a fault: a blank, a header, half a line.
var errNothing = errors.New("nothing to read")

// A parser turns one log into records. It decides the format line by line,
// since a container's output mixes them; a table or a W3C log lasts from its header on.
type parser struct {
	name  string
	lines lineReader
	times timeReader
	row   *row
	text  textParser
	json  jsonParser
	table *tableParser
	w3c   w3cParser
	given *formatParser // of Options.LogFormat, which replaces all the others
	store *recordStore

	held     []string // the parts of a line that a runtime split, or of a row with line ends in a cell
	heldSize int
	prefixed bool // by a container runtime; otherwise a table's rows are taken as they are
	start    int  // the number of the line on which the current request began

	format              string
	requests            int64
	skipped, badNumbers Lines
	warnings            warningLines
}

func newParser(name string, text io.Reader, l *layout, store *recordStore, options *Options) *parser {
	r := newRow(l)
	p := &parser{
		name:  name,
		lines: lineReader{from: text},
		times: timeReader{format: options.TimeFormat, zone: options.Zone, local: localClock{disorder: options.Window}},
		row:   r,
		text:  textParser{row: r},
		json:  jsonParser{row: r},
		w3c:   w3cParser{row: r},
		store: store,
	}
	if options.LogFormat != nil {
		p.given = newFormatParser(options.LogFormat, r)
	}
	return p
}

// next returns the next request, or nil at the end of a log that had some.
func (p *parser) next() (*Record, error) {
	for p.requests > 0 || p.lines.size <= maxPreambleBytes && p.lines.number < maxPreambleLines {
		line, err := p.lines.next()
		if len(p.held) == 0 {
			p.start = p.lines.number
		}
		var record *Record
		switch {
		case err == nil:
			record, err = p.parse(line)
		case errors.Is(err, errTooLong), errors.Is(err, errNothing):
		case errors.Is(err, io.ErrUnexpectedEOF):
			return nil, fmt.Errorf("%s: the gzip data is cut short after line %d (%w); copy the file again, or pipe it through zcat", p.name, p.lines.number, err)
		case !errors.Is(err, io.EOF):
			return nil, fmt.Errorf("%s: after line %d: %w", p.name, p.lines.number, err)
		case len(p.held) > 1 && p.table != nil:
			err = errOpenQuote
		case len(p.held) > 0: // the log ends in the middle of a line
			line = p.release("")
			record, err = p.parseWhole(wrapped{text: line})
		case p.requests > 0:
			return nil, nil
		default:
			return nil, p.unreadable("")
		}

		switch {
		case err == nil:
			p.requests++
			record.line = p.start
			return record, nil
		case errors.Is(err, errNothing):
		case errors.As(err, new(fatalError)):
			return nil, fmt.Errorf("%s:%d: %w", p.name, p.start, err)
		default:
			p.skipped.add(func() Line { return Line{p.name, p.start, err.Error(), p.excerpt(line)} })
		}
	}
	return nil, p.unreadable(" in its first 100,000 lines or 64 MiB")
}

var errOpenQuote = fatalf("a quote opens a cell here and is not closed within 1 MiB")

// parse gathers a whole line or row, and reads it.
func (p *parser) parse(line string) (*Record, error) {
	// Truncation under a writer leaves NULs; joined files leave their byte-order marks.
	line = strings.TrimPrefix(line, "\ufeff")
	if strings.HasPrefix(line, "\x00") {
		line = strings.TrimLeft(line, "\x00")
	}
	whole, joint := wrapped{text: line}, "\n"
	if p.table != nil && !p.prefixed {
		whole.partial = p.table.endsInQuotes(line, len(p.held) > 0)
	} else {
		whole, joint = unwrap(line), ""
		p.prefixed = p.prefixed || len(whole.text) != len(line)
	}
	if !whole.partial && len(p.held) == 0 {
		return p.parseWhole(whole)
	}

	if p.heldSize <= MaxLine {
		p.held = append(p.held, strings.Clone(whole.text))
	}
	p.heldSize += len(whole.text) + 1
	tooLong := p.heldSize > MaxLine
	switch {
	case tooLong && p.table != nil:
		return nil, errOpenQuote
	case whole.partial:
		return nil, errNothing
	}
	if whole = (wrapped{text: p.release(joint), time: whole.time}); tooLong {
		return nil, errTooLong
	}
	return p.parseWhole(whole)
}

func (p *parser) release(joint string) string {
	line := strings.Join(p.held, joint)
	p.held, p.heldSize = nil, 0
	return line
}

func (p *parser) parseWhole(line wrapped) (*Record, error) {
	text := strings.TrimSpace(line.text)
	if text == "" || strings.HasPrefix(text, "```") {
		return nil, errNothing
	}
	if p.table != nil {
		record, err := p.parseRow(line.text)
		if !errors.Is(err, errNoTime) {
			return record, err
		}
	}

	p.row.reset()
	format, err := p.offerFields(&line, text)
	switch {
	case err != nil:
		return nil, err
	case format == "":
		return p.parseHeader(line)
	}
	p.times.utc = format == "w3c" || format == "json" && p.json.isCloudFront
	micros, err := p.times.read(p.row.timeText())
	if errors.Is(err, errNoTime) && line.time != "" && p.row.describesRequest() {
		micros, err = p.times.read(line.time)
	}
	if err != nil {
		return nil, err
	}
	p.table = nil // a title that looked like a header
	return p.record(format, micros)
}

// offerFields fills the row from a line, trimmed as text, and names its format, or returns "" if it has none.
func (p *parser) offerFields(line *wrapped, text string) (format string, err error) {
	header, message := cutSyslog(text, line)
	switch {
	case p.given != nil:
		message = line.text[strings.Index(line.text, header)+len(header):] // untrimmed, as its last fields may be empty
		return p.given.server, p.given.parse(message, line.text, line.stamped, line.raw)
	case message == "":
		return "", errNoTime
	case p.w3c.directive(message):
		if p.w3c.fields != nil {
			p.table = nil // a title that looked like a header
		}
		return "", errNothing
	case message[0] == '{':
		return p.offerJSON(message)
	case p.w3c.fields != nil:
		return "w3c", p.w3c.parse(message)
	case message == "[" || strings.HasPrefix(message, "[{"):
		return "", errJSONArray
	}
	return p.text.parse(header, message)
}

// offerJSON also reads a text line that a log shipper has put in "message".
func (p *parser) offerJSON(line string) (format string, err error) {
	if err = p.json.parse(line); p.row.describesRequest() {
		return "json", err
	}
	if text := gjson.Get(line, "message").Str; strings.Contains(text, " HTTP/") && strings.Contains(text, `] "`) {
		p.row.reset()
		return p.text.parse(cutSyslog(text, &wrapped{text: text}))
	}
	return "json", err
}

func (p *parser) parseRow(line string) (*Record, error) {
	p.row.reset()
	if !p.table.parse(line) {
		return nil, errNothing
	}
	micros, err := p.times.read(p.row.timeText())
	if err == nil {
		err = p.table.checkFields()
	}
	if err != nil {
		return nil, err
	}
	return p.record(p.table.format(), micros)
}

// parseHeader starts a table at a line that names a time column. What stood
// above the first header was a title, and is not counted as skipped.
func (p *parser) parseHeader(line wrapped) (*Record, error) {
	var table *tableParser
	if p.requests == 0 || p.table != nil {
		table = findHeader(p.row, line.text)
	}
	if table == nil || p.requests > 0 && (p.row.timeByPosition() || len(table.names) < len(p.table.names)) {
		if p.table == nil {
			return nil, whyUnknown(line.text)
		}
		p.table.parse(line.text) // so that the excerpt can leave its keys out
		return nil, errNoTime
	}
	if p.table = table; p.requests == 0 {
		p.skipped = Lines{}
	}
	if record, err := p.parseRow(line.text); !errors.Is(err, errNoTime) {
		return record, err // columns by position, and no header
	}
	return nil, errNothing
}

// unreadable explains a log without a single request.
func (p *parser) unreadable(where string) error {
	if p.skipped.Count == 0 {
		if p.table != nil || p.w3c.fields != nil {
			return fmt.Errorf("%s: no readable line: the table has a header and no rows", p.name)
		}
		return fmt.Errorf("%s: no readable line: the log is empty", p.name)
	}
	// A server's first lines are its own messages, which do not say why the rest failed.
	first := p.skipped.First[max(0, slices.IndexFunc(p.skipped.First, func(line Line) bool {
		return line.Reason != errNoTime.Error() && line.Reason != errNotRequest.Error()
	}))]
	advice := ""
	if first.Reason == errNoTime.Error() || first.Reason == errUnknownLayout.Error() {
		advice = ". Common, combined, Envoy, Istio, HAProxy, ALB, ELB, W3C, JSON-lines, CSV and TSV logs are recognised, " +
			"plain or gzipped; if the time is in a column of another name, pass --field time=COLUMN"
	}
	return fmt.Errorf("%s: no readable line%s; line %d: %s: %q%s", p.name, where, first.Number, first.Reason, first.Text, advice)
}
