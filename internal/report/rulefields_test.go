package report

import (
	"strings"
	"testing"

	"github.com/headgate/headgate/internal/replay"
	"github.com/headgate/headgate/internal/rules"
)

func TestARulesTermsNameItsSourcesKeysAndLockouts(t *testing.T) {
	got := describeRule(&replay.Terms{Algorithm: "token_bucket", Mode: "enforce", BlockForMS: 60_000, RuleFields: replay.RuleFields{
		NumbersFrom: map[string]string{"rate": "attr.r", "burst": "attr.b"}, KeyForm: rules.KeyForm{Fold: true, IPv4Prefix: 24},
		LaterBlocksMS: []int64{120_000}, ForgiveAfterMS: 180_000, Scope: "node", Tolerance: "5%",
	}})
	for _, want := range []string{", then 2", ", and forgives after 3", "Takes its rate from attr.r and its burst from attr.b.", "Counts keys folded, IPv4 by /24.", "Scope: node. Tolerance: 5%."} {
		if !strings.Contains(got, want) {
			t.Errorf("no %q in %s", want, got)
		}
	}
}
