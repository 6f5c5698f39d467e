// Package rules reads a policy file and matches requests against it.
//
// A [Set] is one version of the file, compiled and immutable; [Live] holds the
// version in force. [Attributes.Match] turns a [Request] into the limit, key and
// cost of each rule that covers it. Nothing here counts: package engine does that.
package rules

import (
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/glob"
	"github.com/headgate/headgate/internal/limits"
	"github.com/headgate/headgate/shed"
)

// The stated limits of a policy.
const (
	MaxBytes = 8 << 20
	MaxRules = 10_000
	// MaxApplied is how many rules may apply to one request: one group of checks.
	MaxApplied = 64
)

// The header dialects that a policy may list.
const (
	DialectIETF       = "ietf"
	DialectXRateLimit = "x-ratelimit"
)

// Dialects lists every header dialect.
var Dialects = []string{DialectIETF, DialectXRateLimit}

// Mode says whether a rule or a shedder acts on what it finds.
type Mode uint8

// The modes.
const (
	Enforce Mode = iota // counts, refuses and delays
	Shadow              // counts and reports only
	Off                 // does nothing
)

// Modes lists the modes' names, in the order of their values.
var Modes = []string{"enforce", "shadow", "off"}

func (m Mode) String() string { return Modes[m] }

// Set is one version of a policy. It is immutable and safe for concurrent use.
type Set struct {
	// Version is a short hash of the file's bytes.
	Version string
	// Rules are in file order.
	Rules []*Rule
	// Dialects names the response headers to send.
	Dialects []string
	// Refusal is the top level's, or nil.
	Refusal *Refusal
	// Fleet and Worker are the load shedders' settings, or nil.
	Fleet  *shed.FleetConfig
	Worker *shed.WorkerConfig
	// Warnings name what is valid, and does not do what it seems to.
	Warnings []Problem
	responseReading
	// Bills reports that some rule is soft or metered, so that settlements are observed.
	Bills bool
	// Notifies reports that some rule has notify.
	Notifies bool

	byName      map[string]*Rule
	byLimitName map[string]*Rule // those whose limit has another name
	index       pathIndex
	// pathOutlines has a glob for each path pattern, and pathUses counts their uses.
	pathOutlines glob.Set
	pathUses     int
	// prioritized holds the match of each of priorities.
	prioritized selectorList
	priorities  []shed.Priority
	callerAttrs callerAttrs
	readsHost   bool
	body        bodyUse
	jwt         *jwtSettings
	bodyFiles   map[string]string // the refusals' bodies, by path
	tables      []*tableUse

	trusted        prefixSet
	trustsUnix     bool
	clientIPHeader string
	ipv6Prefix     int
	corsOrigins    []string
}

func newSet() *Set {
	return &Set{
		Dialects:       []string{DialectIETF, DialectXRateLimit},
		byName:         map[string]*Rule{},
		clientIPHeader: forwardedFor,
		ipv6Prefix:     64,
	}
}

func (s *Set) add(r *Rule) {
	s.index.add(len(s.Rules), r.match)
	s.Rules = append(s.Rules, r)
	r.keyText = strings.Join(r.KeyAttributes(), " ")
	s.byName[r.Name] = r
	s.addNames(r)
	r.plans = sync.OnceValue(r.listPlans)
}

// ReadsHost reports whether anything in the policy depends on a request's host.
func (s *Set) ReadsHost() bool { return s.readsHost }

// Rule returns the rule of that name, or nil.
func (s *Set) Rule(name string) *Rule { return s.byName[name] }

// Rule is one limit, and the requests that it covers.
type Rule struct {
	Name string
	Mode Mode
	// Limit holds the rule's own numbers; an override may replace them.
	Limit headgate.Limit
	// MaxDelay bounds the wait in a leaky bucket's queue. It is 0 elsewhere.
	MaxDelay time.Duration
	// CountStatus lists the only statuses that stay charged. Nil means all.
	CountStatus []int
	// BlockFor is how long a key that uses up the limit is locked out, or 0.
	BlockFor time.Duration
	// Rising is nil unless later lockouts last longer than BlockFor, the first.
	Rising *RisingLockouts
	// KeyForm says which spellings and addresses share a counter.
	KeyForm KeyForm
	// Refusal is the rule's, or else the top level's, or nil.
	Refusal *Refusal
	// CostFromResponse gives the final cost. It is nil if the first one stands.
	CostFromResponse *ResponseCost
	// Notify lists the shares of the limit at which an event is sent, lowest first.
	Notify []Threshold

	operatorName string // if it differs from Name
	match        selector
	except       selectorList
	exceptsFirst bool
	key          []*attribute
	keyText      string // the same for rules that have the same key
	onMissingKey missingKeyAction
	cost         cost
	numbersFrom  *numbersFrom // nil unless an attribute gives some number
	fair         *fairness    // nil without fair_by
	// overridden holds the match of each of overrides.
	overridden selectorList
	overrides  []override
	plans      func() rulePlans
	quota      quota
}

type override struct {
	limit     headgate.Limit
	unlimited bool
}

// HoldsSlot reports whether the rule limits requests in flight.
func (r *Rule) HoldsSlot() bool { return r.Limit.Algorithm() == limits.Concurrency }

// Paces reports whether the rule is a leaky bucket, whose charges are final.
func (r *Rule) Paces() bool { return Paces(r.Limit) }

// Paces reports whether limit is a leaky bucket.
func Paces(limit headgate.Limit) bool { return limit.Algorithm() == limits.LeakyBucket }

// NeedsEnd reports whether the rule must hear how a request ended to work fully.
func (r *Rule) NeedsEnd() bool {
	return r.CountStatus != nil || r.CostFromResponse != nil || r.HoldsSlot()
}

// KeyAttributes names the parts of the rule's key, such as "header.x-api-key".
func (r *Rule) KeyAttributes() []string { return attributeNames(r.key) }

// CostAttributes names the attributes that the rule's cost is read from.
func (r *Rule) CostAttributes() []string { return attributeNames(r.cost.attributes) }

// MatchAttributes names, sorted, what match, except and the overrides look at.
func (r *Rule) MatchAttributes() []string {
	var names textSet
	for _, c := range slices.Concat(r.match, r.except.clauses, r.overridden.clauses) {
		for i := range c {
			names.add(c[i].attribute.text)
		}
	}
	slices.Sort(names.list)
	return names.list
}

func attributeNames(attributes []*attribute) []string {
	var names []string
	for _, a := range attributes {
		names = append(names, a.text)
	}
	return names
}
