package tables

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/headgate/headgate/internal/testenv"
)

func write(t *testing.T, path, text string) {
	t.Helper()
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
}

// planOf is that of the key k1.
func planOf(table *Table) string {
	if rows := table.Status().Rows; rows != nil {
		return rows.Find("k1").Cell(0)
	}
	return "not loaded"
}

type logBook struct {
	sync.Mutex
	bytes.Buffer
}

func (b *logBook) Write(p []byte) (int, error) {
	b.Lock()
	defer b.Unlock()
	return b.Buffer.Write(p)
}

func (b *logBook) count(text string) int {
	b.Lock()
	defer b.Unlock()
	return strings.Count(b.String(), text)
}

func follow(t *testing.T, table *Table) (*Follower, *logBook) {
	f, log := new(Follower), new(logBook)
	f.Set([]*Table{table})
	f.Start(t.Context(), slog.New(slog.NewTextHandler(log, nil)))
	synctest.Wait()
	return f, log
}

func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func TestAFileIsFollowedAndABadOneLeavesTheLastGoodRows(t *testing.T) {
	for name, padding := range map[string]string{"small": "", "large": strings.Repeat("# a comment\n", comparedBytes/10)} {
		t.Run(name, func(t *testing.T) {
			testenv.OnVirtualTime(t, func(t *testing.T) {
				spec := customers
				spec.File = filepath.Join(t.TempDir(), "customers.csv")
				save := func(row string) { write(t, spec.File, "api_key,tenant,plan\n"+padding+row) }
				save("k1,acme,free\n")
				table := New(spec, nil)
				_, log := follow(t, table)
				want := func(plan, problem string) {
					t.Helper()
					pass(2 * time.Second)
					if err := table.Status().Err; planOf(table) != plan || (err == nil) != (problem == "") || !strings.Contains(fmt.Sprint(err), problem) {
						t.Fatalf("the plan is %q and the error %v; want %q and %q", planOf(table), err, plan, problem)
					}
				}
				want("free", "")
				save("k1,acme,pro\n")
				want("pro", "")
				save("k1,ac")
				want("pro", "may be cut short")
				if pass(10 * time.Second); log.count("the last good one stays") != 1 || table.Status().Failures < 2 {
					t.Errorf("%d failures gave the log\n%s", table.Status().Failures, log)
				}
				_ = os.Remove(spec.File)
				want("pro", "customers.csv: ")
				save("k1,acme,enterprise\n")
				want("enterprise", "")
				if pass(time.Minute); table.Status().Successes != 3 {
					t.Errorf("%d loads of three versions", table.Status().Successes)
				}
			})
		})
	}
}

func TestAFileThatIsBeingWrittenIsLeftAlone(t *testing.T) {
	testenv.OnVirtualTime(t, func(t *testing.T) {
		path, text := filepath.Join(t.TempDir(), "deny.txt"), ""
		write(t, path, "")
		table := New(Spec{File: path}, nil)
		f, _ := follow(t, table)
		pass(2 * time.Second)
		for i := range 20 {
			text += fmt.Sprintln("user", i)
			write(t, path, text)
			f.Refresh()
			if pass(330 * time.Millisecond); table.Status().Rows.Len() != 0 {
				t.Fatalf("%d rows are in force", table.Status().Rows.Len())
			}
		}
		for _, step := range []struct {
			text string
			rows int
		}{{text, 20}, {"", 20}, {"# nobody\n", 0}} {
			write(t, path, step.text)
			if pass(2 * time.Second); table.Status().Rows.Len() != step.rows {
				t.Errorf("%q left %d rows", step.text, table.Status().Rows.Len())
			}
		}
	})
}

// A database answers after a while, with the plan that it had when it was asked.
type database struct {
	plan    atomic.Value
	queries atomic.Int64
	takes   time.Duration
}

func (d *database) table(t *testing.T, plan string) *Table {
	d.plan.Store(plan)
	spec := customers
	spec.Query, spec.Refresh, spec.Credentials.File = "SELECT", time.Minute, filepath.Join(t.TempDir(), "url")
	write(t, spec.Credentials.File, "postgres://")
	return New(spec, func(ctx context.Context, _, _ string, each func([]string) error) error {
		d.queries.Add(1)
		plan := d.plan.Load().(string)
		select {
		case <-time.After(d.takes):
		case <-ctx.Done():
			return ctx.Err()
		}
		err := errors.Join(each([]string{"api_key", "tenant", "plan"}), each([]string{"k1", "acme", plan}))
		if plan == "down" {
			return errors.New("the connection was lost")
		}
		return err
	})
}

func TestCallsForARefreshAreMergedAndNoneIsLost(t *testing.T) {
	testenv.OnVirtualTime(t, func(t *testing.T) {
		db := &database{takes: 300 * time.Millisecond}
		table := db.table(t, "free")
		f, _ := follow(t, table)
		pass(10 * time.Second)
		for i := range 300 {
			db.plan.Store(fmt.Sprint("plan ", i))
			f.Refresh()
			pass(10 * time.Millisecond)
		}
		if pass(2 * time.Second); planOf(table) != "plan 299" || db.queries.Load() > 5 {
			t.Errorf("%s after %d queries", planOf(table), db.queries.Load())
		}
		db.plan.Store("later")
		if pass(50 * time.Second); planOf(table) == "later" {
			t.Error("it asked before refresh had passed")
		}
		if pass(11 * time.Second); planOf(table) != "later" {
			t.Error("it did not ask after refresh had passed")
		}
		f.Set(nil)
		before := db.queries.Load()
		if pass(5 * time.Minute); db.queries.Load() != before {
			t.Error("a table that was removed is still read")
		}
	})
}

