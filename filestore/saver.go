package filestore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/headgate/headgate/internal/memory"
)

const (
	// saveEvery leaves most of a second for the disk.
	saveEvery = 250 * time.Millisecond
	// stalledAfter is how long a save may take before it counts as failing.
	stalledAfter = 5 * time.Second

	// A file is replaced when it has doubled and grown by growthSlack, or when what
	// is in memory has halved and the file has more than shrinkSlack.
	growthSlack = 1 << 20
	shrinkSlack = 64 << 10

	// After a failed draft the next waits retryDuty times as long as that one took.
	retryDuty          = 20
	minRetry, maxRetry = time.Second, 30 * time.Second
)

var (
	errStalled = fmt.Errorf("the disk has not finished a write in %v", stalledAfter)
	errBehind  = errors.New("counters change faster than the disk takes them")
	errClosed  = errors.New("the store is closed")
)

// A saver takes changes to the disk, on one goroutine.
//
// It only adds to a file that it made itself, and that has every change so far. In any
// other case (at the start, after a failed write, when the file holds too much that
// is outdated) it fills a draft from memory, and renames that over the file.
type saver struct {
	*kept
	file  *file  // nil while there is none that can be added to
	draft *draft // nil unless one is being filled
	spare []memory.Row
	// maxTailBytes is the most that a draft's tail may take.
	maxTailBytes int64
	// unconfirmed says that the file's last commit held changes.
	unconfirmed bool

	nextDraft time.Time
	// startBytes is the file's batches when it was new, and peak the most that memory has held since.
	startBytes, peak int64

	flushes  chan chan error
	stopping chan struct{}
	stopped  chan struct{}
}

func newSaver(k *kept) *saver {
	return &saver{
		kept: k, maxTailBytes: k.counters.JournalBytes(),
		flushes: make(chan chan error), stopping: make(chan struct{}), stopped: make(chan struct{}),
	}
}

// start returns once changes can be saved, or saving has failed.
func (s *saver) start() {
	s.replaceNow()
	go s.run()
}

func (s *saver) run() {
	defer close(s.stopped)
	ticker := time.NewTicker(saveEvery)
	defer ticker.Stop()
	for {
		var filled <-chan error
		if s.draft != nil {
			filled = s.draft.done
		}
		select {
		case <-ticker.C:
			s.watch(s.save)
		case <-s.counters.HalfFull():
			s.watch(s.save)
		case reply := <-s.flushes:
			s.watch(s.save)
			reply <- s.health.stats().Err
		case err := <-filled:
			s.watch(func() { s.finishDraft(err) })
		case <-s.stopping:
			s.watch(s.finish)
			return
		}
		if s.wantsDraft() {
			s.beginDraft()
		}
	}
}

// watch reports work that the disk holds up.
func (s *saver) watch(work func()) {
	defer time.AfterFunc(stalledAfter, func() { s.health.failed(errStalled) }).Stop()
	work()
}

