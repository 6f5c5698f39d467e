package rules

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/limits"
)

var (
	ruleFields = []string{
		"name", "match", "except", "key", "on_missing_key", "cost", "cost_from_response", "mode", "on_failure",
		"algorithm", "rate", "timezone", "burst", "queue", "max_delay", "max", "lease",
		"count_status", "block_for", "overrides",
	}
	overrideFields = []string{"match", "rate", "burst", "queue", "max", "unlimited"}
	algorithms     = append(slices.Clone(limits.Algorithms), concurrency)
)

const (
	defaultMaxDelay = 30 * time.Second
	maxKeyParts     = 16
)

func parseRule(o object) *Rule {
	r := &Rule{
		Name:  parseName(o.require("name", "api")),
		Mode:  o.get("mode").mode(),
		match: o.get("match").match(),
	}
	r.except = o.get("except").within(r.match)
	r.parseKey(o)
	r.parseCost(o.get("cost"))
	r.parseEnd(o)

	numbers := parseShape(o, r.Name)
	r.Limit = numbers.limit(o)
	if numbers.algorithm == leakyBucket {
		r.MaxDelay = o.get("max_delay").duration(defaultMaxDelay)
	}
	for _, item := range o.get("overrides").items() {
		if fields, ok := item.object(overrideFields); ok {
			r.overrides = append(r.overrides, r.parseOverride(fields, numbers))
		}
	}
	return r
}

func parseName(v value) string {
	return scalarAs(v, "1 to 128 of letters, digits and _ . : / -", "", func(name string) (string, bool) {
		return name, headgate.Concurrency(name, 1).Validate() == nil
	})
}

func (v value) mode() Mode { return Mode(max(v.choice(Modes), 0)) }

func (r *Rule) parseKey(o object) {
	key := o.get("key")
	items := key.items()
	if len(items) > maxKeyParts {
		key.failf("may have at most %d attributes, found %d", maxKeyParts, len(items))
		return
	}
	for _, item := range items {
		if a, ok := item.attributeOf(r.match); ok {
			r.key = append(r.key, a)
		}
	}
	onMissing := o.get("on_missing_key")
	r.onMissingKey = missingKeyAction(max(onMissing.choice(missingKeyActions), 0))
	if onMissing.present() && len(items) == 0 {
		onMissing.failf("has no effect on a rule without a key")
	}
}

func (r *Rule) parseCost(v value) {
	r.cost.stated = v.present()
	for _, item := range v.someItems() {
		if text := item.node.Value; text != "" && strings.ContainsAny(text[:1], "0123456789+-.") {
			r.cost.fixed += item.integer(0, MaxCost-r.cost.fixed, 0)
		} else if a, ok := item.attributeOf(r.match); ok && a.kind < attrPathName {
			item.reject("must be a number, or an attribute that holds one")
		} else {
			r.cost.attributes = append(r.cost.attributes, a)
		}
	}
}

// parseEnd reads what the rule does once a request is over.
func (r *Rule) parseEnd(o object) {
	for _, item := range o.get("count_status").someItems() {
		r.CountStatus = append(r.CountStatus, scalarAs(item, "a status from 100 to 599, or a class such as 4xx", nil, parseStatuses)...)
		slices.Sort(r.CountStatus)
		r.CountStatus = slices.Compact(r.CountStatus)
	}
	for _, item := range o.get("cost_from_response").someItems() {
		if strings.HasPrefix(strings.ToLower(item.node.Value), "header.") {
			item.reject(`must be a header's name alone, without "header."`)
		}
		r.CostFromResponse = append(r.CostFromResponse, item.headerName())
	}
	r.BlockFor = o.get("block_for").duration(0)
}

func parseStatuses(text string) (statuses []int, ok bool) {
	digits, count := strings.ToLower(text), 1
	if class, ok := strings.CutSuffix(digits, "xx"); ok {
		digits, count = class+"00", 100
	}
	first, err := strconv.Atoi(digits)
	for i := range count {
		statuses = append(statuses, first+i)
	}
	return statuses, err == nil && first >= 100 && first <= 599
}

func (r *Rule) parseOverride(o object, rule shape) override {
	ov := override{
		match:     o.require("match", "{header.x-plan: pro}").within(r.match),
		unlimited: o.get("unlimited").boolean(),
	}
	numbers := slices.IndexFunc(o.fields, func(e entry) bool {
		return slices.Contains([]string{"rate", "burst", "queue", "max"}, e.name)
	})
	switch {
	case ov.unlimited && numbers >= 0:
		o.fields[numbers].failf("has no effect beside unlimited: true")
	case !ov.unlimited && numbers < 0:
		o.failf("must give other numbers, or unlimited: true")
	case !ov.unlimited:
		replaced := rule.overridden(o)
		ov.limit = replaced.limit(o)
	}
	return ov
}
