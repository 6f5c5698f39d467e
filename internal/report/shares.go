package report

import (
	"fmt"

	"github.com/headgate/headgate/internal/replay"
)

// addShares says who gains and who loses by each rule's fair_by.
func (d *Document) addShares(r *replay.Result) {
	for _, rule := range r.Rules {
		s := rule.Shares
		if s == nil {
			continue
		}
		d.headline = append(d.headline, fmt.Sprintf("With fair_by in %s, of %s, %s would gain and %s would lose.",
			rule.Name, replay.Count(int64(s.Tenants), "tenant"), number(s.Gain), number(s.Lose)))
		t := newTable("~Tenant", "#Requests", "#Admitted", "#Without fair_by", "#Change")
		for _, one := range s.Changed {
			gain := one.Admitted - one.AdmittedWithout
			t.add(abbreviate(one.Key), number(one.Requests), number(one.Admitted), number(one.AdmittedWithout), when(gain > 0, "+")+number(gain))
		}
		d.addList("Who gains and loses under "+rule.Name, t, s.Gain+s.Lose)
	}
}
