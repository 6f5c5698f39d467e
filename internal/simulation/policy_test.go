package simulation

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/headgate/headgate/internal/limits"
)

// dice are a run's only source of choices.
type dice struct{ *rand.Rand }

func (d dice) oneIn(n int) bool { return d.IntN(n) == 0 }

func (d dice) upTo(most time.Duration) time.Duration {
	return time.Duration(d.Int64N(most.Milliseconds())+1) * time.Millisecond
}

func pick[T any](d dice, from ...T) T { return from[d.IntN(len(from))] }

// A rule is the model's own form of one. It shares no code with package rules.
type rule struct {
	name, algorithm     string
	period              time.Duration
	calendar            string // day, week or month, in place of period
	path, exceptMethod  string
	key, onMissing      string
	fold, byNetwork     bool
	cost                string
	costFromResponse    bool
	countsFailures      bool
	blockFor            []time.Duration
	forgiveAfter        time.Duration
	lease, maxDelay     time.Duration
	hasPlans            bool
	unitsFrom           bool
	burstFrom           bool
	perNode             bool
	anchored, metered   bool
	notify              []int64 // in percent
	fair, weighted      bool
	refusal             bool
	units, burst, queue int64 // a reload changes these, and those below
	mode, onFailure     string
	tolerance           int64 // in percent
	soft                bool
}

func (r *rule) is(algorithms ...string) bool { return slices.Contains(algorithms, r.algorithm) }

// refunds reports whether a charge can be corrected, and the rule be soft.
func (r *rule) refunds() bool { return !r.is(limits.LeakyBucket, limits.Concurrency) }

const (
	byTenant = "table.user.tenant"
	byName   = "attr.name"
	byIP     = "ip"

	fixedCost, statedCost, weightedCost = "2", "attr.cost", "{attr.cost: 1.5}"
)

func randomRule(d dice, name string) *rule {
	r := &rule{
		name:      name,
		algorithm: pick(d, append([]string{limits.TokenBucket, limits.FixedWindow, limits.FixedWindow, limits.Concurrency}, limits.Algorithms...)...),
		period:    pick(d, time.Second, 2*time.Second, 5*time.Second),
		path:      pick(d, "/a", "/b", "/*"), exceptMethod: pick(d, "", "", "POST"),
		key:  pick(d, "", byTenant, byTenant, byName, byIP),
		cost: pick(d, "", "", fixedCost, statedCost, weightedCost),

		hasPlans: d.oneIn(3), unitsFrom: d.oneIn(3), perNode: d.oneIn(8), refusal: d.oneIn(8),
	}
	switch r.algorithm {
	case limits.TokenBucket:
		r.burstFrom, r.fair = d.oneIn(4), d.oneIn(3)
	case limits.LeakyBucket:
		r.maxDelay = pick(d, 0, time.Second)
	case limits.Concurrency:
		r.lease, r.fair = pick(d, 0, 3*time.Second), d.oneIn(2)
	case limits.FixedWindow:
		r.calendar = pick(d, "", "day", "week", "month")
		r.metered = r.calendar != "" && !d.oneIn(4)
		if r.anchored = (r.calendar == "week" || r.calendar == "month") && d.oneIn(2); r.anchored {
			r.key = byTenant
		}
		r.notify = pick(d, nil, []int64{50, 100}, []int64{80})
	}
	if r.fair {
		r.key, r.weighted = pick(d, "", byIP), d.oneIn(2)
	}
	switch r.key {
	case byTenant:
		r.onMissing = pick(d, "", "ip", "skip", "refuse")
	case byName:
		r.fold = d.oneIn(2)
	case byIP:
		r.byNetwork = d.oneIn(2)
	}
	if r.refunds() {
		r.costFromResponse, r.countsFailures = d.oneIn(3), d.oneIn(5)
	}
	if !r.fair && !r.is(limits.Concurrency) && d.oneIn(4) {
		r.blockFor = []time.Duration{time.Second, 2 * time.Second, 4 * time.Second}[:1+d.IntN(3)]
		r.forgiveAfter = pick(d, 2*time.Second, time.Minute)
	}
	return r.renumbered(d)
}

// renumbered returns a rule that keeps r's counters.
func (r rule) renumbered(d dice) *rule {
	r.units, r.burst, r.queue = 2+d.Int64N(30), 0, d.Int64N(8)
	r.mode, r.onFailure, r.tolerance = "enforce", "", 0
	switch {
	case r.calendar != "":
		r.units *= 8
	case r.is(limits.Concurrency):
		r.units = 1 + r.units/3
	case r.is(limits.TokenBucket) && d.oneIn(2):
		r.burst = 1 + d.Int64N(40)
	}
	if d.oneIn(6) {
		r.mode = pick(d, "shadow", "shadow", "off")
	}
	if !r.perNode {
		r.onFailure = pick(d, "", "", "local", "allow", "deny")
	}
	if r.refunds() && !r.fair && d.oneIn(3) {
		r.tolerance = pick[int64](d, 20, 50)
	}
	r.soft = r.refunds() && d.oneIn(6)
	return &r
}

func (r *rule) stated(units int64) string {
	switch {
	case r.is(limits.Concurrency):
		return fmt.Sprint("max: ", units)
	case r.calendar != "":
		return fmt.Sprintf("rate: %d/%s", units, r.calendar)
	}
	return fmt.Sprintf("rate: %d/%v", units, r.period)
}

