package filestore_test

import (
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/filestore"
	"github.com/headgate/headgate/internal/store"
	"github.com/headgate/headgate/internal/storetest"
	"github.com/headgate/headgate/internal/testenv"
)

// quota never runs out or resets while a test runs on the real clock.
var quota = headgate.TokenBucket("quota", headgate.Per(1, 365*24*time.Hour), 100)

// A node is a limiter on a directory.
type node struct {
	testing.TB
	*headgate.Limiter
	store  *filestore.Store
	dir    string
	config headgate.Config
	log    *logBuffer
}

func start(t testing.TB, dir string, config headgate.Config) *node {
	t.Helper()
	n := &node{TB: t, dir: dir, config: config, log: new(logBuffer)}
	n.open()
	t.Cleanup(func() {
		n.Close()
		n.store.Close()
	})
	return n
}

func (n *node) open() {
	n.Helper()
	var err error
	n.store, err = filestore.Open(n.dir, filestore.Options{Logger: slog.New(slog.NewTextHandler(n.log, nil))})
	must(n, err)
	n.config.Store = n.store
	n.Limiter = headgate.New(n.config)
}

func (n *node) stop() {
	n.Helper()
	n.Close()
	must(n, n.store.Close())
}

func (n *node) restart() {
	n.Helper()
	n.stop()
	n.open()
}

func (n *node) records() storetest.RecordsClient {
	return storetest.RecordsClient{T: n.TB.(*testing.T), Records: store.KeptOf(n.Limiter).Records()}
}

func (n *node) file() string { return filepath.Join(n.dir, "state.db") }

func (n *node) use(limit headgate.Limit, key string, units int64) {
	if d := n.AllowN(n.Context(), limit, key, units); !d.Allowed || d.Err != nil {
		n.Helper()
		n.Fatalf("%d units of %v for %q: %+v", units, limit, key, d)
	}
}

func (n *node) remaining(limit headgate.Limit, key string) int64 {
	return n.Peek(n.Context(), limit, key, 0).Remaining
}

// awaitSaved returns once all that has happened is on the disk.
func (n *node) awaitSaved() {
	n.Helper()
	asked := time.Now()
	testenv.Await(n, "a save", func() bool {
		since := time.Since(asked)
		stats := n.store.Stats()
		return stats.Err == nil && stats.Unsaved < since
	})
}

// crashCopy is a directory as a crash at this moment would leave it, if no save is under way.
func (n *node) crashCopy() string {
	return dirWith(n, read(n, n.file()))
}

func dirWith(t testing.TB, file []byte) string {
	dir := t.TempDir()
	must(t, os.WriteFile(filepath.Join(dir, "state.db"), file, 0o600))
	return dir
}

func read(t testing.TB, path string) []byte {
	t.Helper()
	content, err := os.ReadFile(path)
	must(t, err)
	return content
}

type logBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (b *logBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *logBuffer) count(text string) int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return strings.Count(b.text.String(), text)
}

func (n *node) awaitLog(text string) {
	n.Helper()
	testenv.Await(n, "the log to say "+text, func() bool { return n.log.count(text) > 0 })
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func failsWith(t testing.TB, err error, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if err == nil || !strings.Contains(err.Error(), text) {
			t.Fatalf("got error %v, want one that says %q", err, text)
		}
	}
}
