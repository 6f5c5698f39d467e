package accesslog

import (
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
)

var errW3CTime = errors.New("the #Fields line names no time")

// A w3cParser reads the W3C extended format of IIS and CloudFront. A "#Fields:"
// line names the fields of the lines below it, until the next one.
type w3cParser struct {
	row          *row
	names        []string
	fields       []w3cField
	date         string // of the "#Date:" line, for a log whose lines have only a time of day
	hasTime      bool
	isCloudFront bool
	cells        []string
}

type w3cField struct {
	bindings []binding
	spaces   *strings.Replacer // restores what IIS wrote as "+"
}

var (
	everyPlus     = strings.NewReplacer("+", " ")
	separatorPlus = strings.NewReplacer(";+", "; ", ",+", ", ")
)

// directive reports whether the line is a directive, and follows it.
func (p *w3cParser) directive(line string) bool {
	if line[0] != '#' {
		return false
	}
	name, value, _ := strings.Cut(line[1:], ":")
	switch words := strings.Fields(value); strings.ToLower(name) {
	case "fields":
		if len(words) < 2 || len(words) > maxColumns || strings.Contains(value, ",") {
			return false
		}
		p.setFields(words)
	case "date":
		if len(words) > 0 {
			p.date = strings.Clone(words[0])
		}
	case "version", "software", "remark", "start-date", "end-date":
	default:
		return false
	}
	return true
}

func (p *w3cParser) setFields(names []string) {
	p.names, p.fields, p.hasTime, p.isCloudFront = names, nil, false, slices.ContainsFunc(names, isCloudFrontField)
	for i, name := range names {
		field := w3cField{bindings: p.row.columnBindings(name, i)}
		switch fold(name) {
		case "csuristem", "csuriquery", "csuri":
		case "csusername":
			field.bindings = append(field.bindings, p.row.named.user...)
		case "scbytes":
			field.bindings = append(field.bindings, p.row.named.bytes...)
		case "csuseragent":
			field.spaces = everyPlus
		default:
			field.spaces = separatorPlus
		}
		p.hasTime = p.hasTime || p.row.fills(field.bindings, timeValue)
		p.fields = append(p.fields, field)
	}
}

func (p *w3cParser) parse(line string) error {
	if !p.hasTime {
		return errW3CTime
	}
	p.split(line)
	for i, field := range p.fields[:min(len(p.fields), len(p.cells))] {
		cell := p.cells[i]
		if field.spaces != nil && !p.isCloudFront && len(field.bindings) > 0 && strings.Contains(cell, "+") {
			cell = field.spaces.Replace(cell)
		}
		p.row.offer(field.bindings, cell)
	}
	// With a field more or less, the server's address could stand in the client's place.
	if most := 2 * len(p.fields); len(p.cells) > most { // past this, split ignores quotes and so may overcount
		return fmt.Errorf("over %d fields, where the #Fields line names %d", most, len(p.fields))
	}
	if len(p.cells) != len(p.fields) {
		return fmt.Errorf("%d fields, where the #Fields line names %d", len(p.cells), len(p.fields))
	}
	if date := p.row.cellsOf(dateValue); date[0] == "" {
		date[0] = p.date
	}
	if p.isCloudFront {
		decodeCloudFront(p.row)
	}
	return nil
}

// split separates fields at tabs if there are any, and else at spaces outside quotes.
func (p *w3cParser) split(line string) {
	p.cells = p.cells[:0]
	if strings.Contains(line, "\t") {
		p.cells = slices.AppendSeq(p.cells, strings.SplitSeq(line, "\t"))
		return
	}
	for line != "" {
		cell, rest := nextWord(line)
		// Each quote may search the rest of the line, so stop once it has far too many fields.
		if line[0] == '"' && len(p.cells) < 2*len(p.fields) {
			if quoted, after := cutQuoted(line[1:]); len(quoted) < len(line)-1 {
				cell, rest = strings.ReplaceAll(quoted, `""`, `"`), strings.TrimLeft(after, " ")
			}
		}
		p.cells, line = append(p.cells, cell), rest
	}
}

func isCloudFrontField(name string) bool {
	return strings.HasPrefix(name, "x-edge-") || name == "x-host-header"
}

// decodeCloudFront undoes the percent-encoding that CloudFront adds to every value, on top of the client's own.
func decodeCloudFront(r *row) {
	for i, cell := range r.text {
		if plain, err := url.PathUnescape(cell); err == nil {
			r.text[i] = plain
		}
	}
}
