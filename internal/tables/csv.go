package tables

import (
	"bufio"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
)

// headerLines is how far down a header may be, below titles and comments.
const headerLines = 100

// A header is the line of a CSV file that names its columns.
type header struct {
	line      int
	separator rune
	names     []string
}

func newCSVReader(in io.Reader, separator rune) *csv.Reader {
	r := csv.NewReader(in)
	r.Comma, r.FieldsPerRecord, r.ReuseRecord, r.TrimLeadingSpace = separator, -1, true, separator != '\t'
	return r
}

// findHeader takes the first line that names the key's column, under the separator
// that gives it the most columns. A line that lacks other columns may be a title,
// so it is blamed only if no better one follows.
func (b *builder) findHeader(in *bufio.Reader) (h header, l *layout, err error) {
	var seen []string
	var nearest error
	for h.line = 1; h.line <= headerLines; h.line++ {
		line, err := in.ReadSlice('\n')
		if len(line) == 0 && errors.Is(err, io.EOF) {
			break
		}
		if errors.Is(err, bufio.ErrBufferFull) {
			return h, nil, b.failf(h.line, "is longer than 64 KiB")
		} else if err != nil && !errors.Is(err, io.EOF) {
			return h, nil, err
		}
		h.names = nil
		for _, separator := range ",;\t|" {
			names, _ := newCSVReader(strings.NewReader(string(line)), separator).Read()
			names = withoutEmptyEnd(names)
			if seen = append(seen, names...); len(names) > len(h.names) && slices.Contains(foldColumns(names), FoldColumn(b.spec.KeyColumn)) {
				h.separator, h.names = separator, names
			}
		}
		if h.names == nil {
			continue
		}
		if l, err = b.spec.findColumns(h.names); err == nil {
			return h, l, nil
		} else if nearest == nil {
			nearest = b.failf(h.line, "%v", err)
		}
	}
	if nearest == nil {
		nearest = fmt.Errorf("has no header with the column %q%s", b.spec.KeyColumn, nearColumn(b.spec.KeyColumn, seen))
	}
	return h, nil, nearest
}

func withoutEmptyEnd(cells []string) []string {
	for len(cells) > 0 && strings.TrimSpace(cells[len(cells)-1]) == "" {
		cells = cells[:len(cells)-1]
	}
	return cells
}

// readCSV reads cells between commas, semicolons, tabs or bars.
func (b *builder) readCSV(in *bufio.Reader) error {
	h, l, err := b.findHeader(in)
	if err != nil {
		return err
	}
	rows := &rowReader{from: in}
	r, line, totals := newCSVReader(rows, h.separator), h.line, 0
	for {
		rows.rowEnd = r.InputOffset()
		record, err := r.Read()
		if errors.Is(err, io.EOF) {
			break
		}
		switch malformed, isMalformed := errors.AsType[*csv.ParseError](err); {
		case isMalformed:
			return b.failf(h.line+malformed.StartLine, `has a quote that is not closed, or is out of place; write a " within a quoted cell, as ""`)
		case errors.Is(err, errLongRow):
			return b.failf(line, "the next row %v", err)
		case err != nil:
			return err
		}
		line, _ = r.FieldPos(0)
		line += h.line
		switch filled := len(withoutEmptyEnd(record)); {
		case filled == 0:
		case strings.HasPrefix(record[0], "#"):
			if len(record) >= len(h.names) && filled > 1 {
				b.skip(line, "it starts with #")
			}
		case len(record) < len(h.names):
			return b.failf(line, "has %d of the header's %d cells; the file may be cut short", len(record), len(h.names))
		case filled > len(h.names):
			return b.failf(line, "has %d cells, and the header %d; put a cell that holds %q in quotes", filled, len(h.names), h.separator)
		case strings.TrimSpace(record[l.key]) == strings.TrimSpace(h.names[l.key]):
			b.skip(line, "it repeats the header")
		default:
			if err := b.addRecord(line, l, record); err != nil {
				return err
			}
			if totals = 0; l.key == 0 && strings.EqualFold(strings.TrimSpace(record[0]), "total") {
				totals = line
			}
		}
	}
	if totals > 0 {
		b.warnf("line %d looks like a row of totals, and is taken as a row like the others", totals)
	}
	return nil
}
