package accesslog

import (
	"fmt"
	"strings"
	"time"
)

const (
	// lookAhead is how many records are read past a jump in time, to see whether the log stays there.
	lookAhead = 1000
	// A log's first or last line has neighbours on one side only. It is an outlier if it
	// is this far from at least so many lines, and ten times further than they span.
	edgeGap   = 30 * dayMicros
	edgeLines = 20
)

// An outlierFilter passes on one log's records, except those dated far ahead
// of the lines around them. One such line would make every later line late.
type outlierFilter struct {
	parser *parser
	limit  int64     // a jump in time that needs looking at
	ahead  []*Record // read, and not yet passed on
	ended  bool

	kept          int64
	first, newest int64 // of the records kept

	previous     int64
	rises, falls int // how often a line's time was after or before the previous line's
}

func newOutlierFilter(p *parser, window time.Duration) *outlierFilter {
	return &outlierFilter{parser: p, limit: max(window, DefaultWindow).Microseconds()}
}

// next returns the next record, or nil at the end of the log.
func (f *outlierFilter) next() (record *Record, err error) {
	for {
		if len(f.ahead) > 0 {
			record, f.ahead[0], f.ahead = f.ahead[0], nil, f.ahead[1:]
		} else if record, err = f.read(); record == nil {
			return nil, err
		}
		if f.kept == 0 || record.Micros-f.newest > f.limit {
			if err := f.fill(); err != nil {
				return nil, err
			}
			if f.isOutlier(record.Micros) {
				f.setAside(record)
				continue
			}
		}
		if f.kept++; f.kept == 1 {
			f.first = record.Micros
		}
		f.newest = max(f.newest, record.Micros)
		return record, nil
	}
}

func (f *outlierFilter) read() (*Record, error) {
	if f.ended {
		return nil, nil
	}
	record, err := f.parser.next()
	if f.ended = record == nil; f.ended {
		return nil, err
	}
	switch {
	case f.parser.requests == 1:
	case record.Micros > f.previous:
		f.rises++
	case record.Micros < f.previous:
		f.falls++
	}
	f.previous = record.Micros
	return record, nil
}

func (f *outlierFilter) fill() error {
	for len(f.ahead) < lookAhead {
		record, err := f.read()
		if record == nil {
			return err
		}
		f.ahead = append(f.ahead, record)
	}
	return nil
}

func (f *outlierFilter) newestFirst() bool { return f.rises == 0 && f.falls >= 3 }

// isOutlier judges the first record's time, or one that jumps ahead.
func (f *outlierFilter) isOutlier(at int64) bool {
	isolated := func(gap, span int64) bool { return gap > max(edgeGap, f.limit, 10*span) }
	switch n := len(f.ahead); {
	case n == 0:
		return f.kept >= edgeLines && isolated(at-f.newest, f.newest-f.first)
	case f.kept == 0 && n >= edgeLines && isolated(min(f.ahead[0].Micros, f.ahead[1].Micros)-at, f.ahead[n-1].Micros-f.ahead[0].Micros):
		return true
	case f.newestFirst():
		return false
	}
	return f.logGoesBack(at)
}

// logGoesBack reports whether the lines that carry on from before a jump come to outnumber those that stay after it.
func (f *outlierFilter) logGoesBack(at int64) bool {
	lead, before, after := -1, f.newest, at
	for _, record := range f.ahead {
		switch next := record.Micros; {
		case next >= after-f.limit:
			lead, after = lead-1, min(after, next)
		case next < before-f.limit: // late either way
			lead--
		default:
			lead, before = lead+1, max(before, next)
		}
		// After a jump of hours, a couple of lines that go back may just be slow requests.
		if lead > 2 || lead > 0 && at-before > dayMicros {
			return true
		}
	}
	return lead == 0 && f.ended && f.kept > 0 && at-before > dayMicros
}

func (f *outlierFilter) setAside(record *Record) {
	p := f.parser
	line := Line{File: p.name, Number: record.line}
	p.warnings.add(setAside, line)
	p.skipped.add(func() Line {
		line.Reason = fmt.Sprintf("dated %s, far from the lines around it", time.UnixMicro(record.Micros).UTC().Format(time.DateTime+" MST"))
		line.Text = excerpt(strings.TrimSpace(record.IP + " " + record.Method + " " + record.Target))
		return line
	})
}
