package admin

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/headgate/headgate/internal/ops"
	"github.com/headgate/headgate/internal/yamlfile"
)

// auditShown is how many lines of the audit a terminal gets; JSON has them all.
const auditShown = 20

var scopeNotes = map[Scope]string{
	Local:   "This node has no store, so this is local to it, and ends when it restarts.",
	Unsaved: "This node cannot write to its state directory. Its counts and changes are in force, but a restart would lose the latest. Its log has the cause.",
	Partial: "{store} is not answering, so this is what this one node knows.",
	Pending: "{store} is not answering, so this is in force on this node only. The others get it when {store} is back, if this node is still running.",
}

func writeNotes(w io.Writer, scope Scope, name StoreName, notes ...string) {
	if note := scopeNotes[scope]; note != "" {
		notes = append(notes, name.in(note))
	}
	if len(notes) > 0 {
		fmt.Fprintf(w, "\n%s\n", strings.Join(notes, "\n"))
	}
}

// writeTable takes rows whose cells are separated by tabs.
func writeTable(w io.Writer, rows []string) {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, strings.Join(rows, "\n"))
	table.Flush()
}

func row(cells ...string) string {
	for i := range cells {
		cells[i] = cmp.Or(cells[i], "-")
	}
	return strings.Join(cells, "\t")
}

func millis(n int64) string { return Span(time.Duration(n) * time.Millisecond) }

// WriteTop writes the most refused keys as a table for a terminal.
func WriteTop(w io.Writer, top *Top) {
	defer writeNotes(w, top.Scope, top.StoreName)
	if len(top.Keys) == 0 {
		fmt.Fprintln(w, "No key was refused in the last 15 minutes.")
		return
	}
	rows := []string{row("ID", "RULE", "KEY", "REFUSALS", "LAST", "WHY")}
	for _, key := range top.Keys {
		why := strings.ReplaceAll(key.Reason, "_", " ")
		if key.Shadow {
			why += " (shadow)"
		}
		rows = append(rows, row(key.ID, key.Rule, key.Key, humanize.Comma(key.Refusals), millis(max(key.LastAgo/1000, 1)*1000)+" ago", why))
	}
	writeTable(w, rows)
}

// WriteExplanation puts the rules that refuse first.
func WriteExplanation(w io.Writer, e *Explanation) {
	fmt.Fprintln(w, e.Summary)
	for _, c := range e.Blocks {
		fmt.Fprintf(w, "\n%s is %s\n", c.IP, describeChange(c))
	}
	unmatched := []string{}
	for _, allowed := range []bool{false, true} {
		for _, r := range e.Rules {
			if r.Allowed == allowed && r.Matched {
				writeFinding(w, r, e.StoreName)
			} else if r.Allowed == allowed {
				unmatched = append(unmatched, "  "+row(r.Rule, r.Why))
			}
		}
	}
	if len(unmatched) > 0 {
		fmt.Fprintln(w, "\nRules that do not match:")
		writeTable(w, unmatched)
	}
	writeNotes(w, e.Scope, e.StoreName, e.Notes...)
}

func writeFinding(w io.Writer, r Finding, name StoreName) {
	fmt.Fprintf(w, "\n%s %s\n", r.Rule, r.Verdict)
	line := func(label, format string, args ...any) {
		fmt.Fprintf(w, "  %-9s %s\n", label, fmt.Sprintf(format, args...))
	}
	line("why", "%s", r.Why)
	if r.ID != "" {
		line("key", "%s (id %s)", r.Key, r.ID)
	} else if r.Key != "" {
		line("key", "%s", r.Key)
	}
	if r.Plan == planUnknown {
		line("plan", "unknown: it depends on the request")
	} else if u := r.Usage; u != nil {
		line("limit", "%s (%s)", u.Limit, u.Algorithm)
		left := humanize.Comma(u.Remaining) + " of " + humanize.Comma(u.Capacity)
		if u.ResetAfter > 0 {
			left += ", and all of it in " + millis(u.ResetAfter)
		}
		if u.Degraded {
			left += name.in(" (by the failure mode, not by {store})")
		}
		line("left", "%s", left)
	}
	if r.Source != "" {
		line("numbers", "%s", r.Source)
	}
	if r.Plan == planLastRefused {
		line("plan", "as at the key's last refusal; it depends on the request")
	}
	for _, plan := range r.Plans {
		if plan.Remaining == nil {
			line("", "if unlimited: admitted")
		} else {
			line("", "if %s: %s left", plan.Limit, humanize.Comma(*plan.Remaining))
		}
	}
	if r.Refusals > 0 {
		line("refusals", "%s in the last 15 minutes", humanize.Comma(r.Refusals))
	}
	for _, c := range r.Changes {
		line(c.Kind, "%s", describeChange(c))
	}
}

func describeChange(c Change) string {
	text := fmt.Sprintf("%s for another %s, by %s: %s", c.Effect, millis(c.EndsIn), cmp.Or(c.By, "somebody"), c.Reason)
	if c.Pending || c.Nodes.Confirmed < c.Nodes.Total {
		text += " (nodes: " + describeNodes(c) + ")"
	}
	return text
}

