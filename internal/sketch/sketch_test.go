package sketch

import (
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"
	"time"
)

var start = time.Unix(1_800_000_000, 0).Truncate(time.Minute)

func TestMinutesAgeOut(t *testing.T) {
	var s Sketch[string]
	key := Key{"api", "k"}
	s.Add(start, key, "first")
	s.Add(start.Add(3*time.Minute), key, "second")
	s.Add(start.Add(time.Minute), key, "after the clock stepped back")

	items := s.Items(start.Add(15*time.Minute + 59*time.Second))
	want := Item[string]{key, 3, [16]int64{12: 2, 15: 1}, "after the clock stepped back"}
	if len(items) != 1 || items[0] != want {
		t.Errorf("got %v, want %v", items, want)
	}
	if items = s.Items(start.Add(16 * time.Minute)); items[0].Total != 2 {
		t.Errorf("after 16 minutes: %v", items)
	}
	if s.Expire(start.Add(19 * time.Minute)) {
		t.Error("something is left after 19 minutes")
	}
}

func TestCountsAreWithinTheStatedError(t *testing.T) {
	const events = 300_000
	var s Sketch[struct{}]
	draw, truth := rand.NewZipf(rand.New(rand.NewPCG(1, 2)), 1.01, 1, 1e7), map[string]int64{}
	for range events {
		name := strconv.FormatUint(draw.Uint64(), 10)
		truth[name]++
		s.Add(start, Key{Name: name}, struct{}{})
	}
	counted := map[string]int64{}
	for _, item := range s.Items(start) {
		counted[item.Name] = item.Total
	}
	if len(counted) > openKeys || len(truth) < 10*openKeys {
		t.Fatalf("holds %d of %d keys", len(counted), len(truth))
	}
	for name, want := range truth {
		if got := counted[name]; got > want || want-got > events/2048 {
			t.Errorf("key %s: counted %d of %d", name, got, want)
		}
	}
}

func TestLongKeysStayWithinTheBytes(t *testing.T) {
	var s Sketch[struct{}]
	for i := range 4000 {
		s.Add(start.Add(time.Duration(i)*time.Second/4), Key{Name: strconv.Itoa(i) + strings.Repeat("x", 10_000+2*i)}, struct{}{})
	}
	var held int
	for _, item := range s.Items(start.Add(13 * time.Minute)) {
		held += len(item.Name)
	}
	if held == 0 || held > openBytes+Minutes*closedBytes {
		t.Errorf("holds %d bytes of keys", held)
	}
}
