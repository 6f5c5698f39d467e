package policy_test

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/headgate/headgate/internal/testenv"
	"github.com/headgate/headgate/policy"
)

func ExampleParse() {
	_, err := policy.Parse("policy.yaml", []byte(`rules:
  - name: api
    algorithm: token_buckt
    rate: 10/s
    key: heder.x-api-key
`))
	if invalid, ok := errors.AsType[*policy.Error](err); ok {
		for _, problem := range invalid.Problems {
			fmt.Println(problem)
		}
	}
	// Output:
	// policy.yaml:3: rules[0].algorithm: unknown value "token_buckt"; did you mean "token_bucket"?
	// policy.yaml:5: rules[0].key: unknown attribute "heder.x-api-key"; did you mean "header.x-api-key"?
}

func TestLoadReportsAMissingFile(t *testing.T) {
	if p, err := policy.Load(filepath.Join(t.TempDir(), "none.yaml")); p != nil || !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("got %v, %v", p, err)
	}
}

func TestWatchKeepsTheLastGoodVersion(t *testing.T) {
	testenv.OnVirtualTime(t, func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "policy.yaml")
		write := func(text string) {
			if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
				t.Fatal(err)
			}
		}
		write("rules: []")
		p, err := policy.Load(path)
		if err != nil {
			t.Fatal(err)
		}
		first, reports := p.Version(), make(chan error)
		go p.Watch(t.Context(), func(err error) { reports <- err })

		write("rules: [")
		if err := <-reports; err == nil || p.Version() != first {
			t.Errorf("a bad file gave %v and version %s", err, p.Version())
		}
		write("rules: [{name: a, rate: 1/s}]")
		if err := <-reports; err != nil || p.Version() == first {
			t.Errorf("a good file gave %v and version %s", err, p.Version())
		}
	})
}

func TestReloadLeavesAPolicyWithNoFileAlone(t *testing.T) {
	p := policy.Default()
	if version, err := p.Version(), p.Reload(); err != nil || version == "" || p.Version() != version {
		t.Errorf("version %q became %q: %v", version, p.Version(), err)
	}
}

func TestWarningsAreLoggedAtLoadAndAtEachReload(t *testing.T) {
	var log bytes.Buffer
	defer slog.SetDefault(slog.Default())
	slog.SetDefault(slog.New(slog.NewTextHandler(&log, nil)))
	testenv.OnVirtualTime(t, func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "policy.yaml")
		write := func(method string) error {
			return os.WriteFile(path, []byte("rules: [{name: a, rate: 1/s, match: {method: "+method+"}}]"), 0o600)
		}
		expect := func(err error, warnings int) {
			t.Helper()
			synctest.Wait()
			if got := strings.Count(log.String(), "leave method out"); err != nil || got != warnings {
				t.Fatalf("%d warnings (%v), want %d:\n%s", got, err, warnings, &log)
			}
		}
		expect(write("ALL"), 0)
		p, err := policy.Load(path)
		expect(err, 1)
		expect(p.Reload(), 2)
		reports := make(chan error)
		go p.Watch(t.Context(), func(err error) { reports <- err })
		expect(errors.Join(write("ANY"), <-reports), 3)
		expect(errors.Join(write("GET"), <-reports), 3)
	})
}
