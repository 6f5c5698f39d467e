package rules

import (
	"slices"
	"strings"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/algorithm"
	"github.com/headgate/headgate/internal/limits"
	"github.com/headgate/headgate/internal/tables"
	"github.com/headgate/headgate/internal/yamlfile"
)

// quota is the part of a rule that lets its use be billed.
type quota struct {
	anchor *attribute
	column tables.Inspector // nil unless the anchor is a table's cell
	// calendar is the limit's, without an anchor. Its Unit is 0 if it has none.
	calendar algorithm.Calendar
	// uncapped counts the keys that a metered rule leaves unlimited. Other rules have none.
	uncapped headgate.Limit
	anySoft  bool
}

// parseQuota reads anchor and meter, once the rule's limit and overrides are known.
func (p *parser) parseQuota(r *Rule, o yamlfile.Object, pathNames []string) {
	q, valid := &r.quota, r.Limit.Validate() == nil
	unit, zone := r.Limit.Rate().Calendar()
	q.calendar = algorithm.Calendar{Unit: algorithm.CalendarUnit(unit), Zone: zone}
	q.anySoft = r.Limit.IsSoft() || slices.ContainsFunc(r.overrides, func(o override) bool { return o.limit.IsSoft() })

	if v := o.Get("anchor"); v.Present() {
		switch a, ok := p.attributeOf(v, pathNames); {
		case !ok:
		case a.kind < attrPathName, a.kind == attrBearer, a.kind == attrBodyBytes, a.kind == attrTable && !strings.Contains(a.name, "."):
			v.Reject("must be an attribute that holds a date, a time or a day of the month")
		case valid && unit != headgate.Week && unit != headgate.Month:
			v.Failf("needs algorithm: fixed_window, with a rate per week or month")
		default:
			q.anchor = a
			p.noteCallerAttr(v, a, false)
			if family, _, _ := strings.Cut(a.text, "."); !slices.Contains(vouchedFamilies, family) && !isMeant(v) {
				v.Warnf("a client could shorten its own windows by sending %s; take the anchor from a table, a jwt claim or attr.NAME, "+
					"or write !!str before the name if something in front of Headgate always sets it", yamlfile.Printable(a.text))
			}
		}
	}
	if v := o.Get("meter"); v.Bool() && valid {
		spec := limits.SpecOf(r.Limit)
		spec.Rate, spec.Soft = headgate.PerCalendar(MaxCost, unit, zone), true
		spec.OnFailure = headgate.FailLocal // under deny an outage would leave it uncharged, and so unsettled
		if q.uncapped, _ = spec.Build(); unit == 0 {
			v.Failf("needs algorithm: fixed_window, with a rate per day, week or month")
		} else if r.Mode == Shadow && !q.anySoft {
			v.Warnf("a shadow rule stops counting at its limit, and so do its totals; add soft: true to count everything")
		}
	}
	if r.Limit.IsSoft() && r.overrides == nil && o.Get("block_for").Present() && r.CountStatus == nil {
		o.Get("block_for").Warnf("never acts, because a soft rule refuses nothing; leave one of them out")
	}
	p.Bills = p.Bills || q.anySoft || r.Metered()
}

// readSoft keeps the rule's setting for an override that has none.
func (s *draft) readSoft(o yamlfile.Object) {
	if v := o.Get("soft"); v.Present() {
		s.Soft = v.Bool()
	}
}

// Metered reports whether each key's totals are kept.
func (r *Rule) Metered() bool { return r.quota.uncapped != headgate.Limit{} }

// MayBeSoft reports whether the rule, or one of its overrides, is soft.
func (r *Rule) MayBeSoft() bool { return r.quota.anySoft }

// AnchorAttribute names what the rule's anchor is read from, or is empty.
func (r *Rule) AnchorAttribute() string {
	if r.quota.anchor == nil {
		return ""
	}
	return r.quota.anchor.text
}

// ChecksAnchorsAtLoad reports that an anchor which cannot be read was warned of when its table loaded.
func (r *Rule) ChecksAnchorsAtLoad() bool { return r.quota.column != nil }

// readQuota is for a match whose key and cost have been read.
func (m *Match) readQuota(v *Attributes) {
	q := &m.Rule.quota
	if m.countable = m.Standing == Counted; !m.countable || q.anchor == nil {
		return
	}
	text, ok := m.read(v, q.anchor)
	if ok {
		m.anchor, m.AnchorProblem = parseAnchor(text, &q.calendar, q.dateOrder())
	}
	// A mistake in the operator's own data must not lock a customer out.
	if m.AnchorProblem != 0 && q.anchor.kind != attrTable && q.anchor.kind != attrJWT {
		m.Standing, m.Err, m.AnchorProblem = Malformed, &RequestError{q.anchor.text, m.AnchorProblem.String()}, 0
	}
}

// Uncapped returns a limit that refuses nothing, if the request must be counted
// even when it is unlimited: that is, under a metered rule.
func (m *Match) Uncapped() (limit headgate.Limit, ok bool) {
	return m.Rule.quota.uncapped, m.countable && m.Rule.Metered()
}

// Anchored returns Limit with the request's anchor.
func (m *Match) Anchored() headgate.Limit {
	if m.anchor == (algorithm.Anchor{}) {
		return m.Limit
	}
	return m.Limit.WithAnchor(int(m.anchor.Days)+1, time.Duration(m.anchor.Seconds)*time.Second)
}
