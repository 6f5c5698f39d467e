// Package accesslog reads the requests in access logs, in time order.
//
// It recognises common and combined logs, the text of Envoy, Istio, HAProxy and
// AWS's load balancers, W3C extended logs, JSON lines and delimited tables,
// gzipped or not, with or without a syslog header or a container runtime's
// prefix. A [LogFormat] describes any other layout. Memory depends on the
// traffic within one reordering window and not on the logs' length.
package accesslog

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"
)

// DefaultWindow is how far out of order a line may be unless the caller chooses.
const DefaultWindow = 5 * time.Minute

// MaxLine is the longest line that is read, in bytes. A longer one is skipped.
const MaxLine = 1 << 20

// Stdin is the path that stands for standard input.
const Stdin = "-"

// A Record is one logged request. What the log does not say is empty.
//
// Its strings share memory with neighbouring records: clone one to keep it.
type Record struct {
	Micros int64 // since the Unix epoch; never less than the previous record's
	IP     string
	Method string
	Host   string
	Target string // the path and query, as sent
	Status int
	Extra  []string // one value for each of Options.Extra

	file, line int
}

// An Extra asks for a value beyond a Record's fixed fields.
type Extra struct {
	// Name is "key", "cost", or a request attribute such as "header.x-api-key".
	Name string
	// Number has the value read as whole units, and returned in plain digits.
	Number bool
}

// Options says what to read. The zero value reads the fixed fields of logs in strict time order.
type Options struct {
	Extra []Extra
	// Fields names the column behind a fixed field or an extra, where the usual names do not find it.
	Fields Fields
	// LogFormat, if set, is the layout of every line. Otherwise the layout is recognised.
	LogFormat *LogFormat
	// Window is how far out of order a line may be and still be put in its place.
	Window time.Duration
	// TimeFormat settles times that can be read in two ways.
	TimeFormat TimeFormat
	// Zone is the zone of times that state none. Nil means UTC.
	Zone *time.Location
	// Stdin is read for the path "-".
	Stdin io.Reader
	// Progress, if set, is told how many bytes were read so far, and of how many (0 if unknown).
	Progress func(read, total int64)
}

// A Summary describes the logs that were read.
type Summary struct {
	Requests    int64
	First, Last time.Time
	Files       []File
	// Skipped lines hold no usable request. Late ones were out of order by more than
	// the window, at worst by Lateness. BadNumbers have a Number that is none.
	Skipped, Late, BadNumbers Lines
	Lateness                  time.Duration
	// Warnings name the lines that were set aside, or whose reading rests on an assumption.
	Warnings []Warning
	// Resolution is the step of the coarsest file's timestamps.
	Resolution time.Duration
	// Present holds the fixed fields and extras that at least one request had.
	Present map[string]bool
}

// A File is one log and the format that it was found to have.
type File struct {
	Name     string `json:"name"`
	Format   string `json:"format"`
	Requests int64  `json:"requests"`
}

// Lines counts lines of one kind and keeps the first few.
type Lines struct {
	Count int64
	First []Line
}

// A Line points at a line of a log. Text is untrusted and shortened, and has what may be a secret masked.
type Line struct {
	File   string `json:"file"`
	Number int    `json:"line"`
	Reason string `json:"reason,omitempty"`
	Text   string `json:"text,omitempty"`
}

const linesKept = 5

func (l *Lines) add(line func() Line) {
	if l.Count++; len(l.First) < linesKept {
		l.First = append(l.First, line())
	}
}

func (l *Lines) merge(other Lines) {
	l.Count += other.Count
	l.First = append(l.First, other.First[:min(len(other.First), linesKept-len(l.First))]...)
}

// Read merges the logs at paths by time and calls visit for every request,
// until it fails. Ties keep the order of the files and of their lines. Parsing
// runs beside visit, on another goroutine.
func Read(ctx context.Context, paths []string, options Options, visit func(*Record) error) (*Summary, error) {
	if len(paths) == 0 {
		return nil, errors.New("no log to read: name a file, or - for standard input")
	}
	if options.Window < 0 {
		return nil, fmt.Errorf("--window must not be negative, found %s", options.Window)
	}
	logs, err := newMerger(paths, &options)
	if err != nil {
		return nil, err
	}

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var summary *Summary
	batches := make(chan []*Record, 4)
	go func() {
		defer close(batches)
		summary, err = logs.run(ctx, batches)
	}()
	for {
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case batch, more := <-batches:
			if !more {
				return summary, err
			}
			for _, record := range batch {
				if err := visit(record); err != nil {
					return nil, err
				}
			}
		}
	}
}
