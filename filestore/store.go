// Package filestore keeps one node's counters, blocks, reservations and live
// changes in a directory, so that they outlast a restart.
//
// Decisions are made in memory and never wait for the disk. What changed is saved
// four times a second, so a crash or a power cut loses at most the last second, and
// [Store.Close] loses nothing. While the disk is full or read-only limiting goes
// on, and [Store.Stats] and the log say so.
//
// A directory serves one process. For several nodes, use a shared store.
package filestore

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/headgate/headgate/internal/logqueue"
	"github.com/headgate/headgate/internal/store"
)

// Options sets up a [Store].
type Options struct {
	// Logger gets a line when saving starts or stops failing; the default is [slog.Default].
	Logger *slog.Logger
}

// Store is a [headgate.Store] in a directory. It never fails a call, so a Limiter's
// Timeout and OnFailure do not apply to it.
//
// The first Limiter that is made on it loads the counters, under its own MaxMemory
// and Clock. Further Limiters share them.
type Store struct {
	kept *kept
	log  *logqueue.Queue
}

// Open makes the directory if need be, locks it and checks what it holds.
//
// It fails if another Store has the directory open, or if the file in it is
// damaged or from a later release; the file is then left as it is. A directory that
// cannot be written to is no error: see [Stats].
func Open(dir string, options Options) (*Store, error) {
	if dir == "" {
		return nil, errors.New("filestore: the directory has no name")
	}
	directory, found, err := openDirectory(dir)
	if err != nil {
		return nil, fmt.Errorf("filestore: %w", err)
	}
	log := new(logqueue.Queue)
	logger := log.Logger(cmp.Or(options.Logger, slog.Default()).Handler()).With("directory", directory.path)
	return &Store{kept: newKept(directory, found, logger), log: log}, nil
}

// Shared is called by package headgate. Programs have no use for it.
func (s *Store) Shared(store.Seal) store.Shared {
	if s == nil || s.kept == nil {
		return nil
	}
	return s.kept
}

// Stats describes a [Store]'s saving at one moment.
type Stats struct {
	// Err is why changes are not reaching the disk, or nil. The Store tries again by itself.
	Err error
	// Unsaved is how far back a crash would lose changes. It is under a second on a healthy disk.
	Unsaved time.Duration
	// Bytes is the size of the file.
	Bytes int64
}

// Stats reads the Store's figures, without waiting for the disk.
func (s *Store) Stats() Stats {
	if s == nil || s.kept == nil {
		return Stats{}
	}
	return s.kept.health.stats()
}

// Close saves everything and unlocks the directory. An error means that some
// changes are lost. A Limiter on the Store still answers, and nothing more is saved.
func (s *Store) Close() error {
	if s == nil || s.kept == nil {
		return nil
	}
	defer s.log.Flush(250 * time.Millisecond)
	if err := s.kept.close(); err != nil {
		return fmt.Errorf("filestore: what changed in the last %v is not saved: %w", s.Stats().Unsaved.Round(time.Millisecond), err)
	}
	return nil
}
