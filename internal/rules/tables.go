package rules

import (
	"fmt"
	"strings"
	"time"

	"github.com/headgate/headgate/internal/tables"
)

// A tableUse is a table, and how one version of the policy looks it up.
type tableUse struct {
	*tables.Table
	spec  tables.Spec
	place Problem // where the policy states it
	by    *attribute
	// row holds the request's [tables.Row], so that all its cells come from one
	// lookup in one version of the table.
	row *attribute

	named bool
	cells []namedCell
}

// hasRow is the value of table.NAME for a request that has a row.
const hasRow = "true"

// source returns the part of the request that a table's attribute is looked up by,
// through any chain of tables. Any other attribute is its own source.
func (a *attribute) source() *attribute {
	for a.table != nil && a.table.by != nil {
		a = a.table.by
	}
	return a
}

// readingOrder sorts a clause's conditions. A table comes after the parts of a request
// that are cheap to read, and before the body unless it is looked up by that.
func (a *attribute) readingOrder() int {
	if a.kind == attrTable {
		return int(max(a.source().kind, attrBearer))
	}
	return int(a.kind)
}

// normaliseTableValue lets a policy write true and false for table.NAME.
func (a *attributeName) normaliseTableValue(value string) string {
	switch {
	case strings.Contains(a.name, "."):
	case strings.EqualFold(value, "true"):
		return hasRow
	case strings.EqualFold(value, "false"):
		return ""
	}
	return value
}

// readRow looks the request up. The result is not kept while the table has yet to
// load, so that each rule that needs it finds that out.
func (v *Attributes) readRow(t *tableUse) (value attributeValue, costly bool) {
	rows := t.Status().Rows
	if t.spec.Keys == tables.Networks {
		if v.lacksRows(t, rows, v.request.IP.IsValid()) {
			return value, false
		}
		return attributeValue{first: string(rows.FindAddress(v.address()))}, true
	}
	by := v.get(t.by)
	if v.lacksRows(t, rows, by.first != "" || by.all != nil) {
		return value, false
	}
	return by.through(func(text string) string { return string(rows.Find(text)) }), v.unloaded == nil
}

// lacksRows reports whether there is nothing to look in. A request that has nothing
// to look up has no row anyway, and so does not need the table.
func (v *Attributes) lacksRows(t *tableUse, rows *tables.Rows, needed bool) bool {
	if rows == nil && needed {
		v.unloaded = t
	}
	return rows == nil
}

func (v *Attributes) readCell(a *attribute) attributeValue {
	return v.get(a.table.row).through(a.cellOf)
}

func (a *attribute) cellOf(row string) string {
	if a.column == 0 && row != "" {
		return hasRow
	}
	return tables.Row(row).Cell(a.column - 1)
}

// through turns each of an attribute's values into another. A request that repeats
// an attribute is ambiguous only if the results differ, as with two keys of two tenants.
func (value attributeValue) through(turn func(string) string) attributeValue {
	if value.all == unknownValues {
		return value
	}
	turned := attributeValue{first: turn(value.first), err: value.err}
	if value.all == nil {
		return turned
	}
	turned.all = &textSet{}
	for _, text := range value.all.list {
		turned.all.add(turn(text))
	}
	if len(turned.all.list) == 1 {
		turned.all, turned.err = nil, nil
	}
	return turned
}

// holdsForCarried lets a rule's match also look up the IPv4 address that is embedded in an
// IPv6 one, as it does with a list of addresses. Nothing else looks that address up,
// because it must not earn a plan or an exception.
func (c *condition) holdsForCarried(v *Attributes) bool {
	t := c.attribute.table
	if !c.takesCarried || t.spec.Keys != tables.Networks || !v.request.IP.Is6() {
		return false
	}
	carried, rows := CountedAddr(v.address()), t.Status().Rows
	if carried == v.address() || rows == nil {
		return false
	}
	cell := c.attribute.cellOf(string(rows.FindAddress(carried)))
	return cell != "" && c.accepts(cell)
}

// unjudged returns the match of a rule that cannot tell whether it covers the request, or
// with which numbers.
func unjudged(rule *Rule) Match {
	return Match{Rule: rule, Mode: rule.Mode, Limit: rule.Limit, Standing: NeedsTable}
}

// TableNotes says what each table that was consulted has for the request. It quotes no cell.
func (v *Attributes) TableNotes() (notes []string) {
	for _, t := range v.set.tables {
		status, row, read := t.Status(), attributeValue{}, false
		for ref, value := range v.known {
			if ref.attribute == t.row {
				row, read = value, true
			}
		}
		found := "no row"
		switch {
		case status.Rows == nil && status.Err != nil:
			notes = append(notes, fmt.Sprintf("The table %s has yet to load on this node: %v.", t.Name, status.Err))
			continue
		case status.Rows == nil:
			notes = append(notes, fmt.Sprintf("The table %s has yet to load on this node.", t.Name))
			continue
		case !read:
			continue
		case row.first != "":
			found = "a row"
		}
		note := fmt.Sprintf("The table %s has %s for the request's %s. This node read version %s of it %v ago.",
			t.Name, found, t.By, status.Rows.Version, time.Since(status.Loaded).Round(time.Second))
		if status.Err != nil {
			note += fmt.Sprintf(" A later load failed: %v.", status.Err)
		}
		notes = append(notes, note)
	}
	return notes
}

// known yields the attributes that have been read and kept.
func (v *Attributes) known(yield func(attributeRef, attributeValue) bool) {
	for _, read := range v.firstRead[:v.reads] {
		if !yield(read.ref, read.value) {
			return
		}
	}
	for ref, value := range v.laterRead {
		if !yield(ref, value) {
			return
		}
	}
}

// SourcesOf replaces each table's attribute among names with the part of the
// request that it is looked up by.
func (s *Set) SourcesOf(names []string) []string {
	var sources textSet
	for _, name := range names {
		if rest, isTable := strings.CutPrefix(name, "table."); isTable {
			table, _, _ := strings.Cut(rest, ".")
			name = s.table(table).row.source().text
		}
		sources.add(name)
	}
	return sources.list
}

// TableSources names the parts of a request that the policy's tables are looked up by.
func (s *Set) TableSources() (names []string) {
	for _, t := range s.tables {
		names = append(names, t.By)
	}
	return s.SourcesOf(names)
}

// KeyNeeds is [Rule.KeyAttributes] for a client, who can send a token and not a table's cell.
func (r *Rule) KeyNeeds() []string {
	var needs textSet
	for _, a := range r.key {
		if a.kind == attrTable {
			needs.add("a known " + a.source().text)
		} else {
			needs.add(a.text)
		}
	}
	return needs.list
}
