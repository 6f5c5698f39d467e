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

func (s *Set) parseRule(o object) *Rule {
	r := &Rule{
		Name:  parseName(o.require("name", "api")),
		Mode:  o.get("mode").mode(),
		match: o.get("match").match(),
	}
	pathNames := r.match.pathNames()
	r.except = o.get("except").within(pathNames)
	r.parseKey(o, pathNames)
	r.parseCost(o.get("cost"), pathNames)
	r.parseEnd(o)

	numbers := parseShape(o, r.Name)
	numbers.name = s.limitName(numbers.name, numbers.algorithm)
	r.Limit = numbers.limit(o)
	if numbers.algorithm == leakyBucket {
		r.MaxDelay = o.get("max_delay").duration(defaultMaxDelay)
	}
	for _, item := range o.get("overrides").items() {
		if fields, ok := item.object(overrideFields); ok {
			r.overrides = append(r.overrides, parseOverride(fields, numbers, pathNames))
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

func (r *Rule) parseKey(o object, pathNames []string) {
	key := o.get("key")
	items := key.items()
	if len(items) > maxKeyParts {
		key.failf("may have at most %d attributes, found %d", maxKeyParts, len(items))
		return
	}
	for _, item := range items {
		if a, ok := item.attributeOf(pathNames); ok {
			r.key = append(r.key, a)
		}
	}
	onMissing := o.get("on_missing_key")
	r.onMissingKey = missingKeyAction(max(onMissing.choice(missingKeyActions), 0))
	if onMissing.present() && len(items) == 0 {
		onMissing.failf("has no effect on a rule without a key")
	}
}

func (r *Rule) parseCost(v value, pathNames []string) {
	r.cost.stated = v.present()
	for _, item := range v.someItems() {
		if text := item.node.Value; text != "" && strings.ContainsAny(text[:1], "0123456789+-.") {
			r.cost.fixed += item.integer(0, MaxCost-r.cost.fixed, 0)
		} else if a, ok := item.attributeOf(pathNames); ok && a.kind < attrPathName {
			item.reject("must be a number, or an attribute that holds one")
		} else {
			r.cost.attributes = append(r.cost.attributes, a)
		}
	}
}

// parseEnd reads what the rule does once a request is over.
func (r *Rule) parseEnd(o object) {
	r.CountStatus = parseStatuses(o.get("count_status"))
	for _, item := range o.get("cost_from_response").someItems() {
		if strings.HasPrefix(strings.ToLower(item.node.Value), "header.") {
			item.reject(`must be a header's name alone, without "header."`)
		}
		r.CostFromResponse = append(r.CostFromResponse, item.headerName())
	}
	r.BlockFor = o.get("block_for").duration(0)
}

func parseStatuses(v value) (statuses []int) {
	var listed [600]bool
	for _, item := range v.someItems() {
		span := scalarAs(item, "a status from 100 to 599, or a class such as 4xx", [2]int{}, parseStatusSpan)
		for status := span[0]; status < span[1]; status++ {
			listed[status] = true
		}
	}
	for status := range listed {
		if listed[status] {
			statuses = append(statuses, status)
		}
	}
	return statuses
}

// parseStatusSpan returns the first status, and the one after the last.
func parseStatusSpan(text string) ([2]int, bool) {
	digits, count := strings.ToLower(text), 1
	if class, ok := strings.CutSuffix(digits, "xx"); ok {
		digits, count = class+"00", 100
	}
	first, err := strconv.Atoi(digits)
	return [2]int{first, first + count}, err == nil && first >= 100 && first <= 599
}

func parseOverride(o object, rule shape, pathNames []string) override {
	ov := override{
		match:     o.require("match", "{header.x-plan: pro}").within(pathNames),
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
