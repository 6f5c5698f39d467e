package rules

import (
	"bytes"
	"context"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"time"
)

// pollEvery is how often Watch reads the file. It takes two reads to act.
const pollEvery = 400 * time.Millisecond

// Live holds the policy in force. It is safe for concurrent use. Counts live in
// the limiter under the rules' names, so they survive every reload.
type Live struct {
	current atomic.Pointer[Set]
	path    string // empty if there is nothing to read again

	mu    sync.Mutex
	tried reading // the last that was acted on, good or bad
}

// Fixed returns a Live that always holds s.
func Fixed(s *Set) *Live {
	l := &Live{}
	l.current.Store(s)
	return l
}

// Load compiles the policy at path. The error is an *Error, unless the file
// could not be read.
func Load(path string) (*Set, error) { return read(path).parse(path) }

// Open is Load for a policy that will be reloaded.
func Open(path string) (*Live, error) {
	l := &Live{path: path}
	if err := l.Reload(); err != nil {
		return nil, err
	}
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		l.path = "" // a pipe can be read only once
	}
	return l, nil
}

// Current returns the policy in force.
func (l *Live) Current() *Set { return l.current.Load() }

// Reload reads the file now. On an error the last good policy stays in force.
func (l *Live) Reload() error {
	if l.path == "" {
		return nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.apply(read(l.path))
}

func (l *Live) apply(r reading) error {
	l.tried = r
	s, err := r.parse(l.path)
	if err == nil {
		l.current.Store(s)
	}
	return err
}

// Watch reloads the policy when the file changes and on each signal, until ctx
// ends. It calls report after every attempt, with the policy then in force and
// the error, if any. signals may be nil.
//
// It compares contents, so a rename, a swapped symlink and an edit that keeps
// the timestamp all count, and it waits for two equal reads, so a file that is
// being written does not.
func (l *Live) Watch(ctx context.Context, signals <-chan os.Signal, report func(inForce *Set, err error)) {
	ticker := time.NewTicker(pollEvery)
	defer ticker.Stop()
	var previous reading
	for {
		select {
		case <-ctx.Done():
			return
		case <-signals:
			err := l.Reload()
			report(l.Current(), err)
		case <-ticker.C:
			if changed, err := l.poll(&previous); changed {
				report(l.Current(), err)
			}
		}
	}
}

func (l *Live) poll(previous *reading) (changed bool, err error) {
	if l.path == "" {
		return false, nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	now := read(l.path)
	steady := now.equal(*previous)
	*previous = now
	if !steady || now.equal(l.tried) {
		return false, nil
	}
	return true, l.apply(now)
}

// reading is the result of reading the file once.
type reading struct {
	data []byte
	err  error
}

func read(path string) reading {
	f, err := os.Open(path)
	if err != nil {
		return reading{err: err}
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, MaxBytes+1))
	return reading{data, err}
}

func (r reading) equal(other reading) bool {
	return (r.err == nil) == (other.err == nil) && bytes.Equal(r.data, other.data)
}

func (r reading) parse(path string) (*Set, error) {
	if r.err != nil {
		return nil, r.err
	}
	return Parse(path, r.data)
}
