package meter

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/headgate/headgate/internal/algorithm"
	"github.com/headgate/headgate/internal/store"
)

// This file is the stored format, which docs/redis-format.md describes.

// KeptWindows is for how many windows after its own a total is kept.
const KeptWindows = 13

const day = 24 * 3600 * 1_000_000

// units gives each unit's name, and the microseconds that a list covers.
var units = [...]struct {
	name string
	span int64
}{algorithm.Day: {"day", day}, algorithm.Week: {"week", 7 * day}, algorithm.Month: {"month", 31 * day}}

// A list holds the totals of a series whose windows end within one span of time. So an
// export of one window reads a few lists, and a list expires whole.
type list struct {
	series Series
	number int64
}

func (s Series) listOf(windowEnd int64) list { return list{s, windowEnd / units[s.Unit].span} }

func (l list) name() string {
	return fmt.Sprintf("%s:%s:%d", l.series.Name, units[l.series.Unit].name, l.number)
}

// keepFrom adds a day, since the windows of a zone can be longer than their span.
func (l list) keepFrom(now int64) time.Duration {
	return time.Duration(max((l.number+1+KeptWindows)*units[l.series.Unit].span-now, 0)+day) * time.Microsecond
}

const idBytes = sha256.Size + 16

func encode(id sumID, s *sum) store.Total {
	row := append(make([]byte, 0, idBytes), id.key[:]...)
	row = binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(row, uint64(id.window.Start)), uint64(id.window.End))
	return store.Total{ID: string(row), Units: s.units, Written: s.at, Note: strconv.FormatInt(s.limit, 10) + "\n" + s.digest + "\n" + s.name}
}

func decode(row store.Total) (t Total, ok bool) {
	note := strings.SplitN(row.Note, "\n", 4) // a later release may add lines
	if len(row.ID) != idBytes || len(note) < 3 {
		return t, false
	}
	window := []byte(row.ID[sha256.Size:])
	limit, err := strconv.ParseInt(note[0], 10, 64)
	return Total{
		Name: note[2], Digest: note[1], Limit: limit,
		Window: store.Window{Start: int64(binary.BigEndian.Uint64(window)), End: int64(binary.BigEndian.Uint64(window[8:]))},
		Used:   max(row.Units, 0), // a refund can arrive without its charge, if that node was killed
	}, err == nil
}
