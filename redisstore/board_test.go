package redisstore_test

import (
	"cmp"
	"errors"
	"log/slog"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/headgate/headgate/internal/redistest"
	"github.com/headgate/headgate/internal/store"
	"github.com/headgate/headgate/internal/testenv"
	"github.com/headgate/headgate/redisstore"
)

// boardUser retries what a loaded machine made late, which posting allows.
type boardUser struct {
	*testing.T
	board store.Records
}

func (u boardUser) post(list store.List, records ...store.Record) (err error) {
	testenv.Await(u, "a post", func() bool {
		err = u.board.Post(u.Context(), list, records...)
		return err == nil || errors.Is(err, store.ErrListFull)
	})
	return err
}

func (u boardUser) read(list store.List, revision string) (page store.Page) {
	testenv.Await(u, "a read", func() bool {
		var err error
		page, err = u.board.Read(u.Context(), list, revision)
		return err == nil
	})
	slices.SortFunc(page.Records, func(a, b store.Record) int { return cmp.Compare(a.Name, b.Name) })
	return page
}

func (u boardUser) want(list store.List, records ...store.Record) {
	u.Helper()
	if got := u.read(list, "").Records; !slices.Equal(got, records) {
		u.Fatalf("the list holds %v, want %v", got, records)
	}
}

func TestBoard(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(testing.TB) string{
		"server":   func(t testing.TB) string { return redistest.Start(t).URL() },
		"sentinel": func(t testing.TB) string { return redistest.StartSentinel(t).URL() },
		"cluster":  func(t testing.TB) string { return redistest.StartCluster(t).URL() },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			testBoard(boardUser{t, open(t, start(t), redisstore.Options{}).Shared(store.Seal{}).Records()})
		})
	}
}

func testBoard(u boardUser) {
	list := store.List{Name: "changes", Most: 2}
	empty := u.read(list, "")
	record := func(name, value string, written, hours int64) store.Record {
		return store.Record{Name: name, Value: value, Written: written, Expires: empty.Now + hours*3_600_000}
	}
	a, b := record("a", "two words \x00\xff", 5, 2), record("b", "", 5, 1)
	_ = u.post(list, a, b, record("expired", "", 5, 0))
	u.want(list, a, b)

	page := u.read(list, empty.Revision)
	_ = u.post(list, a, record("b", "older", 4, 9))
	if same := u.read(list, page.Revision); len(page.Records) != 2 || same.Revision != page.Revision || same.Records != nil {
		u.Fatalf("a repeat and an older copy took the list from %v to %v", page, same)
	}

	if err := u.post(list, record("a", "newer", 6, 1), record("c", "", 5, 3)); !errors.Is(err, store.ErrListFull) {
		u.Fatalf("a third name: %v", err)
	}
	u.want(list, a, b)
	_ = u.post(list, record("a", "newer", 6, 1))
	u.want(list, record("a", "newer", 6, 2), b)

	list.Evict = true
	_ = u.post(list, record("c", "", 5, 3))
	u.want(list, record("a", "newer", 6, 2), record("c", "", 5, 3))

	list = store.List{Name: "brief", Most: 2}
	_ = u.post(list, a, store.Record{Name: "soon", Expires: u.read(list, "").Now + 50})
	testenv.Await(u, "the record to expire", func() bool { return len(u.read(list, "").Records) == 1 })
	_ = u.post(list, b)
	u.want(list, a, b)

	if u.board.Post(u.Context(), list, record("a", strings.Repeat("x", store.MaxRecordBytes+1), 9, 1)) == nil {
		u.Error("an oversized record was taken")
	}
}

func TestBoardGivesUpOnAClientWithoutDeadlines(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	client := redis.NewClient(&redis.Options{Addr: server.Addr, ReadTimeout: -1, WriteTimeout: -1})
	defer client.Close()
	s := redisstore.New(client, redisstore.Options{Logger: slog.New(slog.DiscardHandler)})
	defer s.Close()
	u, list := boardUser{t, s.Shared(store.Seal{}).Records()}, store.List{Name: "changes", Most: 1}
	u.want(list)
	server.Pause()
	if _, err := u.board.Read(t.Context(), list, ""); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("reading from a paused server: %v", err)
	}
	server.Resume()
	u.want(list)
}

func TestBoardSaysOnceThatACommandIsForbidden(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, "user narrow on >secret ~* +@all -hgetall")
	var log strings.Builder
	s := open(t, "redis://narrow:secret@"+server.Addr, redisstore.Options{Logger: slog.New(slog.NewTextHandler(&log, nil))})
	for range 2 {
		testenv.Await(t, "a refusal", func() bool {
			_, err := s.Shared(store.Seal{}).Records().Read(t.Context(), store.List{Name: "changes"}, "")
			_, refused := errors.AsType[redis.Error](err)
			return refused
		})
	}
	if s.Close(); strings.Count(log.String(), "lacks a command") != 1 {
		t.Errorf("logged %q", &log)
	}
}
