package accesslog

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
)

// A recordStore allocates records in slabs and copies their text out of the
// line, so that the reordering window holds only what was asked for.
type recordStore struct {
	records []Record
	extras  []string
	text    strings.Builder
	present []bool // for each cell, whether any request had it
	fixed   struct{ method, host, path bool }
}

const slab = 256

func (s *recordStore) newRecord(extras int) *Record {
	if len(s.records) == 0 {
		s.records, s.extras = make([]Record, slab), make([]string, slab*extras)
	}
	record := &s.records[0]
	record.Extra = s.extras[:extras:extras]
	s.records, s.extras = s.records[1:], s.extras[extras:]
	return record
}

func (s *recordStore) keep(text string) string {
	if text == "" {
		return ""
	}
	if s.text.Cap()-s.text.Len() < len(text) {
		s.text.Reset()
		s.text.Grow(max(len(text), 16<<10))
	}
	start := s.text.Len()
	s.text.WriteString(text)
	return s.text.String()[start:]
}

// record builds a Record from the current row.
func (p *parser) record(format string, micros int64) (*Record, error) {
	r, s := p.row, p.store
	if p.format == "" {
		p.format = format
	}
	for i, cell := range r.text {
		s.present[i] = s.present[i] || cell != ""
	}

	method, host, target := r.request()
	s.fixed.method, s.fixed.host, s.fixed.path = s.fixed.method || method != "", s.fixed.host || host != "", s.fixed.path || target != ""
	record := s.newRecord(len(r.values) - firstExtra)
	record.Micros = micros
	record.IP = s.keep(r.client())
	record.Method, record.Host, record.Target = s.keep(method), s.keep(host), s.keep(target)
	record.Status = readStatus(r.value(statusValue))
	for i := range record.Extra {
		text := r.value(firstExtra + i)
		if r.values[firstExtra+i].number {
			var err error
			if text, err = p.sum(firstExtra + i); err != nil {
				return nil, err
			}
		}
		record.Extra[i] = s.keep(text)
	}
	if warnings := r.warnings | p.times.warnings; warnings != 0 {
		p.warnings.add(warnings, Line{File: p.name, Number: p.start})
	}
	return record, nil
}

// readStatus reads 200, "200 OK" or a spreadsheet's 200.0, and gives 0 for anything else.
func readStatus(text string) int {
	status, rest := cutDigits(text)
	if len(status) != 3 || strings.HasPrefix(rest, ".") && strings.Trim(rest, ".0") != "" {
		return 0
	}
	return int(digitsValue(status))
}

// request takes what columns of their own do not give from the request line, and the host from an absolute URL.
func (r *row) request() (method, host, target string) {
	method, host, target = r.value(methodValue), r.value(hostValue), r.value(pathValue)
	if verb, rest, found := strings.Cut(r.value(requestValue), " "); found && isMethod(verb) {
		if version := strings.LastIndexByte(rest, ' '); version >= 0 {
			rest = rest[:version]
		}
		if method == "" {
			method = verb
		}
		if rest != "-" && (target == "" || r.values[pathValue].mapped == nil) {
			target = rest
		}
	}
	if route := r.value(routeValue); target == "" && route != "" && r.values[pathValue].mapped == nil {
		if verb, path, found := strings.Cut(route, "/"); found {
			if verb = strings.TrimSpace(verb); method == "" && verb != "ANY" {
				method = verb
			}
			if target = "/" + path; strings.Contains(path, "{") {
				r.warnings |= routeForPath
			}
		}
	}
	if !strings.HasPrefix(target, "/") {
		if _, rest, absolute := strings.Cut(target, "://"); absolute {
			end := strings.IndexAny(rest+"/", "/?")
			if host == "" {
				host = rest[:end]
			}
			target = "/" + strings.TrimPrefix(rest[end:], "/")
		}
	}
	if query := r.value(queryValue); query != "" && !strings.Contains(target, "?") {
		target += "?" + query
	}
	return method, host, target
}

func isMethod(word string) bool {
	for i := range len(word) {
		if c := word[i] | 0x20; c < 'a' || c > 'z' {
			return false
		}
	}
	return word != ""
}

// sum adds up a number's cells. It returns "" if none of them holds a number.
func (p *parser) sum(index int) (string, error) {
	v := &p.row.values[index]
	total, found := int64(0), false
	for _, cell := range p.row.cellsOf(index) {
		if cell == "" && v.mapped == nil {
			continue
		}
		units, err := int64(0), errNotUnits
		if cell != "" {
			units, err = readUnits(cell, p.table != nil && p.table.separator == ";")
		}
		switch {
		case errors.Is(err, errNotUnits):
			p.badNumbers.add(func() Line { return Line{p.name, p.start, v.name + " is " + err.Error(), excerpt(cell)} })
		case err != nil:
			return "", fmt.Errorf("%s: %w", v.name, err)
		default:
			total, found = min(total+units, maxUnits), true
		}
	}
	if !found {
		return "", nil
	}
	return strconv.FormatInt(total, 10), nil
}
