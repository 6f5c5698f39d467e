package report

import (
	"fmt"
	"strings"

	"github.com/headgate/headgate/internal/advise"
	"github.com/headgate/headgate/internal/replay"
)

// Advice returns a recommendation for a terminal.
func Advice(a *advise.Advice) string {
	var out strings.Builder
	item := func(label, text string) {
		out.WriteString(wrap(text, fmt.Sprintf("%-13s", label), strings.Repeat(" ", 13)))
	}
	fmt.Fprintf(&out, "Use a %s.\n\n", strings.ToLower(title(a.Algorithm)))
	item("Why", a.Reason)
	for _, conflict := range a.Conflicts {
		item("Conflict", conflict)
	}
	item("Trap", a.Trap)
	item("Worst burst", a.WorstCase)
	item("Memory", fmt.Sprintf("%s in process (%s each) or %s in Redis (%s each), for %s at the limit at once.",
		size(a.Memory.Process), size(a.Memory.ProcessEach), size(a.Memory.Redis), size(a.Memory.RedisEach), replay.Count(a.Memory.Clients, "client")))

	p := a.Proposal
	if p != nil {
		numbers, lowest := p.Rate, "the lowest"
		switch a.Algorithm {
		case "token_bucket":
			numbers, lowest = numbers+" with a burst of "+number(p.Burst), "the lowest, with at most a period's worth in the bucket,"
		case "leaky_bucket":
			numbers, lowest = numbers+" with a queue of "+number(p.Burst-1), "the lowest, with at most a period's worth in the queue,"
		}
		item("Logs", source(&p.Input)+".")
		item("Proposal", fmt.Sprintf("%s is %s that spares %g%% of clients: %s of %s would never have been refused. It refuses %s of %s.",
			numbers, lowest, p.Share, number(p.KeysSpared), number(p.Keys), number(p.Refused), replay.Count(p.Matched, "request")))
	}
	fmt.Fprintf(&out, "\n%s", a.Policy)
	if p != nil {
		if p.Policy != a.Policy {
			fmt.Fprintf(&out, "\nOr, with the proposed numbers:\n\n%s", p.Policy)
		}
		if t := skippedTable(&p.Input); t != nil {
			t.writeTitled(&out)
		}
		writeNotes(&out, p.Notes)
	}
	return out.String()
}
