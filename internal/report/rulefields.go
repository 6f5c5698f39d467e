package report

import (
	"fmt"
	"strings"
	"time"

	"github.com/headgate/headgate/internal/replay"
)

// describeNumberSources writes "Takes its rate from attr.quota".
func describeNumberSources(t *replay.Terms) string {
	var parts []string
	for _, number := range []string{"rate", "burst", "max", "weight"} {
		if attribute, ok := t.NumbersFrom[number]; ok {
			parts = append(parts, "its "+number+" from "+attribute)
		}
	}
	return when(parts != nil, "Takes "+strings.Join(parts, " and "))
}

// describeKeyForm writes "Counts keys folded, IPv4 by /24".
func describeKeyForm(t *replay.Terms) string {
	parts := nonEmpty(
		when(t.Fold, "keys folded"),
		when(t.IPv4Prefix > 0, fmt.Sprint("IPv4 by /", t.IPv4Prefix)),
		when(t.IPv6Prefix > 0, fmt.Sprint("IPv6 by /", t.IPv6Prefix)))
	return when(len(parts) > 0, "Counts "+strings.Join(parts, ", "))
}

// describeRising continues the sentence about a rule's first lockout.
func describeRising(t *replay.Terms) (text string) {
	for _, length := range t.LaterBlocksMS {
		text += ", then " + duration(time.Duration(length)*time.Millisecond)
	}
	return text + when(text != "", ", and forgives after "+duration(time.Duration(t.ForgiveAfterMS)*time.Millisecond))
}