// fields gives the rule as a policy has it, with "NAME: VALUE" for each field.
func (r *rule) fields(zone *time.Location) []string {
	fields := []string{"name: " + r.name, "algorithm: " + r.algorithm, r.stated(r.units), fmt.Sprintf("match: {path: %q}", r.path), "mode: " + r.mode}
	add := func(when bool, format string, args ...any) {
		if when {
			fields = append(fields, fmt.Sprintf(format, args...))
		}
	}
	list := func(values any) string { return strings.ReplaceAll(fmt.Sprint(values), " ", ", ") }
	add(r.exceptMethod != "", "except: {method: %s}", r.exceptMethod)
	add(r.key != "", "key: %s", r.key)
	add(r.onMissing != "", "on_missing_key: %s", r.onMissing)
	add(r.fold, "fold_key: true")
	add(r.byNetwork, "ipv4_prefix: 24")
	add(r.byNetwork, "ipv6_prefix: 48")
	add(r.cost != "", "cost: %s", r.cost)
	add(r.costFromResponse, "cost_from_response: X-Used")
	add(r.countsFailures, "count_status: 401")
	add(len(r.blockFor) > 0, "block_for: %s", list(r.blockFor))
	add(len(r.blockFor) > 1, "forgive_after: %v", r.forgiveAfter)
	add(r.lease > 0, "lease: %v", r.lease)
	add(r.maxDelay > 0, "max_delay: %v", r.maxDelay)
	add(r.burst > 0, "burst: %d", r.burst)
	add(r.is(limits.LeakyBucket), "queue: %d", r.queue)
	add(r.calendar != "", "timezone: %s", zone)
	add(r.unitsFrom && r.is(limits.Concurrency), "max_from: table.user.units")
	add(r.unitsFrom && !r.is(limits.Concurrency), "rate_from: table.user.units")
	add(r.burstFrom, "burst_from: table.user.burst")
	add(r.perNode, "scope: node")
	add(r.onFailure != "", "on_failure: %s", r.onFailure)
	add(r.tolerance > 0, "tolerance: %d%%", r.tolerance)
	add(r.anchored, "anchor: table.user.%s_starts", r.calendar)
	add(r.soft, "soft: true")
	add(r.metered, "meter: true")
	add(r.notify != nil, "notify: %s", strings.NewReplacer(",", "%,", "]", "%]").Replace(list(r.notify)))
	add(r.fair, "fair_by: %s", byTenant)
	add(r.weighted, "weight_from: table.user.weight")
	add(r.refusal, "refusal: {status: 403}")
	plans := fmt.Sprintf("{match: {table.user.plan: pro}, %s}, {match: {table.user.plan: vip}, unlimited: true}", r.stated(2*r.units))
	if r.refunds() {
		plans += ", {match: {table.user.plan: team}, soft: true}"
	}
	add(r.hasPlans, "overrides: [%s]", plans)
	return fields
}

// A policy is one version of the fleet's.
type policy struct {
	rules []*rule
	zone  *time.Location
	// fleetCapacity is the fleet shedder's, or 0.
	fleetCapacity int
	generation    int
}

func randomPolicy(d dice, zone *time.Location) *policy {
	p := &policy{zone: zone, fleetCapacity: pick(d, 0, 0, 12)}
	for i := range 1 + d.IntN(4) {
		p.rules = append(p.rules, randomRule(d, fmt.Sprint("r", i)))
	}
	return p
}

// edited gives one rule other numbers, or replaces it.
func (p policy) edited(d dice) *policy {
	p.rules, p.generation = slices.Clone(p.rules), p.generation+1
	if i := d.IntN(len(p.rules)); d.oneIn(5) {
		p.rules[i] = randomRule(d, fmt.Sprint("new", p.generation))
	} else {
		p.rules[i] = p.rules[i].renumbered(d)
	}
	return &p
}

func (p *policy) has(name string) bool {
	return slices.ContainsFunc(p.rules, func(r *rule) bool { return r.name == name })
}

func (p *policy) String() string {
	text := "tables: {user: {file: users.jsonl, by: header.x-user, column: user}}\n"
	if p.fleetCapacity > 0 {
		text += fmt.Sprintf("shedders: {fleet: {capacity: %d, reserved: 0}}\n", p.fleetCapacity)
	}
	text += "rules:\n"
	for _, r := range p.rules {
		text += "  - {" + strings.Join(r.fields(p.zone), ", ") + "}\n"
	}
	return text
}

// A row is a user's in the table. Its zero value stands for a stranger.
type row struct {
	User   string `json:"user"`
	Tenant string `json:"tenant"`
	Plan   string `json:"plan"`
	Units  string `json:"units"`
	Burst  string `json:"burst"`
	Weight string `json:"weight"`

	MonthStarts string `json:"month_starts"`
	WeekStarts  string `json:"week_starts"`
}

type table map[string]row

var users = []string{"ann", "bob", "cy"}

// anchors gives each tenant's, and how long after midnight they start a window. Those of "other" start none in a run.
var anchors = map[string]struct {
	month, week string
	after       time.Duration
}{
	"plain": {}, "late": {"2000-03-01 00:00:03", "2000-03-06 00:00:03", 3 * time.Second}, "other": {"15", "wed", 48 * time.Hour},
}

func randomTable(d dice) table {
	t := table{}
	for _, user := range users {
		tenant := pick(d, "plain", "late", "other")
		t[user] = row{
			user, tenant, pick(d, "free", "free", "pro", "team", "vip"), pick(d, "", "", "5", "12", "40", "90", "unlimited", "0", "n/a"),
			pick(d, "", "3", "25"), pick(d, "", "3"), anchors[tenant].month, anchors[tenant].week,
		}
	}
	return t
}

func (t table) String() string {
	var text strings.Builder
	for _, user := range users {
		_ = json.NewEncoder(&text).Encode(t[user]) // it holds only strings
	}
	return text.String()
}
