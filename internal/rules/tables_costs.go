package rules

import (
	"regexp"
	"strconv"
	"strings"

	"github.com/headgate/headgate/internal/tables"
)

// A request whose cost cannot be read gets a 400, which a slip in the operator's own
// table must not cause. So a column that holds costs is checked when it is loaded.
var (
	wholeCosts   = &tables.CellForm{Want: "a whole number from 0 to 10^15, such as 1500", Read: readWholeCell}
	decimalCosts = &tables.CellForm{Want: "a number from 0 to 10^15 with no unit or thousands separator, such as 1500 or 2.5", Read: readDecimalCell}
)

func readWholeCell(cell string) (string, bool) {
	if _, ok := ParseCost(cell); ok {
		return cell, true
	}
	n, ok := parseWhole(cell)
	return strconv.FormatInt(n, 10), ok
}

// commaOrGroup is 1,500, which is a fraction in some countries and not in others.
var commaOrGroup = regexp.MustCompile(`^[1-9]\d{0,2},\d{3}$`)

func readDecimalCell(cell string) (string, bool) {
	if commaOrGroup.MatchString(cell) {
		return "", false
	}
	if pointed := strings.Replace(cell, ",", ".", 1); parseDecimal(pointed) != nil {
		return pointed, true
	}
	return readWholeCell(cell)
}

// checkCostColumns must follow the numbering of the tables' columns.
func (p *parser) checkCostColumns() {
	check := func(a *attribute, form *tables.CellForm) {
		if a != nil && a.column > 0 && a.table.spec.Forms[a.column-1] != wholeCosts {
			a.table.spec.Forms[a.column-1] = form
		}
	}
	for _, r := range p.Rules {
		for _, a := range r.cost.attributes {
			if r.cost.weighted == nil {
				check(a, wholeCosts)
			} else {
				check(a, decimalCosts)
			}
		}
		if r.CostFromResponse != nil {
			for s := range r.CostFromResponse.sum.sources {
				check(s.attribute, decimalCosts)
			}
		}
	}
}
