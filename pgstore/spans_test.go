package pgstore

import (
	"encoding/binary"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
)

// storedList is a pagedList whose pages are in a map, with each save made through their encoding.
type storedList struct {
	pagedList
	t      *testing.T
	pages  map[pageID][]byte
	made   uint64
	reads  int
	widest int // the row, in bytes
}

func newStoredList(t *testing.T) *storedList {
	s := &storedList{t: t, pages: map[pageID][]byte{}}
	s.read = func(id pageID) []span {
		s.reads++
		spans, err := parseSpans(s.pages[id])
		must(t, err)
		return spans
	}
	return s
}

func (s *storedList) save(now int64) {
	s.pack(now, func(spans []span) (id pageID) {
		s.made++
		binary.BigEndian.PutUint64(id[:], s.made)
		s.pages[id] = appendSpans(nil, spans)
		return id
	})
	for _, id := range s.opened {
		delete(s.pages, id)
	}
	row := appendSpans(nil, s.spans)
	spans, err := parseSpans(row)
	must(s.t, err)
	s.spans, s.opened, s.widest = spans, nil, max(s.widest, len(row))
}

func TestAPagedListAgreesWithAPlainOne(t *testing.T) {
	t.Parallel()
	for seed := range uint64(3) {
		random, list, plain := rand.New(rand.NewPCG(seed, 0)), newStoredList(t), map[int64]int64{}
		now, period := int64(0), int64(1000<<(3*seed))
		for step := range 30_000 {
			now += random.Int64N(4)
			at, units := now+1+random.Int64N(period), 1+random.Int64N(5)
			switch random.IntN(8) {
			case 0, 1:
				expect(t, "removed", list.remove(at, units), plain[at] > 0)
				if plain[at] -= units; plain[at] <= 0 {
					delete(plain, at)
				}
			case 3, 4, 5, 6, 7:
				at = now + period
				fallthrough
			default:
				list.add(at, units)
				plain[at] += units
			}
			if step%5 == 0 {
				list.save(now)
			}
			if step%500 == 499 {
				maps.DeleteFunc(plain, func(at, _ int64) bool { return at <= now })
				instants, left := slices.Sorted(maps.Keys(plain)), int64(0)
				middle := random.IntN(len(instants))
				for _, at := range instants[middle+1:] {
					left += plain[at]
				}
				expect(t, "room", list.roomAt(now, left), instants[middle])
				for _, at := range instants[:middle+1] {
					left += plain[at]
				}
				units, expires := list.live(now)
				expect(t, "units and expiry", [2]int64{units, expires}, [2]int64{left, instants[len(instants)-1]})
			}
		}
		if list.reads == 0 {
			t.Errorf("seed %d read no page", seed)
		}
	}
}

func TestTheLongestLogIsAFewPagesDeep(t *testing.T) {
	t.Parallel()
	const entries, gap = 10_000_000, 3_000_000
	list, random := newStoredList(t), rand.New(rand.NewPCG(1, 0))
	for i := range int64(entries) {
		if list.spans = append(list.spans, span{expires: (i + 1) * gap, units: 1}); i%255 == 0 {
			list.save(0)
		}
	}
	list.save(0)
	expect(t, "pages read while it grew", list.reads, 0)
	for now := int64(0); now < entries*gap/2; now += random.Int64N(entries * gap / 500) {
		for what, use := range []func(){
			func() { list.live(now) },
			func() { list.remove((entries/2+random.Int64N(entries/2))*gap, 1) },
			func() { list.roomAt(now, random.Int64N(entries/4)) },
		} {
			list.reads = 0
			use()
			made := list.made
			if list.save(now); list.reads > 4 || list.made-made > 12 {
				t.Fatalf("use %d read %d pages and wrote %d", what, list.reads, list.made-made)
			}
		}
	}
	if list.widest > 6000 {
		t.Errorf("the row grew to %d bytes", list.widest)
	}
}

func FuzzParseSpans(f *testing.F) {
	f.Add(appendSpans(nil, []span{{expires: 5, units: 300}, {expires: 1 << 50, units: 1, level: 2, page: pageID{1}}}))
	f.Fuzz(func(t *testing.T, data []byte) {
		if spans, err := parseSpans(data); err == nil {
			if again, err := parseSpans(appendSpans(nil, spans)); err != nil || !slices.Equal(again, spans) {
				t.Errorf("%v became %v, %v", spans, again, err)
			}
		}
	})
}
