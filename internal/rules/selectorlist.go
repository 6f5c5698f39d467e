package rules

import (
	"iter"
	"net/netip"
	"slices"
	"strings"
)

// selectorList finds the first of many selectors that holds, without trying each.
// Every clause is filed under the values of one of its conditions, the one that
// the fewest other clauses share. A request's values lead to the clauses that may
// hold, and only those are tried.
type selectorList struct {
	quantifier quantifier
	clauses    []clause // of all the selectors, in order
	owners     []clauseOwner
	selectors  int
	tables     []*clauseTable // in the order of their first clauses; nil for a short list
}

type clauseOwner struct {
	selector int32
	// alone is set if the clause has one condition, so that finding it proves it.
	alone bool
}

// clauseTable lists, in rising order, the clauses that are filed under each value of one attribute.
type clauseTable struct {
	attribute *attribute
	first     int
	exact     exactTable
	globs     map[int][]int
	networks  map[netip.Prefix][]int
	lengths   []int // of the networks
	paths     pathIndex
}

func (l *selectorList) add(s selector) {
	for _, c := range s {
		l.clauses = append(l.clauses, c)
		l.owners = append(l.owners, clauseOwner{int32(l.selectors), len(c) == 1})
	}
	l.selectors++
}

// split returns the selectors that were added.
func (l *selectorList) split() []selector {
	selectors := make([]selector, l.selectors)
	for id, c := range l.clauses {
		i := l.owners[id].selector
		selectors[i] = append(selectors[i], c)
	}
	return selectors
}

// term is one value that a condition lists.
type term struct {
	attribute *attribute
	text      string // an exact value, or the whole segments that start a path
	glob      int    // an id plus 1, or 0
	network   netip.Prefix
}

func (c *condition) terms() iter.Seq[term] {
	return func(yield func(term) bool) {
		more := true
		for _, text := range c.exact.list {
			more = more && yield(term{attribute: c.attribute, text: text})
		}
		for _, id := range c.globs {
			more = more && yield(term{attribute: c.attribute, glob: id + 1})
		}
		for _, network := range c.addresses {
			more = more && yield(term{attribute: c.attribute, network: network})
		}
		for _, p := range c.paths {
			more = more && yield(term{attribute: c.attribute, text: strings.Join(p.segments, "/")})
		}
	}
}

// index must follow the last add.
func (l *selectorList) index() {
	if len(l.clauses) <= shortList {
		return
	}
	uses := map[term]int{}
	if slices.ContainsFunc(l.clauses, func(c clause) bool { return len(c) > 1 }) {
		for _, c := range l.clauses {
			for i := range c {
				for t := range c[i].terms() {
					uses[t]++
				}
			}
		}
	}
	tables, texts := map[*attribute]*clauseTable{}, map[*clauseTable]map[string][]int{}
	for id, c := range l.clauses {
		filed := l.rarest(c, uses)
		t := tables[filed.attribute]
		if t == nil {
			t = &clauseTable{attribute: filed.attribute, first: id}
			tables[filed.attribute], l.tables = t, append(l.tables, t)
		}
		t.file(id, filed)
		for _, text := range filed.exact.list {
			if texts[t] == nil {
				texts[t] = map[string][]int{}
			}
			texts[t][text] = append(texts[t][text], id)
		}
	}
	for _, t := range l.tables {
		t.exact = newExactTable(texts[t], l.owners)
	}
}

// rarest returns the condition whose most used value is used least.
func (l *selectorList) rarest(c clause, uses map[term]int) *condition {
	best, least := 0, 0
	for i := range c {
		if c[i].attribute.source().kind == attrPathName && l.quantifier == anyValue {
			continue // it has no value until the clause's own path has matched
		}
		most := 0
		for t := range c[i].terms() {
			most = max(most, uses[t])
		}
		if i == 0 || most <= least {
			best, least = i, most
		}
	}
	return &c[best]
}

// file takes all of the condition but its exact values.
func (t *clauseTable) file(id int, c *condition) {
	for _, glob := range c.globs {
		fileUnder(&t.globs, glob, id)
	}
	for _, network := range c.addresses {
		if fileUnder(&t.networks, network, id); !slices.Contains(t.lengths, network.Bits()) {
			t.lengths = append(t.lengths, network.Bits())
		}
	}
	for _, p := range c.paths {
		t.paths.insert(id, p.segments)
	}
}

func fileUnder[K comparable](table *map[K][]int, key K, id int) {
	if *table == nil {
		*table = map[K][]int{}
	}
	(*table)[key] = append((*table)[key], id)
}
