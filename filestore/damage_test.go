package filestore_test

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/filestore"
	"github.com/headgate/headgate/internal/store"
	"github.com/headgate/headgate/internal/storetest"
	"github.com/headgate/headgate/internal/testenv"
)

// savedFile has counters over several pages, and a record.
func savedFile(t *testing.T) []byte {
	n, _ := onClock(t)
	for round := range 6 {
		for i := range 60 {
			n.use(quota, fmt.Sprint(round, "/", i), 1)
		}
		record := store.Record{Name: "a", Written: int64(round), Expires: time.Now().Add(time.Hour).UnixMilli()}
		must(t, n.records().Post(store.List{Name: "changes", Most: 1}, record))
	}
	n.stop()
	return read(t, n.file())
}

// refusedOrWhole opens a changed copy of a file. That must fail and leave the copy as it
// is, or give all that the file held.
func refusedOrWhole(t *testing.T, dir, what string, whole string, changed []byte) (refused bool) {
	t.Helper()
	path := filepath.Join(dir, "state.db")
	must(t, os.WriteFile(path, changed, 0o600))
	s, err := filestore.Open(dir, quiet)
	if err != nil {
		failsWith(t, err, path, "is damaged", "left as it is")
		equal(t, what+": the file is as it was", bytes.Equal(read(t, path), changed), true)
		return true
	}
	defer s.Close()
	equal(t, what+": everything was read", filestore.Found(s) == whole, true)
	return false
}

func foundIn(t *testing.T, file []byte) string {
	s, err := filestore.Open(dirWith(t, file), quiet)
	must(t, err)
	defer s.Close()
	return filestore.Found(s)
}

func TestADamagedFileIsRefusedAndKept(t *testing.T) {
	t.Parallel()
	file, dir, page := savedFile(t), t.TempDir(), os.Getpagesize()
	whole := foundIn(t, file)
	for what, changed := range map[string][]byte{
		"empty": {}, "text": []byte("rules: []\n"), "zeros": make([]byte, len(file)),
		"cut in a header": file[:100], "cut after the headers": file[:2*page], "cut in the data": file[:5*page+1],
		"without its headers": slices.Concat(make([]byte, 2*page), file[2*page:]),
		"only its headers":    slices.Concat(file[:2*page], bytes.Repeat([]byte{0xff}, len(file)-2*page)),
	} {
		equal(t, what+" is refused", refusedOrWhole(t, dir, what, whole, changed), true)
	}

	refused, random := 0, rand.New(rand.NewPCG(1, 1))
	try := func(what string, at int, change func(rest []byte)) {
		changed := bytes.Clone(file)
		if change(changed[at:]); !bytes.Equal(changed, file) && refusedOrWhole(t, dir, fmt.Sprint(what, " at ", at), whole, changed) {
			refused++
		}
	}
	for start := 0; start < len(file) && file[start+8] != 0; start += page {
		// A page starts with its links and lengths.
		for at := start; at < start+160; at++ {
			try("a flipped bit", at, func(rest []byte) { rest[0] ^= 1 << random.IntN(8) })
		}
		try("a link to its own page", start+24, func(rest []byte) { binary.NativeEndian.PutUint64(rest, uint64(start/page)) })
	}
	for at := 0; at < len(file); at += 512 {
		try("a zeroed sector", at, func(rest []byte) { clear(rest[:512]) })
	}
	if refused < 100 {
		t.Errorf("only %d damaged files were refused", refused)
	}
}

func TestAFileThatGoesWrongUnderARunningNodeIsWrittenAgain(t *testing.T) {
	t.Parallel()
	for name, harm := range map[string]func(n *node) error{
		"removed":           func(n *node) error { return os.Remove(n.file()) },
		"directory removed": func(n *node) error { return os.RemoveAll(n.dir) },
		"cut short":         func(n *node) error { return os.Truncate(n.file(), 0) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n, _ := onClock(t)
			n.use(quota, "before", 1)
			n.awaitSaved()
			n.awaitSaved()
			must(t, harm(n))
			n.use(quota, "after", 2)
			n.awaitLog("cannot save the state")
			n.awaitLog("being saved again")
			_, err := filestore.Open(n.dir, quiet)
			failsWith(t, err, "in use by another process")
			n.restart()
			equal(t, "remaining", n.remaining(quota, "before")+n.remaining(quota, "after"), 197)
		})
	}
}

func TestAFileThatWasPutThereMeanwhileIsNotOverwritten(t *testing.T) {
	t.Parallel()
	n := start(t, t.TempDir(), headgate.Config{Clock: new(storetest.Clock).Now})
	backup := savedFile(t)
	must(t, os.Rename(filepath.Join(dirWith(t, backup), "state.db"), n.file()))
	testenv.Await(t, "a failure", func() bool { return n.store.Stats().Err != nil })
	n.use(quota, "k", 1)
	failsWith(t, n.store.Close(), "not saved", "will not be overwritten")
	equal(t, "the file is as it was", bytes.Equal(read(t, n.file()), backup), true)
}