func describeNodes(c Change) string {
	switch {
	case c.Pending:
		return "pending, this one only"
	case c.Nodes.Total == 0:
		return "" // an older release does not say
	}
	text := fmt.Sprintf("%d of %d", c.Nodes.Confirmed, c.Nodes.Total)
	if len(c.Nodes.Unconfirmed) > 0 {
		text += "; unconfirmed: " + strings.Join(c.Nodes.Unconfirmed, " ")
	}
	if len(c.Nodes.Unable) > 0 {
		text += "; too old for it: " + strings.Join(c.Nodes.Unable, " ")
	}
	return text
}

// WriteOutcome says what was done, and how far it reaches.
func WriteOutcome(w io.Writer, o *Outcome) {
	// A node of the first release does not say who has the change.
	reach := cmp.Or(o.Reach, o.StoreName.in(scopeNotes[o.Scope]), "A node that reaches Redis gets it within 2 seconds.")
	fmt.Fprintln(w, strings.ReplaceAll(strings.Join(slices.Concat(o.Done, o.Notes, []string{reach}), "\n"), useIP, useIPFlag))
}

const useIPFlag = "use block --ip"

var fieldsToFlags = strings.NewReplacer("duration_ms", "--for", "all_rules", "--all-rules", useIP, useIPFlag)

// InFlagTerms rewrites the API's words for somebody who typed flags.
func InFlagTerms(text string) string { return fieldsToFlags.Replace(text) }

// WriteChanges lists what is in force, then the end of the audit.
func WriteChanges(w io.Writer, c *Changes) {
	rows := []string{row("KIND", "RULE", "KEY", "ID", "EFFECT", "ENDS IN", "NODES", "BY", "REASON")}
	for _, one := range c.Changes {
		rows = append(rows, row(one.Kind, one.Rule, one.Key, one.ID, one.Effect, millis(one.EndsIn), describeNodes(one), one.By, one.Reason))
	}
	for _, one := range c.PendingUndos {
		rows = append(rows, row("undo "+one.Kind, one.Rule, one.Key, one.ID, one.Effect, millis(one.EndsIn), describeNodes(one), one.By, one.Reason))
	}
	if len(rows) == 1 {
		rows = []string{"No change is in force."}
	}
	writeTable(w, rows)
	if len(c.Audit) > 0 {
		rows = []string{"", row("AUDIT (UTC)", "ACTION", "RULE", "KEY", "EFFECT", "BY", "REASON")}
		for _, a := range c.Audit[:min(len(c.Audit), auditShown)] {
			rows = append(rows, row(a.At.Format(time.DateTime), a.Action, a.Rule, a.Key, a.Effect, a.By, a.Reason))
		}
		writeTable(w, rows)
	}
	if more := len(c.Audit) - auditShown; more > 0 {
		fmt.Fprintf(w, "--json has %d earlier lines.\n", more)
	}
	writeNotes(w, c.Scope, c.StoreName)
}

// WriteRules lists the rules with their recent traffic, then the nodes.
func WriteRules(w io.Writer, s *Status) {
	rows := []string{row("RULE", "KIND", "MODE", "LIMIT", "ADMITTED IN 5m", "REFUSED", "IN SHADOW", "SHED")}
	for _, r := range s.Rules {
		mode := r.Mode
		if mode != r.StatedMode {
			mode += " (switched from " + r.StatedMode + ")"
		}
		if r.NumbersFrom != nil {
			r.Limit += ", or from " + yamlfile.Printable(strings.Join(r.NumbersFrom, " and "))
		}
		rows = append(rows, row(r.Name, r.Kind, mode, r.Limit,
			sum(r.Traffic, "admitted", "delayed"), sum(r.Traffic, "refused"), sum(r.Traffic, "shadow_refused"), sum(r.Traffic, "shed")))
	}
	writeTable(w, rows)
	rows = []string{"", row("NODE", "HOST", "PROGRAM", "POLICY", "ENVOY CONFIG", "CHANGES", "STORE")}
	var notes []string
	for i, n := range slices.Concat(s.Nodes, s.SilentNodes) {
		store := "healthy"
		switch silence := Span(s.Now.Sub(n.Reported).Truncate(time.Second)); {
		case s.Scope == Local:
			store = "memory"
		case s.Scope == Saved, s.Scope == Unsaved:
			store = "state directory, " + s.Store
		case i >= len(s.Nodes) && s.Scope == Partial:
			store = "unknown: last seen " + silence + " ago"
		case i >= len(s.Nodes):
			store = "silent for " + silence
		case n.Degraded || s.Scope == Partial:
			store = "degraded"
		}
		if n.Older {
			n.Program += " (older release)"
		}
		rows = append(rows, row(n.ID, n.Host, n.Program, strings.Join(n.Policies, " "), strings.Join(n.EnvoyConfigs, " "), fmt.Sprint(n.Changes), store))
	}
	writeTable(w, rows)
	if len(s.SilentNodes) > 0 && s.Scope != Partial {
		notes = append(notes, s.StoreName.in("A silent node has crashed, hangs, or is cut off from {store} and may still be serving without the newest changes."))
	}
	if s.RulesOmitted {
		notes = append(notes, "Another node has more rules than it can report. Ask that node for the rest.")
	}
	writeNotes(w, s.Scope, s.StoreName, notes...)
}

func sum(series ops.Series, outcomes ...string) string {
	var total int64
	for _, outcome := range outcomes {
		for _, count := range series[outcome] {
			total += count
		}
	}
	return humanize.Comma(total)
}
