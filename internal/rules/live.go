package rules

import (
	"context"
	"errors"
	"os"
	"sync/atomic"

	"github.com/headgate/headgate/internal/tables"
	"github.com/headgate/headgate/internal/watch"
)

// Live holds the policy in force. It is safe for concurrent use. Counts live in
// the limiter under the rules' names, so they survive every reload.
type Live struct {
	current atomic.Pointer[Set]
	watcher *watch.Watcher // nil if there is nothing to read again
	hooks   atomic.Value

	querier  tables.Querier
	follower tables.Follower
}

// Fixed returns a Live that always holds s.
func Fixed(s *Set) *Live {
	l := &Live{}
	l.use(s)
	return l
}

func (l *Live) use(s *Set) {
	l.current.Store(s)
	l.follower.Set(s.Tables())
}

// Load compiles the policy at path. The error is an *Error, unless the file
// could not be read.
func Load(path string) (*Set, error) {
	file, err := watch.ReadFile(path, MaxBytes)
	if err != nil {
		return nil, err
	}
	return Parse(path, file.Data)
}

// Open is Load for a policy that will be reloaded. It also loads the tables that are in files.
func Open(path string) (*Live, error) { return OpenWith(path, nil) }

// OpenWith is Open for a program that can run the queries of tables.
func OpenWith(path string, querier tables.Querier) (*Live, error) {
	l := &Live{querier: querier}
	l.watcher = watch.New(func() ([]watch.File, error) {
		file, err := watch.ReadFile(path, MaxBytes)
		return append([]watch.File{file}, l.Current().currentBodyFiles()...), err
	}, l.load)
	if err := l.Reload(); err != nil {
		return nil, err
	}
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		l.watcher = nil // a pipe can be read only once
	} else if l.Current().bodyFiles != nil {
		return l, l.Reload() // so that the watcher starts from those files too
	}
	return l, nil
}

func (l *Live) load(files []watch.File) error {
	s, err := Parse(files[0].Path, files[0].Data)
	if err == nil {
		err = s.OpenJWTKeys(l.Current())
	}
	if err == nil {
		err = l.loadTables(s)
	}
	if err == nil {
		l.use(s)
	}
	return err
}

// Check returns an error for a nil or zero Live, which a program can pass in as its policy.
func (l *Live) Check() error {
	if l == nil || l.Current() == nil {
		return errors.New("the policy is nil or empty: make one with policy.Load, policy.Parse or policy.Default")
	}
	return nil
}

// EngineSlot is where package engine keeps the hooks that a program attaches to the policy.
func (l *Live) EngineSlot() *atomic.Value { return &l.hooks }

// Current returns the policy in force.
func (l *Live) Current() *Set { return l.current.Load() }

// Reload reads the file now. On an error the last good policy stays in force.
func (l *Live) Reload() error { return l.watcher.Reload() }

// Watch reloads the policy when the file changes and on each signal, until ctx
// ends. It calls report after every attempt, with the policy then in force and
// the error, if any. signals may be nil.
func (l *Live) Watch(ctx context.Context, signals <-chan os.Signal, report func(inForce *Set, err error)) {
	l.watcher.Run(ctx, signals, func(err error) { report(l.Current(), err) })
}
