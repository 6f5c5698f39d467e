package filestore

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"syscall"

	"github.com/gofrs/flock"
	"go.etcd.io/bbolt"
)

const (
	stateName = "state.db"
	draftName = "state.db.new"
	lockName  = "lock"
)

var errInUse = errors.New("is in use by another process: give each node a directory of its own, or share counters through Redis or PostgreSQL")

// A directory holds the state file, and for a moment the draft that will replace it.
type directory struct {
	path string
	lock *flock.Flock
	// known is the state file that was last read or written, or nil. No other is ever replaced.
	known fs.FileInfo
}

// openDirectory does not fail for want of a disk that takes writes: claim is tried again before each draft.
func openDirectory(path string) (*directory, *contents, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, nil, err
	}
	d := &directory{path: path}
	d.lock = flock.New(d.name(lockName))
	if err := d.claim(); err != nil && !d.mayPass(err) {
		return nil, nil, err
	}
	var found *contents
	if d.known, err = stat(d.name(stateName)); errors.Is(err, fs.ErrNotExist) {
		return d, emptyContents(), nil
	} else if err == nil {
		found, err = readFile(d.name(stateName), d.known.Size())
	}
	if err != nil {
		d.unlock()
		return nil, nil, err
	}
	return d, found, nil
}

// mayPass reports whether an error of claim is the disk's condition, and not a wrong path or user.
func (d *directory) mayPass(err error) bool {
	if errors.Is(err, fs.ErrPermission) {
		_, dirErr := os.Stat(d.path)
		_, lockErr := os.Stat(d.name(lockName))
		return dirErr == nil && errors.Is(lockErr, fs.ErrNotExist)
	}
	return errors.Is(err, syscall.EROFS) || errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT)
}

// stat identifies the file at once. On Windows, os.Stat leaves that until the first comparison.
func stat(path string) (fs.FileInfo, error) {
	info, err := os.Stat(path)
	if err == nil {
		os.SameFile(info, info)
	}
	return info, err
}

func (d *directory) name(file string) string { return filepath.Join(d.path, file) }

// claim makes the directory and takes its lock, again if either was removed.
func (d *directory) claim() error {
	if err := os.MkdirAll(d.path, 0o700); err != nil {
		return err
	}
	if d.lock.Locked() {
		held, _ := d.lock.Stat()
		if present, err := os.Stat(d.name(lockName)); err == nil && os.SameFile(held, present) {
			return nil
		}
		d.unlock()
	}
	locked, err := d.lock.TryLock()
	if err == nil && !locked {
		return fmt.Errorf("%s %w", d.path, errInUse)
	}
	return err
}

func (d *directory) unlock() { _ = d.lock.Unlock() } // the lock ends with the process anyway

// inspect returns the state file's size, and an error unless it is the known one.
func (d *directory) inspect() (size int64, err error) {
	info, err := os.Stat(d.name(stateName))
	if err != nil {
		return 0, err
	}
	if d.known == nil || !os.SameFile(info, d.known) {
		return 0, fmt.Errorf("%s was put there while this process ran, and will not be overwritten: restart to use it, or move it away", d.name(stateName))
	}
	return info.Size(), nil
}

func (d *directory) mayReplace() error {
	if _, err := d.inspect(); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// prepareDraft returns a path that a new file can be made at.
func (d *directory) prepareDraft() (string, error) {
	if err := d.claim(); err != nil {
		return "", err
	}
	d.removeDraft()
	return d.name(draftName), d.mayReplace()
}

func (d *directory) removeDraft() { _ = os.Remove(d.name(draftName)) } // creating the next one reports what is wrong

// promote makes a draft the state file, on the disk, and opens it for commits that wait for the disk.
// The state file must be closed, as Windows renames no open file.
func (d *directory) promote(draft *file) error {
	draft.close()
	if err := d.mayReplace(); err != nil {
		return err
	}
	err := os.Rename(d.name(draftName), d.name(stateName))
	if err != nil {
		return err
	}
	if d.known, err = stat(d.name(stateName)); err != nil {
		return err
	}
	if err := syncDirectory(d.path); err != nil {
		return err
	}
	_ = syncDirectory(filepath.Dir(d.path)) // in case the directory is new; its parent need not be readable
	return draft.open(d.name(stateName), bbolt.Options{})
}

func syncDirectory(path string) error {
	if runtime.GOOS == "windows" {
		return nil // it has no such call
	}
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	defer dir.Close()
	return dir.Sync()
}
