package replay

import (
	"strings"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/accesslog"
	"github.com/headgate/headgate/internal/rules"
)

// Units adds up the costs of requests. Sent is the sum of the next three.
type Units struct {
	// Source says where the costs come from, such as "the columns in + out".
	Source          string `json:"source"`
	Sent            int64  `json:"sent"`
	Admitted        int64  `json:"admitted"`
	Refused         int64  `json:"refused"`
	RefusedByOthers int64  `json:"refused_by_others"`
	// NeverFit counts the refused requests that cost more than the limit admits at once.
	NeverFit int64 `json:"never_fit"`
	// Largest is the highest cost of one request.
	Largest int64 `json:"largest"`
}

// MaxUnits is where a sum of costs stops growing, so that it cannot overflow.
const MaxUnits = 1000 * rules.MaxCost

func addUnits(a, b int64) int64 { return min(a+b, MaxUnits) }

// An outcome is what became of a request, seen from one limit.
type outcome uint8

const (
	admitted outcome = iota
	refused
	refusedByOthers
)

func outcomeOf(allowed bool) outcome {
	if allowed {
		return admitted
	}
	return refused
}

// sums is a Units being added up.
type sums struct {
	Bin
	neverFit, largest int64
}

func (s *sums) add(o outcome, cost int64, neverFits bool) {
	s.count(o, cost)
	if s.largest = max(s.largest, cost); neverFits {
		s.neverFit++
	}
}

// units returns nil if there is no source of costs, so that every request costs 1.
func (s *sums) units(source string) *Units {
	if source == "" {
		return nil
	}
	return &Units{source, s.Total(), s.Admitted, s.Refused, s.RefusedByOthers, s.neverFit, s.largest}
}

func neverFits(limit headgate.Limit, cost int64) bool {
	return limit.Capacity() > 0 && cost > limit.Capacity()
}

// costColumns names the columns that gave requests a cost, if any did.
func costColumns(fields accesslog.Fields, s *accesslog.Summary) []string {
	if !s.Present["cost"] {
		return nil
	}
	return columnsOf("cost", fields)
}

func columnsOf(name string, fields accesslog.Fields) []string {
	if len(fields[name]) > 0 {
		return fields[name]
	}
	return []string{name}
}

// describeColumns writes "the column tokens" or "the columns in + out".
func describeColumns(columns []string) string {
	switch len(columns) {
	case 0:
		return ""
	case 1:
		return "the column " + Printable(columns[0])
	}
	return "the columns " + Printable(strings.Join(columns, " + "))
}
