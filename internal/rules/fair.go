package rules

import (
	"strconv"
	"strings"

	"github.com/headgate/headgate/internal/limits"
	"github.com/headgate/headgate/internal/yamlfile"
)

// The bounds of a weight.
const leastWeight, mostWeight = 0.1, 1000

// fairness holds a rule's fair_by and weight_from. weight may be nil.
type fairness struct{ by, weight *attribute }

// A Tenant is one of the parties that share a rule's counter under fair_by.
type Tenant struct {
	// Key names the tenant's own counter. It may hold a secret: show it with [Rule.MaskKey].
	Key    string
	Weight float64
}

// FairBy names the attribute that tells tenants apart, or is empty.
func (r *Rule) FairBy() string {
	if r.fair == nil {
		return ""
	}
	return r.fair.by.text
}

// IsTenantKey reports whether key is some [Tenant.Key].
func IsTenantKey(key string) bool { return strings.HasPrefix(key, markTenant) }

// FairKeys returns two keys that are derived from a shared key. Nodes use them to tell
// each other the most slots that any tenant holds, and that a tenant needs a slot.
func FairKeys(key string) (largest, wanted string) { return markFair + "h" + key, markFair + "w" + key }

// parseFairness must follow the rule's key and numbers.
func (p *parser) parseFairness(r *Rule, o yamlfile.Object, pathNames []string) {
	by, weight := o.Get("fair_by"), o.Get("weight_from")
	if !by.Present() && weight.Present() {
		weight.Failf("has no effect without fair_by")
	}
	a, ok := p.attributeOf(by, pathNames)
	if !ok {
		return
	}
	p.noteCallerAttr(by, a, false)
	r.fair = &fairness{a, p.numberAttribute(weight, pathNames)}
	switch algorithm := r.Limit.Algorithm(); {
	case r.Limit.Validate() != nil:
	case algorithm != limits.TokenBucket && algorithm != limits.Concurrency:
		by.Failf("has no effect on %s; it belongs to token_bucket and concurrency", algorithm)
	case hasAttribute(r.key, a):
		by.Failf("has no effect, as the key gives each %s a counter of its own; leave it out of the key", yamlfile.Printable(a.text))
	case r.BlockFor > 0:
		o.Get("block_for").Failf("cannot be used with fair_by, as it would lock out every tenant")
	case r.Limit.Tolerance() > 0:
		o.Get("tolerance").Failf("cannot be used with fair_by, which needs each answer from the store")
	case r.Mode == Shadow:
		by.Warnf("does not act in shadow, where the limit is counted first come, first served; headgate replay shows who would gain")
	case !r.HoldsSlot() && r.numbersFrom == nil && r.Limit.Capacity() < leastFairBurst*max(r.cost.fixed, 1):
		by.Warnf("needs some of the burst to keep for other tenants, and this one holds under %d requests; raise the burst", leastFairBurst)
	}
}

const leastFairBurst = 20

// readTenant counts the requests that lack the attribute as one tenant, so that
// leaving it out earns no more than one share.
func (m *Match) readTenant(v *Attributes) {
	f := m.Rule.fair
	name, ok := m.read(v, f.by)
	if !ok {
		return
	}
	text, ok := m.readNumberText(v, f.weight)
	if !ok {
		return
	}
	m.Tenant = &Tenant{Key: markTenant + joinKey([]string{m.Key, v.keyPart(m.Rule.KeyForm, f.by, name)}), Weight: 1}
	if text == "" {
		return
	}
	if weight, ok := parseWeight(text); ok {
		m.Tenant.Weight, m.FromAttributes = weight, m.FromAttributes|WeightNumber
	} else {
		m.Unreadable |= WeightNumber
	}
}

// parseWeight also reads a decimal comma, as spreadsheets write in many countries.
func parseWeight(text string) (float64, bool) {
	if strings.Contains(text, ",") && !commaOrGroup.MatchString(text) {
		text = strings.Replace(text, ",", ".", 1)
	}
	weight, err := strconv.ParseFloat(text, 64)
	return weight, err == nil && weight >= leastWeight && weight <= mostWeight
}

// showTenant writes "tenant NAME", after the shared key if the rule has one.
func (r *Rule) showTenant(key string, show func(string) string) string {
	parts := splitKey(key)
	if len(parts) != 2 || r.fair == nil {
		return "tenant " + show(key)
	}
	text := "tenant " + r.showTenantName(parts[1], show)
	if parts[0] != "" {
		return r.showKey(parts[0], show) + ", " + text
	}
	return text
}

func (r *Rule) showTenantName(name string, show func(string) string) string {
	switch {
	case name == "":
		return "(none)"
	case r.fair.by.kind == attrIP:
		return showAddress(name, show)
	}
	return show(name)
}
