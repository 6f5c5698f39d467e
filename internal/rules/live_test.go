package rules

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/headgate/headgate/internal/testenv"
	"github.com/headgate/headgate/internal/watch"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func writePolicy(t *testing.T, path, ruleName string) {
	t.Helper()
	must(t, os.WriteFile(path, []byte("rules: [{rate: 1/s, name: "+ruleName+"}]"), 0o600))
}

// watched is a policy under Watch, in a synctest bubble.
type watched struct {
	*Live
	t       *testing.T
	signals chan os.Signal
	reports chan error
}

func startWatch(t *testing.T, path string) watched {
	live, err := Open(path)
	must(t, err)
	w := watched{live, t, make(chan os.Signal), make(chan error, 2000)}
	go live.Watch(t.Context(), w.signals, func(_ *Set, err error) { w.reports <- err })
	return w
}

// expect lets two seconds pass, and checks what was reported in them.
func (w watched) expect(step, ruleInForce string, reloads, failures int) {
	w.t.Helper()
	time.Sleep(2 * time.Second)
	synctest.Wait()
	for len(w.reports) > 0 {
		if <-w.reports == nil {
			reloads--
		} else {
			failures--
		}
	}
	if got := w.Current().Rules[0].Name; got != ruleInForce || reloads != 0 || failures != 0 {
		w.t.Errorf("%s: rule %s in force, want %s; %d reloads and %d failures missing", step, got, ruleInForce, reloads, failures)
	}
}

func TestWatch(t *testing.T) {
	testenv.OnVirtualTime(t, func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "policy.yaml")
		writePolicy(t, path, "a")
		w := startWatch(t, path)
		first := w.Current().Version
		w.expect("no change", "a", 0, 0)

		info, err := os.Stat(path)
		must(t, err)
		writePolicy(t, path, "b")
		must(t, os.Chtimes(path, info.ModTime(), info.ModTime()))
		w.expect("same size and time", "b", 1, 0)
		if w.Current().Version == first {
			t.Error("the version did not change")
		}

		writePolicy(t, path, "not a name")
		w.expect("bad file", "b", 0, 1)
		w.expect("still bad", "b", 0, 0)
		must(t, os.Truncate(path, 0))
		w.expect("empty file", "b", 0, 1)
		must(t, os.Remove(path))
		w.expect("no file", "b", 0, 1)

		writePolicy(t, path, "half")
		time.Sleep(watch.Interval)
		synctest.Wait()
		writePolicy(t, path, "a")
		w.expect("caught while being written", "a", 1, 0)
		if w.Current().Version != first {
			t.Error("the same bytes have another version")
		}

		for range 1000 {
			w.signals <- syscall.SIGHUP
		}
		w.expect("signals", "a", 1000, 0) // and the bubble fails if a goroutine is left
	})
}

// Kubernetes mounts a ConfigMap behind two symlinks, and replaces the inner one.
func TestWatchFollowsASymlinkSwap(t *testing.T) {
	testenv.OnVirtualTime(t, func(t *testing.T) {
		dir := t.TempDir()
		publish := func(name string) {
			must(t, os.Mkdir(filepath.Join(dir, name), 0o700))
			writePolicy(t, filepath.Join(dir, name, "policy.yaml"), name)
			must(t, os.Symlink(name, filepath.Join(dir, "..tmp")))
			must(t, os.Rename(filepath.Join(dir, "..tmp"), filepath.Join(dir, "..data")))
		}
		publish("old")
		must(t, os.Symlink("..data/policy.yaml", filepath.Join(dir, "policy.yaml")))
		w := startWatch(t, filepath.Join(dir, "policy.yaml"))
		publish("new")
		w.expect("swap", "new", 1, 0)
	})
}