// flush returns nil once everything so far is on the disk.
func (s *saver) flush(ctx context.Context) error {
	reply := make(chan error, 1)
	select {
	case s.flushes <- reply:
	case <-s.stopped:
		return errClosed
	case <-ctx.Done():
		return ctx.Err()
	}
	select {
	case err := <-reply:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (s *saver) stop() error {
	close(s.stopping)
	<-s.stopped
	return s.health.stats().Err
}

// save adds the changes since the last call to the file and the draft.
func (s *saver) save() {
	now := time.Now()
	rows, complete := s.counters.Changes(s.spare)
	s.spare = rows
	set := pairs{s.records.takeChanged(), s.totals.takeChanged()}
	if !complete {
		s.abandonDraft()
		s.fail(cmp.Or(s.health.stats().Err, errBehind))
	}
	if s.file == nil && s.draft == nil {
		return
	}
	batches := appendBatches(nil, rows)
	if s.draft != nil {
		s.draft.extendTail(batches)
		maps.Copy(s.draft.laterTotals, set.totals)
	}
	if s.file != nil {
		s.commit(now, batches, set)
	}
	// A draft that the disk holds up must not gather changes without end.
	if draft := s.draft; draft != nil && draft.tailBytes > s.maxTailBytes {
		draft.tail = nil
		s.abandonDraft()
		s.draftFailed(errBehind, time.Since(draft.started))
	}
}

func (s *saver) commit(now time.Time, batches [][]byte, set pairs) {
	changed := len(batches)+len(set.records)+len(set.totals) > 0
	var err error
	if changed {
		err, s.unconfirmed = s.file.commit(batches, set), true
	} else {
		err = s.confirm()
	}
	s.report(now, err)
}

// confirm follows the last changes with an empty commit. If the header of its last
// commit is damaged bbolt silently goes back by one, which then loses nothing.
func (s *saver) confirm() error {
	if !s.unconfirmed {
		return nil
	}
	s.unconfirmed = false
	return s.file.commit(nil, pairs{})
}

// report takes the result of saving all that happened before a time.
func (s *saver) report(upTo time.Time, err error) {
	size, misplaced := s.directory.inspect()
	if err = cmp.Or(err, misplaced); err != nil {
		s.fail(err)
	} else {
		s.health.saved(upTo, size)
	}
}

// fail gives up the file: after a failed write or sync, nothing says what it holds beyond its last commit.
func (s *saver) fail(err error) {
	s.closeFile()
	s.health.failed(err)
}

func (s *saver) closeFile() {
	if s.file != nil {
		s.file.close()
		s.file = nil
	}
}

func (s *saver) wantsDraft() bool {
	held := s.counters.Bytes()
	s.peak = max(s.peak, held)
	if s.draft != nil || time.Now().Before(s.nextDraft) {
		return false
	}
	// A draft writes every total again, which is worth it only to free as much.
	totals := s.totals.Bytes()
	return s.file == nil || s.file.bytes > 2*s.startBytes+growthSlack+totals || (held < s.peak/2 && s.file.bytes > shrinkSlack+totals)
}

func (s *saver) beginDraft() {
	if path, err := s.directory.prepareDraft(); err != nil {
		s.draftFailed(err, 0)
	} else {
		s.draft = startDraft(path, s.kept)
	}
}

// finishDraft takes the result of the filling.
func (s *saver) finishDraft(err error) {
	draft, now := s.draft, time.Now()
	if err == nil {
		draft.done <- nil // for abandonDraft
		if s.save(); s.draft == nil {
			return
		}
		err = draft.finish(s.records.all())
	}
	if s.draft = nil; err == nil {
		s.closeFile()
		err = s.directory.promote(draft.file)
	}
	if err != nil {
		draft.file.close()
		s.directory.removeDraft()
		s.draftFailed(err, time.Since(draft.started))
		return
	}
	s.file, s.unconfirmed = draft.file, false
	s.startBytes, s.peak = s.file.bytes, 0
	s.report(now, nil)
}

func (s *saver) draftFailed(err error, took time.Duration) {
	if s.file == nil {
		s.nextDraft = time.Now().Add(min(max(retryDuty*took, minRetry), maxRetry))
		s.health.failed(err)
		return
	}
	s.nextDraft = time.Now().Add(maxRetry)
	s.log.Warn("cannot write a smaller copy of the state, so its file goes on growing", "error", err)
}

func (s *saver) abandonDraft() {
	if s.draft != nil {
		s.draft.cancel()
		<-s.draft.done
		s.draft.file.close()
		s.directory.removeDraft()
		s.draft = nil
	}
}

func (s *saver) replaceNow() {
	if s.beginDraft(); s.draft != nil {
		s.finishDraft(<-s.draft.done)
	}
}

// finish is the last save, with one more try at a disk that was failing.
func (s *saver) finish() {
	s.abandonDraft()
	if s.save(); s.file != nil {
		s.report(time.Now(), s.confirm())
	}
	if s.file == nil {
		s.replaceNow()
	}
	s.closeFile()
}
