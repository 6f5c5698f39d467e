package filestore

import (
	"context"
	"errors"
	"log/slog"
	"strconv"
	"testing"

	"github.com/headgate/headgate/internal/algorithm"
	"github.com/headgate/headgate/internal/memory"
	"github.com/headgate/headgate/internal/store"
)

func TestADraftThatTheDiskHoldsUpGathersBoundedChanges(t *testing.T) {
	k := newKept(&directory{path: t.TempDir()}, emptyContents(), slog.New(slog.DiscardHandler))
	k.counters, k.totals = memory.NewJournaled(1<<20, nil), newTotals(nil, 1<<20)
	defer k.counters.Close()
	s, done := newSaver(k), make(chan error, 1)
	s.maxTailBytes = 4096
	s.draft = &draft{file: new(file), done: done, cancel: func() { done <- context.Canceled }}

	limit := store.NewLimit("a", algorithm.Limit{Kind: algorithm.FixedWindow, Rate: 1, Capacity: 1, Period: 1e12})
	for i := range 1000 {
		item := store.Item{Limit: &limit, Key: strconv.Itoa(i), Op: store.Force, Cost: 1}
		if err := k.Apply(t.Context(), &store.Request{Group: store.Group{Items: []store.Item{item}, Results: make([]store.Result, 1)}}); err != nil {
			t.Fatal(err)
		}
		s.save()
	}
	if err := k.health.stats().Err; s.draft != nil || !errors.Is(err, errBehind) {
		t.Errorf("the draft is kept: %t, and the error is %v", s.draft != nil, err)
	}
}
