package tables

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	// maxLine bounds a line of a list, and one that may be a header.
	maxLine = 64 << 10
	// maxRow bounds a row of CSV or JSON, which its parser holds whole.
	maxRow = 1 << 20
)

var (
	errTooLarge = errors.New("a table may be at most 1 GiB")
	errLongRow  = errors.New("is longer than 1 MiB, or has a quote that is not closed")
)

// readText reads a file or a response, in whichever format it has.
func (b *builder) readText(source io.Reader) error {
	decoded := transform.NewReader(&boundedReader{source, MaxBytes}, unicode.BOMOverride(transform.Nop))
	in := bufio.NewReaderSize(&lineEndReader{from: decoded}, maxLine)
	head, err := in.Peek(1024)
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	start := strings.ToLower(string(bytes.TrimSpace(head)))
	switch {
	case start == "" && errors.Is(err, io.EOF):
		if b.blank = true; b.spec.KeyColumn != "" {
			return errors.New("is empty; a table with no rows still needs its header, or [] in JSON")
		}
		return nil
	case strings.HasPrefix(start, "pk\x03\x04"), bytes.HasPrefix(head, []byte("\xd0\xcf\x11\xe0")):
		return errors.New("is a workbook or an archive; save it as CSV UTF-8")
	case strings.Contains(start, "\x00"):
		return errors.New(notText)
	case strings.HasPrefix(start, "<!doctype"), strings.HasPrefix(start, "<html"), strings.HasPrefix(start, "<?xml"):
		return errors.New("is a web page or XML, and not a table")
	case b.spec.KeyColumn == "":
		return b.readList(in)
	case strings.HasPrefix(start, "{"), strings.HasPrefix(start, "["):
		return b.readJSON(in, start[0] == '[')
	}
	return b.readCSV(in)
}

// readLine returns the next line without its end, or io.EOF.
func (b *builder) readLine(in *bufio.Reader, number int) (string, error) {
	line, err := in.ReadSlice('\n')
	switch {
	case errors.Is(err, bufio.ErrBufferFull):
		return "", b.failf(number, "is longer than 64 KiB")
	case errors.Is(err, io.EOF) && len(line) > 0:
		err = nil
	}
	return strings.TrimSpace(string(line)), err
}

// readList reads one value a line.
func (b *builder) readList(in *bufio.Reader) error {
	for number := 1; ; number++ {
		line, err := b.readLine(in, number)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		value := b.listedValue(line)
		if value == "" {
			continue
		}
		if b.rows == 0 && strings.ContainsAny(value, ",;\t{[") {
			b.warnf("line %d looks like several cells, and is taken as one value; for CSV or JSON, give the table a column", number)
		}
		if err := b.add(number, value, nil); err != nil {
			return err
		}
	}
}

// listedValue drops a line's comment, and the quotes and separators that a spreadsheet leaves.
func (b *builder) listedValue(line string) string {
	if line = strings.TrimRight(line, ",; \t"); strings.HasPrefix(line, `"`) && strings.HasSuffix(line[1:], `"`) {
		return strings.TrimSpace(strings.ReplaceAll(line[1:len(line)-1], `""`, `"`))
	}
	for i := range len(line) {
		// Published lists of networks also start their comments with a semicolon.
		comment := line[i] == '#' && (i == 0 || line[i-1] == ' ' || line[i-1] == '\t')
		if comment || b.spec.Keys == Networks && (line[i] == '#' || line[i] == ';') {
			return strings.TrimSpace(line[:i])
		}
	}
	return line
}

// A boundedReader fails, where an io.LimitedReader would pass for a whole table.
type boundedReader struct {
	from io.Reader
	left int
}

func (r *boundedReader) Read(p []byte) (int, error) {
	n, err := r.from.Read(p)
	if r.left -= n; r.left < 0 {
		return n, errTooLarge
	}
	return n, err
}

// A rowReader fails when a parser needs more than maxRow bytes past the end of its last row.
type rowReader struct {
	from         io.Reader
	read, rowEnd int64
}

func (r *rowReader) Read(p []byte) (int, error) {
	left := r.rowEnd + maxRow + 1 - r.read // 1 for the line end or comma between rows
	if left <= 0 {
		return 0, errLongRow
	}
	n, err := r.from.Read(p[:min(int64(len(p)), left)])
	r.read += int64(n)
	return n, err
}

// A lineEndReader turns CRLF and CR into LF. It returns its source's first error on every later call.
type lineEndReader struct {
	from    io.Reader
	afterCR bool
	err     error
}

func (r *lineEndReader) Read(p []byte) (n int, _ error) {
	if r.err != nil {
		return 0, r.err
	}
	var read int
	if read, r.err = r.from.Read(p); !r.afterCR && bytes.IndexByte(p[:read], '\r') < 0 {
		return read, r.err
	}
	for _, c := range p[:read] {
		endsCRLF := c == '\n' && r.afterCR
		if r.afterCR = c == '\r'; r.afterCR {
			c = '\n'
		}
		if !endsCRLF {
			p[n], n = c, n+1
		}
	}
	return n, r.err
}
