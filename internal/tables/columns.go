package tables

import (
	"fmt"
	"slices"

	"github.com/headgate/headgate/internal/spelling"
)

// A layout says where a source has the columns that the policy reads.
type layout struct {
	key     int
	columns []int
	cells   []string // reused for each row
}

// findColumns reads the names of a source's columns.
func (s *Spec) findColumns(names []string) (*layout, error) {
	folded := foldColumns(names)
	var places []int
	for _, wanted := range append([]string{s.KeyColumn}, s.Columns...) {
		i := slices.Index(folded, FoldColumn(wanted))
		switch {
		case i < 0:
			return nil, fmt.Errorf("has no column %q%s", wanted, nearColumn(wanted, names))
		case slices.Contains(folded[i+1:], folded[i]):
			return nil, fmt.Errorf("has two columns named %q", wanted)
		}
		places = append(places, i)
	}
	return &layout{key: places[0], columns: places[1:], cells: make([]string, len(s.Columns))}, nil
}

func foldColumns(names []string) []string {
	folded := make([]string, len(names))
	for i, name := range names {
		folded[i] = FoldColumn(name)
	}
	return folded
}

// nearColumn suggests only a near spelling, and never lists the names: a file that
// lacks its header has cells in their place.
func nearColumn(wanted string, names []string) string {
	if near := spelling.Slip(wanted, names); near != "" {
		return fmt.Sprintf("; did you mean %q?", near)
	}
	return ""
}

func (b *builder) addRecord(number int, l *layout, record []string) error {
	for i, place := range l.columns {
		l.cells[i] = record[place]
	}
	return b.add(number, record[l.key], l.cells)
}
