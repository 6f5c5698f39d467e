package accesslog

import (
	"container/heap"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"time"
)

// maxEager is how many logs are all held open. Beyond it, as with a load
// balancer's thousands of small files, each waits closed until its time comes.
const maxEager = 16

// A source is one log, open or waiting.
type source struct {
	path    string
	regular bool // so it can be opened twice
	file    *os.File
	reader  *outlierFilter

	// Once it has been read:
	summary     Summary
	warnings    warningLines
	newestFirst bool
	zoneless    bool
}

// A merger reads several logs as one, always from the log whose next line is the earliest.
type merger struct {
	options     *Options
	layout      *layout
	store       recordStore
	sources     []*source
	read, total int64
}

func newMerger(paths []string, options *Options) (*merger, error) {
	m := &merger{options: options, layout: newLayout(options.Extra, options.Fields)}
	m.store.present = make([]bool, m.layout.cells)
	if options.LogFormat != nil {
		if err := options.LogFormat.check(m.layout); err != nil {
			return nil, err
		}
	}
	sized := true
	for i, path := range paths {
		s := &source{path: path}
		if path != Stdin {
			info, err := os.Stat(path)
			if err != nil {
				return nil, err
			}
			if info.IsDir() {
				return nil, fmt.Errorf("%s is a directory: name the logs in it", path)
			}
			s.regular = info.Mode().IsRegular()
			m.total += info.Size()
		} else if options.Stdin == nil || slices.Contains(paths[:i], Stdin) {
			return nil, errors.New("standard input can be read only once")
		}
		sized = sized && s.regular
		m.sources = append(m.sources, s)
	}
	if !sized {
		m.total = 0
	}
	return m, nil
}

// run sends every request to batches, in time order.
func (m *merger) run(ctx context.Context, batches chan<- []*Record) (*Summary, error) {
	defer func() {
		for _, s := range m.sources {
			s.close()
		}
	}()
	heads, err := m.firstRecords(ctx)
	if err != nil {
		return nil, err
	}

	summary := &Summary{}
	order := reorderer{window: m.options.Window.Microseconds()}
	batch := make([]*Record, 0, slab)
	for len(heads) > 0 || !order.empty() {
		if len(heads) > 0 {
			record, err := m.pop(&heads)
			if err != nil {
				return nil, err
			}
			if behind := order.push(record); behind > 0 {
				summary.Lateness = max(summary.Lateness, time.Duration(behind)*time.Microsecond)
				summary.Late.add(func() Line { return Line{File: m.sources[record.file].name(), Number: record.line} })
			}
		}
		for record := order.pop(len(heads) == 0); record != nil; record = order.pop(len(heads) == 0) {
			if summary.Requests++; summary.Requests == 1 {
				summary.First = time.UnixMicro(record.Micros).UTC()
			}
			if batch = append(batch, record); len(batch) == slab || len(heads) == 0 && order.empty() {
				select {
				case batches <- batch:
				case <-ctx.Done():
					return nil, ctx.Err()
				}
				batch = make([]*Record, 0, slab)
			}
		}
	}
	summary.Last = time.UnixMicro(order.newest).UTC()
	if err := m.finish(summary); err != nil {
		return nil, err
	}
	return summary, nil
}

func (m *merger) firstRecords(ctx context.Context) (recordHeap, error) {
	var heads recordHeap
	for i, s := range m.sources {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		before := m.read
		record, err := m.next(i)
		if err != nil {
			return nil, err
		}
		if len(m.sources) > maxEager && s.regular {
			s.close()
			m.read = before
			record = &Record{Micros: record.Micros, file: i, line: record.line} // which keeps no slab alive
		}
		heap.Push(&heads, record)
	}
	return heads, nil
}

// pop returns the earliest of the logs' next records, and reads on in that log.
func (m *merger) pop(heads *recordHeap) (*Record, error) {
	record := (*heads)[0]
	if m.sources[record.file].reader == nil {
		var err error
		if record, err = m.next(record.file); err != nil { // its first record again
			return nil, err
		}
	}
	following, err := m.next(record.file)
	if following == nil {
		heap.Pop(heads)
	} else {
		(*heads)[0] = following
		heap.Fix(heads, 0)
	}
	return record, err
}

// next reads from one log, which it opens at first and closes at the end. The first call gives a record or an error.
func (m *merger) next(index int) (*Record, error) {
	s := m.sources[index]
	if s.reader == nil {
		if err := m.open(s); err != nil {
			return nil, err
		}
	}
	record, err := s.reader.next()
	if record == nil {
		p := s.reader.parser
		s.summary = Summary{
			Files:   []File{{s.name(), p.format, s.reader.kept}},
			Skipped: p.skipped, BadNumbers: p.badNumbers, Resolution: p.times.resolution,
		}
		s.warnings, s.zoneless, s.newestFirst = p.warnings, p.times.zoneless, s.reader.newestFirst()
		s.close()
		return nil, err
	}
	record.file = index
	return record, nil
}

func (m *merger) open(s *source) (err error) {
	raw := m.options.Stdin
	if s.path != Stdin {
		if s.file, err = os.Open(s.path); err != nil {
			return err
		}
		raw = s.file
	}
	text, err := decode(io.TeeReader(raw, (*progress)(m)))
	if err != nil {
		return fmt.Errorf("%s: %w", s.name(), err)
	}
	s.reader = newOutlierFilter(newParser(s.name(), text, m.layout, &m.store, m.options), m.options.Window)
	return nil
}

// finish adds what each log found, and fails where the result would mislead.
func (m *merger) finish(summary *Summary) error {
	var warnings warningLines
	for _, s := range m.sources {
		if summary.Late.Count > 0 && s.newestFirst {
			return fmt.Errorf("%s runs from the newest line to the oldest: reverse it, or pass --window %s to sort it in memory",
				s.name(), summary.WindowNeeded())
		}
		summary.Files = append(summary.Files, s.summary.Files...)
		summary.Skipped.merge(s.summary.Skipped)
		summary.BadNumbers.merge(s.summary.BadNumbers)
		summary.Resolution = max(summary.Resolution, s.summary.Resolution)
		warnings.merge(&s.warnings)
		if late := summary.Late; s.zoneless && late.Count > 0 && late.First[0].File == s.name() && summary.Lateness <= time.Hour {
			warnings.addMany(clockWentBack, late.Count, late.First[0])
		}
	}
	summary.Warnings = warnings.list()
	fixed := m.store.fixed
	summary.Present = map[string]bool{"method": fixed.method, "host": fixed.host, "path": fixed.path}
	for _, v := range m.layout.values {
		present := m.store.present[v.from:v.to]
		summary.Present[v.name] = summary.Present[v.name] || slices.Contains(present, true)
		if i := slices.Index(present, false); i >= 0 && len(v.mapped) > 0 {
			return fmt.Errorf("--field %s: no line has a value for %q", v.name, v.mapped[i])
		}
	}
	return nil
}

// WindowNeeded returns a window, in whole minutes, under which no line would have been late.
func (s *Summary) WindowNeeded() string {
	return fmt.Sprintf("%dm", s.Lateness/time.Minute+1)
}

func (s *source) name() string {
	if s.path == Stdin {
		return "standard input"
	}
	return s.path
}

func (s *source) close() {
	if s.file != nil {
		s.file.Close()
	}
	s.file, s.reader = nil, nil
}

// progress is the view of a merger that counts the bytes read.
type progress merger

func (p *progress) Write(read []byte) (int, error) {
	if p.read += int64(len(read)); p.options.Progress != nil {
		p.options.Progress(p.read, p.total)
	}
	return len(read), nil
}