func TestASourceThatFailsIsTriedAgain(t *testing.T) {
	testenv.OnVirtualTime(t, func(t *testing.T) {
		db := &database{}
		table := db.table(t, "down")
		f, log := follow(t, table)
		if pass(time.Minute); planOf(table) != "not loaded" || log.count("get 503") != 1 {
			t.Fatalf("the plan is %s, and the log\n%s", planOf(table), log)
		}
		db.plan.Store("free")
		pass(5 * time.Second)
		db.plan.Store("down")
		f.Refresh()
		before := db.queries.Load()
		if pass(10 * time.Minute); planOf(table) != "free" || db.queries.Load()-before > 30 {
			t.Fatalf("the plan is %s after %d queries", planOf(table), db.queries.Load()-before)
		}
		db.plan.Store("pro")
		if pass(31 * time.Second); planOf(table) != "pro" {
			t.Errorf("the plan is %s", planOf(table))
		}
		if err := (&database{takes: time.Hour}).table(t, "free").Load(t.Context()); fmt.Sprint(err) != "the query: took more than 1m0s" {
			t.Errorf("a stalled source gave %v", err)
		}
	})
}

func TestAURL(t *testing.T) {
	var answer atomic.Pointer[http.HandlerFunc]
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { (*answer.Load())(w, r) }))
	defer server.Close()
	spec := customers
	spec.URL, spec.Credentials.File = server.URL+"/customers?signature=SECRET", filepath.Join(t.TempDir(), "token")
	table := New(spec, nil)
	const head = "api_key,tenant,plan\n"
	for _, step := range []struct {
		token, wantAuthorization, wantETag string
		status                             int
		etag, body                         string
		missing                            int
		plan, problem                      string
	}{
		{token: "", plan: "not loaded", problem: "token is empty"},
		{"\ufefft1\r\n", "Bearer t1", "", 304, "", "", 0, "not loaded", "answered 304"},
		{"t1", "Bearer t1", "", 200, `"1"`, head + "k1,acme,free\n", 0, "free", ""},
		{"Basic dTpw", "Basic dTpw", `"1"`, 304, "", "", 0, "free", ""},
		{"t2", "Bearer t2", `"1"`, 500, "", "SECRET", 0, "free", "answered 500"},
		{"t2", "Bearer t2", `"1"`, 200, `"2"`, head + "k1,acme,pro\n", 20, "free", "cut short"},
		{"t2", "Bearer t2", `"1"`, 200, `"2"`, head + strings.Repeat("k1,acme,pro\n", 1000), 20, "free", "cut short"},
		{"t2", "Bearer t2", `"1"`, 200, `"2"`, head + "k1,acme,pro\nk1,acme,team\n", 0, "free", "line 3"},
		{"t2", "Bearer t2", `"1"`, 200, `"3"`, "<html>Sign in", 0, "free", "web page"},
		{"t2", "Bearer t2", `"1"`, 200, `"4"`, head + "k1,acme,pro\n", 0, "pro", ""},
	} {
		write(t, spec.Credentials.File, step.token)
		answer.Store(new(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Header.Get("Authorization") != step.wantAuthorization || r.Header.Get("If-None-Match") != step.wantETag {
				t.Errorf("%+v: headers %v", step, r.Header)
			}
			w.Header().Set("ETag", step.etag)
			w.Header().Set("Content-Length", fmt.Sprint(len(step.body)+step.missing))
			w.WriteHeader(step.status)
			fmt.Fprint(w, step.body)
		})))
		err := table.Load(t.Context())
		if text := fmt.Sprint(err); planOf(table) != step.plan || (err == nil) != (step.problem == "") || !strings.Contains(text, step.problem) || strings.Contains(text, "SECRET") {
			t.Errorf("%.200v: the plan is %s, and the error %v", fmt.Sprint(step), planOf(table), err)
		}
	}
	server.Close()
	if err := table.Load(t.Context()); err == nil || strings.Contains(err.Error(), "SECRET") || planOf(table) != "pro" {
		t.Errorf("with the server down: %v", err)
	}
}

func TestLookupsDuringLoadsSeeWholeTables(t *testing.T) {
	path := filepath.Join(t.TempDir(), "customers.csv")
	spec := customers
	spec.File = path
	table := New(spec, nil)
	var done atomic.Bool
	var reading sync.WaitGroup
	reading.Go(func() {
		for !done.Load() {
			if rows := table.Status().Rows; rows != nil && rows.Find("k1").Cell(0) != rows.Find("k2").Cell(0) {
				t.Error("two versions are mixed")
			}
		}
	})
	for i := range 50 {
		write(t, path, fmt.Sprintf("api_key,tenant,plan\nk1,a,%d\nk2,b,%[1]d\n", i))
		if err := table.Load(t.Context()); err != nil {
			t.Error(err)
		}
	}
	done.Store(true)
	reading.Wait()
}
