package tables

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"
)

// A Table holds the last good rows of one source. It is safe for concurrent use.
type Table struct {
	Spec
	querier Querier

	status  atomic.Pointer[Status]
	loading sync.Mutex
	logged  atomic.Int64 // of the status's outcomes
}

// Status is a table's rows, and how its loads have gone.
type Status struct {
	// Rows is nil until a load has succeeded.
	Rows *Rows
	// Err is why the last load failed, or nil.
	Err error
	// Loaded is when the rows were last read, or found to be current.
	Loaded              time.Time
	Successes, Failures int

	// outcomes counts the loads that ended otherwise than the one before.
	outcomes       int64
	started, ended time.Time // of the last load
	failedInARow   int
	etag           string // of the rows
	stamp          stamp  // of the file that was last read, good or bad
}

// New returns a table that has read nothing yet. querier may be nil.
func New(spec Spec, querier Querier) *Table {
	t := &Table{Spec: spec, querier: querier}
	t.status.Store(&Status{})
	return t
}

// Status costs one atomic load. The result must not be changed.
func (t *Table) Status() *Status { return t.status.Load() }

// Load reads the source now. After an error the last good rows stay.
func (t *Table) Load(ctx context.Context) error {
	t.loading.Lock()
	defer t.loading.Unlock()
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()

	last := t.Status()
	s := *last
	s.started = time.Now()
	rows, err := t.read(ctx, &s)
	s.ended = time.Now()
	if err == nil {
		s.Rows, s.Err, s.Loaded, s.Successes, s.failedInARow = rows, nil, s.ended, s.Successes+1, 0
	} else {
		if errors.Is(ctx.Err(), context.DeadlineExceeded) {
			err = fmt.Errorf("took more than %v", s.ended.Sub(s.started).Round(time.Second))
		}
		s.Err, s.Failures, s.failedInARow = fmt.Errorf("%s: %w", t.Source(), err), s.Failures+1, s.failedInARow+1
		s.etag = last.etag
	}
	if s.outcome() != last.outcome() {
		s.outcomes++
	}
	t.status.Store(&s)
	return s.Err
}

func (s *Status) outcome() string {
	switch {
	case s.Err != nil:
		return s.Err.Error()
	case s.Rows != nil:
		return fmt.Sprint(s.Rows.Version, s.Rows.Warnings)
	}
	return ""
}

// read notes in s the version of the source that it read.
func (t *Table) read(ctx context.Context, s *Status) (_ *Rows, err error) {
	b := newBuilder(&t.Spec)
	switch {
	case t.File != "":
		s.stamp = stampOf(t.File)
		err = b.readFile(s.stamp)
	case t.URL != "":
		etag := s.etag
		if s.etag, err = b.readURL(ctx, etag); errors.Is(err, errNotModified) {
			s.etag = etag
			return s.Rows, nil
		}
	default:
		err = b.readQuery(ctx, t.querier)
	}
	switch {
	case err != nil:
		return nil, err
	case b.blank && s.Rows != nil && s.Rows.Len() > 0:
		// A writer that fails often leaves exactly this.
		return nil, errors.New("is empty; to clear a list, leave a # comment in it")
	}
	return b.finish()
}

// Log writes the outcome of the last load, unless it has been written or only repeats the one before.
func (t *Table) Log(ctx context.Context, log *slog.Logger) {
	switch s := t.Status(); {
	case t.logged.Swap(s.outcomes) == s.outcomes:
	case s.Err == nil:
		log.InfoContext(ctx, "table loaded", "table", t.Name, "rows", s.Rows.Len(), "version", s.Rows.Version, "took", s.ended.Sub(s.started).Round(time.Millisecond).String())
		for _, warning := range s.Rows.Warnings {
			log.WarnContext(ctx, "table warning", "table", t.Name, "warning", t.Source()+": "+warning)
		}
	case s.Rows == nil:
		log.ErrorContext(ctx, "table not loaded; requests that need it get 503", "table", t.Name, "error", s.Err)
	default:
		log.ErrorContext(ctx, "table not reloaded; the last good one stays in force", "table", t.Name, "version", s.Rows.Version, "error", s.Err)
	}
}
