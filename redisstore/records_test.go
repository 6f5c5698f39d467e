package redisstore_test

import (
	"errors"
	"log/slog"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/headgate/headgate/internal/redistest"
	"github.com/headgate/headgate/internal/store"
	"github.com/headgate/headgate/internal/storetest"
	"github.com/headgate/headgate/internal/testenv"
	"github.com/headgate/headgate/redisstore"
)

func TestRecords(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(testing.TB) string{
		"server":   func(t testing.TB) string { return redistest.Start(t).URL() },
		"sentinel": func(t testing.TB) string { return redistest.StartSentinel(t).URL() },
		"cluster":  func(t testing.TB) string { return redistest.StartCluster(t).URL() },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			storetest.RunRecords(t, open(t, start(t), redisstore.Options{}))
		})
	}
}

func TestRecordsGiveUpOnAClientWithoutDeadlines(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	client := redis.NewClient(&redis.Options{Addr: server.Addr, ReadTimeout: -1, WriteTimeout: -1})
	defer client.Close()
	s := redisstore.New(client, redisstore.Options{Logger: slog.New(slog.DiscardHandler)})
	defer s.Close()
	records, list := s.Shared(store.Seal{}).Records(), store.List{Name: "changes", Most: 1}
	isEmpty := func() bool {
		page, err := records.Read(t.Context(), list, "")
		return err == nil && len(page.Records) == 0
	}
	testenv.Await(t, "a read", isEmpty)
	server.Pause()
	if _, err := records.Read(t.Context(), list, ""); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("reading from a paused server: %v", err)
	}
	server.Resume()
	testenv.Await(t, "a read", isEmpty)
}

func TestRecordsSayOnceThatACommandIsForbidden(t *testing.T) {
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

func TestAFullServerTakesOperatorsChanges(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, "maxmemory 1")
	records, list := open(t, server.URL(), redisstore.Options{}).Shared(store.Seal{}).Records(), store.List{Name: "changes", Most: 10}
	block := store.Record{Name: "block", Value: "a flood", Written: 1, Expires: time.Now().Add(time.Hour).UnixMilli()}
	testenv.Await(t, "the post", func() bool { return records.Post(t.Context(), list, block) == nil })
	testenv.Await(t, "the record", func() bool {
		page, err := records.Read(t.Context(), list, "")
		return err == nil && slices.Equal(page.Records, []store.Record{block})
	})
}
