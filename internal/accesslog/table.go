package accesslog

import (
	"encoding/csv"
	"slices"
	"strings"
)

// A tableParser reads the rows of a CSV or TSV file, once it has seen the header.
type tableParser struct {
	row       *row
	separator string
	names     []string
	columns   [][]binding
	checked   bool // that the columns named by Fields exist

	cells  []string
	input  strings.Reader
	quoted *csv.Reader
}

// findHeader returns a parser if the line names a time column under some
// separator. When Fields gives the time by position, any row long enough will do.
func findHeader(r *row, line string) *tableParser {
	var best *tableParser
	for _, separator := range []string{",", ";", "\t", "|"} {
		if separator != "," && !strings.Contains(line, separator) {
			continue
		}
		t := &tableParser{row: r, separator: separator}
		hasTime := false
		for i, name := range t.split(line) {
			bindings := r.columnBindings(name, i)
			hasTime = hasTime || r.fills(bindings, timeValue) || r.fills(bindings, requestTimeValue)
			t.names, t.columns = append(t.names, strings.Clone(name)), append(t.columns, bindings)
		}
		if hasTime && (best == nil || len(t.names) > len(best.names)) {
			best = t
		}
	}
	return best
}

func (t *tableParser) format() string {
	if t.separator == "\t" {
		return "tsv"
	}
	return "csv"
}

// parse offers a row's cells, and reports whether it had any.
func (t *tableParser) parse(line string) (filled bool) {
	for i, cell := range t.split(line) {
		filled = filled || cell != ""
		if i < len(t.columns) {
			t.row.offer(t.columns[i], cell)
		}
	}
	return filled
}

// maxColumns bounds the work on one row.
const maxColumns = 4096

func (t *tableParser) split(line string) []string {
	t.cells = t.cells[:0]
	if strings.Contains(line, `"`) {
		if t.quoted == nil {
			t.quoted = csv.NewReader(&t.input)
			t.quoted.Comma, t.quoted.FieldsPerRecord = rune(t.separator[0]), -1
			t.quoted.LazyQuotes, t.quoted.ReuseRecord = true, true
			t.quoted.TrimLeadingSpace = t.separator != "\t"
		}
		t.input.Reset(line)
		cells, _ := t.quoted.Read() // lazy quotes accept anything
		t.cells = append(t.cells, cells...)
		for err := error(nil); err == nil; { // leave nothing behind for the next row
			_, err = t.quoted.Read()
		}
	} else {
		t.cells = slices.AppendSeq(t.cells, strings.SplitSeq(line, t.separator))
	}
	t.cells = t.cells[:min(len(t.cells), maxColumns)]
	for i, cell := range t.cells {
		t.cells[i] = strings.TrimSpace(cell)
	}
	return t.cells
}

// endsInQuotes reports whether a quoted cell runs on past the line's end,
// given whether one was open at its start.
func (t *tableParser) endsInQuotes(line string, open bool) bool {
	for from := 0; ; {
		i := strings.IndexByte(line[from:], '"')
		if i < 0 {
			return open
		}
		at := from + i
		from = at + 1
		switch before := strings.TrimRight(line[:at], " "); {
		case !open:
			open = before == "" || strings.HasSuffix(before, t.separator)
		case strings.HasPrefix(line[from:], `"`):
			from++
		default:
			open = false
		}
	}
}

// checkFields fails, once, if Fields names a column that the header lacks.
func (t *tableParser) checkFields() error {
	if t.checked {
		return nil
	}
	t.checked = true
	bound := slices.Concat(t.columns...)
	for _, v := range t.row.values {
		if column := v.unbound(bound); column != "" {
			names := shorten(strings.Join(t.names, ", "), 300)
			if t.row.timeByPosition() { // the first row may be data
				names = maskSecrets(names)
			}
			return fatalf("--field %s: there is no column %q; the header has %q", v.name, column, names)
		}
	}
	return nil
}
