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
)

// auditShown is how many lines of the audit a terminal gets; JSON has them all.
const auditShown = 20

var scopeNotes = map[Scope]string{
	Local:   "This node has no Redis, so this is local to it, and ends when it restarts.",
	Partial: "Redis is not answering, so this is what this one node knows.",
	Pending: "Redis is not answering, so this is in force on this node only. The others get it when Redis is back, if this node is still running.",
}

func writeNotes(w io.Writer, scope Scope, notes ...string) {
	if note := scopeNotes[scope]; note != "" {
		notes = append(notes, note)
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

// WriteTop writes for a terminal, as the other functions of its kind do.
func WriteTop(w io.Writer, top *Top) {
	defer writeNotes(w, top.Scope)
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
	unmatched := []string{}
	for _, allowed := range []bool{false, true} {
		for _, r := range e.Rules {
			if r.Allowed == allowed && r.Matched {
				writeFinding(w, r)
			} else if r.Allowed == allowed {
				unmatched = append(unmatched, "  "+row(r.Rule, r.Why))
			}
		}
	}
	if len(unmatched) > 0 {
		fmt.Fprintln(w, "\nRules that do not match:")
		writeTable(w, unmatched)
	}
	writeNotes(w, e.Scope, e.Notes...)
}

func writeFinding(w io.Writer, r Finding) {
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
	if u := r.Usage; u != nil {
		line("limit", "%s (%s)", u.Limit, u.Algorithm)
		left := humanize.Comma(u.Remaining) + " of " + humanize.Comma(u.Capacity)
		if u.ResetAfter > 0 {
			left += ", and all of it in " + millis(u.ResetAfter)
		}
		if u.Degraded {
			left += " (by the failure mode, not by Redis)"
		}
		line("left", "%s", left)
	}
	if r.Refusals > 0 {
		line("refusals", "%s in the last 15 minutes", humanize.Comma(r.Refusals))
	}
	for _, c := range r.Changes {
		line(c.Kind, "%s for another %s, by %s: %s", c.Effect, millis(c.EndsIn), cmp.Or(c.By, "somebody"), c.Reason)
	}
}

// WriteOutcome says what was done, and how far it reaches.
func WriteOutcome(w io.Writer, o *Outcome) {
	lines := slices.Concat(o.Done, o.Notes, []string{cmp.Or(scopeNotes[o.Scope], "Every node on this Redis follows within 2 seconds.")})
	fmt.Fprintln(w, strings.Join(lines, "\n"))
}

// WriteChanges lists what is in force, then the end of the audit.
func WriteChanges(w io.Writer, c *Changes) {
	rows := []string{row("KIND", "RULE", "KEY", "ID", "EFFECT", "ENDS IN", "BY", "REASON")}
	for _, one := range c.Changes {
		rows = append(rows, row(one.Kind, one.Rule, one.Key, one.ID, one.Effect, millis(one.EndsIn), one.By, one.Reason))
	}
	if len(c.Changes) == 0 {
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
	writeNotes(w, c.Scope)
}

// WriteRules lists the rules with their recent traffic, then the nodes.
func WriteRules(w io.Writer, s *Status) {
	rows := []string{row("RULE", "KIND", "MODE", "LIMIT", "ADMITTED IN 5m", "REFUSED", "IN SHADOW", "SHED")}
	for _, r := range s.Rules {
		mode := r.Mode
		if mode != r.StatedMode {
			mode += " (switched from " + r.StatedMode + ")"
		}
		rows = append(rows, row(r.Name, r.Kind, mode, r.Limit,
			sum(r.Traffic, "admitted", "delayed"), sum(r.Traffic, "refused"), sum(r.Traffic, "shadow_refused"), sum(r.Traffic, "shed")))
	}
	writeTable(w, rows)
	rows = []string{"", row("NODE", "HOST", "PROGRAM", "POLICY", "ENVOY CONFIG", "CHANGES", "STORE")}
	for _, n := range s.Nodes {
		store := "healthy"
		if s.Scope == Local {
			store = "memory"
		} else if n.Degraded {
			store = "degraded"
		}
		rows = append(rows, row(n.ID, n.Host, n.Program, strings.Join(n.Policies, " "), strings.Join(n.EnvoyConfigs, " "), fmt.Sprint(n.Changes), store))
	}
	writeTable(w, rows)
	writeNotes(w, s.Scope)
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
