package rules

import (
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/headgate/headgate/internal/limits"
	"github.com/headgate/headgate/internal/tables"
	"github.com/headgate/headgate/internal/yamlfile"
)

// numberColumn is the [tables.Inspector] of a column that holds rates, bursts, maxima or
// weights. It warns of the cells that cannot be read.
type numberColumn struct {
	name   string
	column int
	number Numbers
	// like has only an algorithm and a period, so that a policy whose numbers are edited keeps its tables.
	like limits.Spec
}

// inspectNumbers must come after the tables' columns are numbered, and before the tables are made.
func (t *tableUse) inspectNumbers(rules []*Rule) {
	for _, r := range rules {
		for number, a := range r.numberAttributes {
			if a.table != t || a.column == 0 || r.Limit.Validate() != nil {
				continue
			}
			c := numberColumn{name: t.spec.Columns[a.column-1], column: a.column - 1, number: number}
			if number == RateNumber {
				c.like = limits.Spec{Algorithm: r.Limit.Algorithm(), Rate: withUnits(r.Limit.Rate(), 1)}
			}
			if !slices.Contains(t.spec.Inspectors, tables.Inspector(c)) {
				t.spec.Inspectors = append(t.spec.Inspectors, c)
			}
		}
	}
}

func (c numberColumn) Inspect(unit string, rows iter.Seq2[int, tables.Row]) (finding any, warnings []string) {
	var first, count int
	lastRead := "" // rows of one plan often come together
	for number, row := range rows {
		if cell := strings.TrimSpace(row.Cell(c.column)); cell == "" || cell == lastRead {
			continue
		} else if c.canRead(cell) {
			lastRead = cell
		} else if count++; count == 1 {
			first = number
		}
	}
	if count == 0 {
		return nil, nil
	}
	who, fallback := "that key gets", "the rule's own "+c.number.String()
	if count > 1 {
		who = fmt.Sprintf("the keys of that row and %d more get", count-1)
	}
	if c.number == WeightNumber {
		fallback = "a weight of 1"
	}
	return nil, []string{fmt.Sprintf("%s %d: %s must be %s. Until then, %s %s", unit, first, yamlfile.Printable(c.name), c.number.wanted(c.like.Rate), who, fallback)}
}

func (c numberColumn) canRead(cell string) (ok bool) {
	switch {
	case c.number == WeightNumber:
		_, ok = parseWeight(cell)
	case strings.EqualFold(cell, "unlimited"):
		ok = true
	case c.number == RateNumber:
		_, _, ok = readUnits(cell, c.like)
	default:
		_, ok = parseWhole(cell)
	}
	return ok
}
