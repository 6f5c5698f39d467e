// Package watch reloads a configuration when its files change.
//
// It compares contents, so a rename, a swapped symbolic link and an edit that
// keeps the timestamp all count. It waits for two equal reads, so a file that is
// being written does not.
package watch

import (
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"io"
	"os"
	"sync"
	"time"
)

// Interval is how often the files are read. It takes two reads to act.
const Interval = 400 * time.Millisecond

// File is the content of one file.
type File struct {
	Path string
	Data []byte
}

// ReadFile reads at most limit+1 bytes, so that the caller can tell a file that is too long.
func ReadFile(path string, limit int) (File, error) {
	f, err := os.Open(path)
	if err != nil {
		return File{}, err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, int64(limit)+1))
	return File{path, data}, err
}

// A Watcher passes files to a load function. It is safe for concurrent use, and
// makes one call at a time. A nil Watcher has nothing to read.
type Watcher struct {
	read func() ([]File, error)
	load func([]File) error

	mu    sync.Mutex
	tried uint64 // the digest of the last read that was acted on, good or bad
	// backoff is 0 unless the last load failed for now, at failedAt.
	backoff  time.Duration
	failedAt time.Time
}

type temporary struct{ error }

func (t temporary) Unwrap() error { return t.error }

// Temporary marks the error of a load that may succeed later with the same files.
// Run tries again after a second, then twice that, up to half a minute.
func Temporary(err error) error { return temporary{err} }

// New returns a Watcher that has read nothing yet. load must change nothing if it fails.
func New(read func() ([]File, error), load func([]File) error) *Watcher {
	return &Watcher{read: read, load: load}
}

// Reload reads and loads the files now, changed or not.
func (w *Watcher) Reload() error {
	if w == nil {
		return nil
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.apply(w.read())
}

func (w *Watcher) apply(files []File, err error) error {
	if w.tried = digest(files, err); err == nil {
		err = w.load(files)
	}
	if _, again := errors.AsType[temporary](err); again {
		w.backoff, w.failedAt = min(max(2*w.backoff, time.Second), 30*time.Second), time.Now()
	} else {
		w.backoff = 0
	}
	return err
}

// Run reloads the files when they change and on each signal, until ctx ends. It
// calls report with the outcome of every attempt. signals may be nil.
func (w *Watcher) Run(ctx context.Context, signals <-chan os.Signal, report func(error)) {
	ticker := time.NewTicker(Interval)
	defer ticker.Stop()
	var previous uint64
	for {
		select {
		case <-ctx.Done():
			return
		case <-signals:
			report(w.Reload())
		case <-ticker.C:
			if changed, err := w.poll(&previous); changed {
				report(err)
			}
		}
	}
}

func (w *Watcher) poll(previous *uint64) (changed bool, err error) {
	if w == nil {
		return false, nil
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	files, err := w.read()
	now := digest(files, err)
	steady := now == *previous
	*previous = now
	if !steady || now == w.tried && (w.backoff == 0 || time.Since(w.failedAt) < w.backoff) {
		return false, nil
	}
	return true, w.apply(files, err)
}

var seed = maphash.MakeSeed()

// digest stands for one read, so that a Watcher keeps no copy of large files.
func digest(files []File, err error) uint64 {
	var h maphash.Hash
	h.SetSeed(seed)
	fmt.Fprintln(&h, err)
	for _, f := range files {
		fmt.Fprintln(&h, f.Path, maphash.Bytes(seed, f.Data))
	}
	return h.Sum64()
}
