package rules

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/headgate/headgate/internal/tables"
	"github.com/headgate/headgate/internal/watch"
)

// TableOptions say how to load a policy's tables.
type TableOptions struct {
	// Querier runs queries. Without one, a table that has a query is an error.
	Querier tables.Querier
	// FilesOnly leaves the tables that have a URL or a query for later.
	FilesOnly bool
	// Previous, unless nil, is an earlier version of the policy. Its tables are kept,
	// with their rows, where they are stated alike.
	Previous *Set
}

// Tables returns the policy's tables, in file order.
func (s *Set) Tables() (all []*tables.Table) {
	for _, t := range s.tables {
		all = append(all, t.Table)
	}
	return all
}

// LoadTables reads the tables of a Set that is not in use yet; [Parse] reads none.
// The error is an *Error that names each table that failed.
func (s *Set) LoadTables(ctx context.Context, options TableOptions) error {
	errs := make([]error, len(s.tables))
	var loading sync.WaitGroup
	for i, t := range s.tables {
		if options.Previous != nil {
			if old := options.Previous.table(t.Name); old != nil && old.spec.Equal(t.spec) {
				t.Table = old.Table
				continue
			}
		}
		t.Table = tables.New(t.spec, options.Querier)
		if t.Query != "" && options.Querier == nil {
			errs[i] = tables.ErrNoQuerier
		} else if t.File != "" || !options.FilesOnly {
			loading.Go(func() { errs[i] = t.Load(ctx) })
		}
	}
	loading.Wait()
	var problems []Problem
	for i, err := range errs {
		if err != nil {
			problems = append(problems, s.tables[i].problem(err.Error()))
		}
	}
	if problems != nil {
		return &Error{problems}
	}
	return nil
}

func (t *tableUse) problem(message string) Problem {
	problem := t.place
	problem.Message = message
	return problem
}

// TableWarnings names what the tables that are loaded passed over, or may have misread.
func (s *Set) TableWarnings() (warnings []Problem) {
	for _, t := range s.tables {
		if rows := t.Status().Rows; rows != nil {
			for _, warning := range rows.Warnings {
				warnings = append(warnings, t.problem(t.Source()+": "+warning))
			}
		}
	}
	return warnings
}

// UnloadedTables names the tables that have yet to load for the first time.
func (s *Set) UnloadedTables() (names []string) {
	for _, t := range s.tables {
		if t.Status().Rows == nil {
			names = append(names, t.Name)
		}
	}
	return names
}

// loadTables loads the tables of a policy version before it takes effect. At start-up it
// waits only for files. On a reload it waits for every new table, so that an edit cannot
// turn a fleet's answers into 503s. The reload is tried again until they load.
func (l *Live) loadTables(next *Set) error {
	previous := l.Current()
	err := next.LoadTables(context.Background(), TableOptions{Querier: l.querier, FilesOnly: previous == nil, Previous: previous})
	if err != nil && previous != nil {
		return watch.Temporary(err)
	}
	return err
}

// FollowTables keeps the tables of each version of the policy up to date, and logs
// their loads, until ctx ends. It returns at once.
func (l *Live) FollowTables(ctx context.Context, log *slog.Logger) { l.follower.Start(ctx, log) }

// RefreshTables has the tables that are followed read their sources again.
func (l *Live) RefreshTables() { l.follower.Refresh() }

// RefreshTablesWithFleet does the same whenever lastAsked returns a later time.
func (l *Live) RefreshTablesWithFleet(lastAsked func() time.Time) {
	l.follower.RefreshWithFleet(lastAsked)
}

// ReloadTables reads the tables that have not been read since a time, and waits for them.
func (l *Live) ReloadTables(ctx context.Context, since time.Time) error {
	all := l.Current().Tables()
	errs := make([]error, len(all))
	var loading sync.WaitGroup
	for i, t := range all {
		if !t.Status().Loaded.After(since) {
			loading.Go(func() { errs[i] = t.Load(ctx) })
		}
	}
	loading.Wait()
	return errors.Join(errs...)
}
