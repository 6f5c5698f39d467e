package report

import (
	"slices"
	"strings"
)

// A table is shown alike in the terminal and on the page.
type table struct {
	Columns []column
	Rows    [][]string
}

type column struct {
	Name string
	// Number is aligned right. Long holds users' text, which a page may break anywhere.
	Number, Long bool
	optional     bool
}

// newTable takes the columns' names, each after any of these marks in this order:
// ? for a column that [table.trim] may drop, # for numbers, ~ for text of any length.
func newTable(names ...string) *table {
	t := &table{}
	for _, name := range names {
		var c column
		name, c.optional = strings.CutPrefix(name, "?")
		name, c.Number = strings.CutPrefix(name, "#")
		c.Name, c.Long = strings.CutPrefix(name, "~")
		t.Columns = append(t.Columns, c)
	}
	return t
}

func (t *table) add(cells ...string) { t.Rows = append(t.Rows, cells) }

// trim drops the optional columns that say nothing in any row.
func (t *table) trim() *table {
	for i, c := range slices.Backward(t.Columns) {
		if c.optional && !slices.ContainsFunc(t.Rows, func(row []string) bool { return !isNothing(row[i]) }) {
			t.Columns = slices.Delete(t.Columns, i, i+1)
			for j, row := range t.Rows {
				t.Rows[j] = slices.Delete(row, i, i+1)
			}
		}
	}
	return t
}

func isNothing(cell string) bool { return cell == none || cell == "0" || cell == "0%" }
