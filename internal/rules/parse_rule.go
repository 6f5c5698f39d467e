package rules

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/limits"
	"github.com/headgate/headgate/internal/yamlfile"
)

var (
	ruleFields = []string{
		"name", "match", "except", "key", "on_missing_key", "cost", "cost_from_response", "mode", "scope", "on_failure", "tolerance",
		"algorithm", "rate", "timezone", "burst", "queue", "max_delay", "max", "lease",
		"count_status", "block_for", "overrides",
		"rate_from", "burst_from", "max_from", "fold_key", "ipv4_prefix", "ipv6_prefix", "forgive_after", "refusal",
		"anchor", "soft", "meter", "notify",
		"fair_by", "weight_from",
	}
	overrideFields = []string{"match", "rate", "burst", "queue", "max", "unlimited", "soft"}
	algorithms     = append(slices.Clone(limits.Algorithms), limits.Concurrency)
)

const (
	defaultMaxDelay = 30 * time.Second
	maxKeyParts     = 16
)

func (p *parser) parseRule(o yamlfile.Object) *Rule {
	r := &Rule{
		Name:       parseName(o.Require("name", "api")),
		Mode:       readMode(o.Get("mode")),
		match:      p.parseMatch(o.Get("match")),
		except:     selectorList{quantifier: everyValue},
		overridden: selectorList{quantifier: everyValue},
	}
	for _, c := range r.match {
		for i := range c {
			c[i].takesCarried = true
		}
	}
	pathNames := r.match.pathNames()
	except := p.parseWithin(o.Get("except"), pathNames)
	r.except.add(except)
	var taken takenValues
	taken.add(except, o.Get("except").Line)
	if taken.covers(r.match) > 0 {
		o.Get("except").Warnf("takes out every request that match takes in, so the rule never applies")
	}
	p.parseKey(r, o, pathNames)
	p.parseCost(r, o.Get("cost"), pathNames)
	r.CostFromResponse = p.parseResponseCost(o.Get("cost_from_response"), pathNames)
	r.parseEnd(o)

	numbers := parseLimit(o, r.Name)
	numbers.Name = p.limitName(numbers.Name, numbers.Algorithm)
	r.Limit = numbers.limit(o)
	if numbers.Algorithm == limits.LeakyBucket {
		r.MaxDelay = readDuration(o.Get("max_delay"), defaultMaxDelay)
	}
	for item := range o.Get("overrides").Items() {
		if fields, ok := item.Object(overrideFields); ok {
			match := p.parseWithin(fields.Require("match", "{header.x-plan: pro}"), pathNames)
			taken.take(match, item)
			r.overridden.add(match)
			r.overrides = append(r.overrides, parseOverride(fields, numbers))
		}
	}
	p.parseNumbersFrom(r, o, pathNames)
	p.parseFairness(r, o, pathNames)
	r.parseKeyForm(o)
	r.Refusal = p.parseRefusal(o.Get("refusal"), p.Refusal)
	p.parseQuota(r, o, pathNames)
	p.parseNotify(r, o.Get("notify"))
	r.warnOfNumbers(o)
	r.warnOfTolerance(o.Get("tolerance"), numbers)
	return r
}

func parseName(v yamlfile.Value) string {
	return yamlfile.As(v, "1 to 128 of letters, digits and _ . : / -", "", func(name string) (string, bool) {
		return name, headgate.Concurrency(name, 1).Validate() == nil
	})
}

func readMode(v yamlfile.Value) Mode { return Mode(max(v.Choice(Modes), 0)) }

func (p *parser) parseKey(r *Rule, o yamlfile.Object, pathNames []string) {
	key := o.Get("key")
	if key.Len() > maxKeyParts {
		key.Rejectf("may have at most %d attributes, found %s", maxKeyParts, key.Count())
		return
	}
	for item := range key.Items() {
		if a, ok := p.attributeOf(item, pathNames); ok {
			r.key = append(r.key, a)
			p.noteCallerAttr(item, a, true)
		}
	}
	onMissing := o.Get("on_missing_key")
	r.onMissingKey = missingKeyAction(max(onMissing.Choice(missingKeyActions), 0))
	if onMissing.Present() && key.Len() == 0 {
		onMissing.Failf("has no effect on a rule without a key")
	}
}

func (p *parser) parseCost(r *Rule, v yamlfile.Value, pathNames []string) {
	if r.cost.stated = v.Present(); p.parseWeightedCost(r, v, pathNames) {
		return
	}
	for item := range v.SomeItems() {
		if text := item.Node.Value; text != "" && strings.ContainsAny(text[:1], "0123456789+-.") {
			r.cost.fixed += readInteger(item, 0, MaxCost-r.cost.fixed, 0)
		} else if a, ok := p.attributeOf(item, pathNames); ok && a.kind < attrPathName {
			item.Reject("must be a number, or an attribute that holds one")
		} else if ok {
			r.cost.attributes = append(r.cost.attributes, a)
			p.noteCallerAttr(item, a, false)
		}
	}
}

// parseEnd reads what the rule does once a request is over.
func (r *Rule) parseEnd(o yamlfile.Object) {
	r.CountStatus = parseStatuses(o.Get("count_status"))
	r.parseLockouts(o)
}

func parseStatuses(v yamlfile.Value) (statuses []int) {
	var listed [600]bool
	for item := range v.SomeItems() {
		span := yamlfile.As(item, "a status from 100 to 599, or a class such as 4xx", [2]int{}, parseStatusSpan)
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

func parseOverride(o yamlfile.Object, rule draft) override {
	ov := override{unlimited: o.Get("unlimited").Bool()}
	numbers := slices.IndexFunc(o.Fields, func(e yamlfile.Entry) bool {
		return slices.Contains([]string{"rate", "burst", "queue", "max", "soft"}, e.Name)
	})
	switch {
	case ov.unlimited && numbers >= 0:
		o.Fields[numbers].Failf("has no effect beside unlimited: true")
	case !ov.unlimited && numbers < 0:
		o.Failf("must give other numbers, or unlimited: true")
	case !ov.unlimited:
		replaced := rule.overridden(o)
		ov.limit = replaced.limit(o)
	}
	return ov
}
