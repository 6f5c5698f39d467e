package metrics

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/engine"
	"github.com/headgate/headgate/internal/rules"
)

func TestTheCountsOfRemovedRulesAreForgotten(t *testing.T) {
	must := func(err error) {
		if err != nil {
			t.Fatal(err)
		}
	}
	path := filepath.Join(t.TempDir(), "policy.yaml")
	must(os.WriteFile(path, []byte("rules: []"), 0o600))
	policy, err := rules.Open(path)
	must(err)
	limiter := headgate.New(headgate.Config{})
	defer limiter.Close()
	m, e := New(limiter, policy, nil), engine.New(engine.Config{Limiter: limiter, Policy: policy})
	for i := range 10 {
		must(os.WriteFile(path, fmt.Appendf(nil, "rules: [{name: r%d, rate: 1/s}]", i), 0o600))
		engine.HooksOf(policy).Reloaded(policy.Reload())
		_, err := e.Decide(t.Context(), &rules.Request{}, engine.Once)
		must(err)
	}
	remembered := 0
	for range m.byRule.byName.Range {
		remembered++
	}
	if remembered != 1 {
		t.Errorf("there are counts for %d rules", remembered)
	}
}
