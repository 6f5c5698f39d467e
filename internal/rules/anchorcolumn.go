package rules

import (
	"fmt"
	"iter"
	"regexp"
	"slices"
	"time"

	"github.com/headgate/headgate/internal/algorithm"
	"github.com/headgate/headgate/internal/tables"
	"github.com/headgate/headgate/internal/yamlfile"
)

// dateOrder says how to read a date such as 3/4/2026. It is 0 if that is not known.
type dateOrder uint8

const (
	dayFirst dateOrder = 1 << iota
	monthFirst
)

// anchorColumn is the [tables.Inspector] of a column that holds anchors. It warns of
// the cells that cannot be read, and finds the column's dateOrder.
type anchorColumn struct {
	name   string
	column int
	unit   algorithm.CalendarUnit
}

// inspectAnchors must come after the tables' columns are numbered, and before the tables are made.
func (t *tableUse) inspectAnchors(rules []*Rule) {
	for _, r := range rules {
		if q := &r.quota; q.anchor != nil && q.anchor.table == t && q.anchor.column > 0 {
			q.column = anchorColumn{t.spec.Columns[q.anchor.column-1], q.anchor.column - 1, q.calendar.Unit}
			if !slices.Contains(t.spec.Inspectors, q.column) {
				t.spec.Inspectors = append(t.spec.Inspectors, q.column)
			}
		}
	}
}

// dateOrder is that of the anchor's column, if it is a table's.
func (q *quota) dateOrder() (order dateOrder) {
	if q.column != nil {
		order, _ = q.anchor.table.Status().Rows.Finding(q.column).(dateOrder)
	}
	return order
}

var dayAndMonth = regexp.MustCompile(`^(\d\d?)(?:/(\d\d?)/\d\d|-(\d\d?)-\d{4})`)

// Inspect takes the order from the dates that can be read only one way, if they all agree.
func (c anchorColumn) Inspect(unit string, rows iter.Seq2[int, tables.Row]) (finding any, warnings []string) {
	var (
		order    dateOrder
		faults   [dayOfWeekAsNumber + 1]struct{ first, count int }
		calendar = algorithm.Calendar{Unit: c.unit, Zone: time.UTC}
	)
	for number, row := range rows {
		cell := row.Cell(c.column)
		if _, problem := parseAnchor(cell, &calendar, 0); problem != 0 {
			if faults[problem].count++; faults[problem].count == 1 {
				faults[problem].first = number
			}
		} else if n := dayAndMonth.FindStringSubmatch(cell); n != nil && atoi(n[1]) > 12 {
			order |= dayFirst
		} else if n != nil && atoi(n[2]+n[3]) > 12 {
			order |= monthFirst
		}
	}
	if order == dayFirst|monthFirst {
		order = 0
	}
	for problem, fault := range faults {
		if fault.count == 0 || (AnchorProblem(problem) == dayOrMonth && order != 0) {
			continue
		}
		whose := "that key's"
		if fault.count > 1 {
			whose = fmt.Sprintf("that key's and %d more rows'", fault.count-1)
		}
		warnings = append(warnings, fmt.Sprintf("%s %d: %s %v. Until then, %s windows follow the calendar", unit, fault.first, yamlfile.Printable(c.name), AnchorProblem(problem), whose))
	}
	return order, warnings
}
