package admin

import (
	"cmp"
	"strings"
	"time"

	"github.com/headgate/headgate/internal/jsonapi"
	"github.com/headgate/headgate/internal/ops"
)

// StoreName is what messages call a node's store. It is empty for a node that has
// none, and in the answers of the first release, whose only store was Redis.
type StoreName string

// in puts the name in place of each {store}.
func (n StoreName) in(text string) string {
	return strings.ReplaceAll(text, "{store}", cmp.Or(string(n), "Redis"))
}

// Scope says which nodes an answer speaks for.
type Scope string

// The scopes.
const (
	// Fleet is every node on the store.
	Fleet = Scope(ops.Fleet)
	// Local is a node that has no shared store.
	Local = Scope(ops.ThisNode)
	// Partial is a reading of this node alone, as the store did not answer.
	Partial Scope = "partial"
	// Pending is a change that this node has, and the others will once the store answers.
	Pending = Scope(ops.Pending)
	// Saved is a node that has a state directory, and Unsaved one that cannot write to it.
	Saved   = Scope(ops.Saved)
	Unsaved = Scope(ops.Unsaved)
)

// Target names a key: outright, or by the ID under which it is listed.
type Target struct {
	Rule string        `json:"rule,omitempty"`
	Key  jsonapi.Texts `json:"key,omitempty"`
	ID   string        `json:"id,omitempty"`
}

// Signature says who acts, and why.
type Signature struct {
	Reason string `json:"reason,omitempty"`
	By     string `json:"by,omitempty"`
}

// Precondition keeps an action from ending or replacing a change that its caller has not seen.
type Precondition struct {
	// AsOf is in Unix milliseconds. The action is refused if such a change was made later.
	AsOf *int64 `json:"as_of_ms,omitempty"`
}

// Term is how long a change lasts, or that it is to end now.
type Term struct {
	Duration *int64 `json:"duration_ms,omitempty"`
	Undo     bool   `json:"undo,omitempty"`
}

// ExplainRequest holds a Target or a description of a request.
type ExplainRequest struct {
	Target
	jsonapi.Description
}

// ResetRequest is the body of /v1/reset.
type ResetRequest struct {
	Target
	AllRules bool `json:"all_rules,omitempty"`
	Signature
	Precondition
}

// BlockRequest is the body of /v1/block.
type BlockRequest struct {
	Target
	AllRules bool `json:"all_rules,omitempty"`
	// IP is an address or a network, in place of a Target.
	IP string `json:"ip,omitempty"`
	Term
	Signature
	Precondition
}

// OverrideRequest is the body of /v1/override.
type OverrideRequest struct {
	Target
	Numbers
	Term
	Signature
	Precondition
}

// Numbers are those of an override, named as in a policy.
type Numbers struct {
	Rate      string `json:"rate,omitempty"`
	Burst     *int64 `json:"burst,omitempty"`
	Queue     *int64 `json:"queue,omitempty"`
	Max       *int64 `json:"max,omitempty"`
	Unlimited bool   `json:"unlimited,omitempty"`
}

// RuleRequest is the body of /v1/rule.
type RuleRequest struct {
	Rule string `json:"rule,omitempty"`
	All  bool   `json:"all,omitempty"`
	Mode string `json:"mode,omitempty"`
	Term
	Signature
	Precondition
}

// Outcome answers an action.
type Outcome struct {
	Scope     Scope     `json:"scope"`
	StoreName StoreName `json:"store_name,omitempty"`
	// Done has a sentence for each thing that was done, and Notes for what may surprise.
	Done  []string `json:"done"`
	Notes []string `json:"notes"`
	// Reach says in words which nodes have it.
	Reach string `json:"reach"`
	// Changes are those that were made or undone.
	Changes []Change `json:"changes"`
}

// Change is a live change. Its key is masked. The block of an address or a
// network has that as its Key and its IP, and the rule "*".
type Change struct {
	Kind   string    `json:"kind"`
	Rule   string    `json:"rule"`
	Key    string    `json:"key,omitempty"`
	ID     string    `json:"id,omitempty"`
	IP     string    `json:"ip,omitempty"`
	Effect string    `json:"effect"`
	Reason string    `json:"reason"`
	By     string    `json:"by"`
	Made   time.Time `json:"made"`
	Ends   time.Time `json:"ends"`
	EndsIn int64     `json:"ends_in_ms"`
	// Pending reports that only this node has it, as the store has not answered since.
	Pending bool   `json:"pending"`
	Nodes   Spread `json:"nodes"`
}

// Spread says which nodes have a change. Each list holds the IDs of the first few.
type Spread struct {
	Total       int      `json:"total"`
	Confirmed   int      `json:"confirmed"`
	Have        []string `json:"have"`
	Unconfirmed []string `json:"unconfirmed"`
	// Unable run a release that does not know this kind of change.
	Unable []string `json:"unable"`
}

// Changes answers /v1/changes.
type Changes struct {
	Scope     Scope     `json:"scope"`
	StoreName StoreName `json:"store_name,omitempty"`
	Changes   []Change  `json:"changes"`
	// PendingUndos were undone on this node, and are still in force on the others.
	PendingUndos []Change     `json:"pending_undos"`
	Audit        []ops.Action `json:"audit"`
}

// Top answers /v1/top.
type Top struct {
	Scope     Scope     `json:"scope"`
	StoreName StoreName `json:"store_name,omitempty"`
	Keys      []TopKey  `json:"keys"`
}

// TopKey is a key that was refused. Reason and Shadow are those of the last refusal.
type TopKey struct {
	ID       string  `json:"id"`
	Rule     string  `json:"rule"`
	Key      string  `json:"key"`
	Refusals int64   `json:"refusals"`
	ByMinute []int64 `json:"by_minute"`
	Reason   string  `json:"reason"`
	Shadow   bool    `json:"shadow"`
	LastAgo  int64   `json:"last_ago_ms"`
	// Tenant reports a tenant under fair_by, which can be blocked but not reset or overridden.
	Tenant bool `json:"tenant,omitempty"`
}

// Status answers /v1/status.
type Status struct {
	Scope     Scope     `json:"scope"`
	StoreName StoreName `json:"store_name,omitempty"`
	Now       time.Time `json:"now"`
	// Store is memory, healthy or degraded; with a state directory, saved or unsaved.
	Store string `json:"store"`
	// Nodes starts with the one that answers.
	Nodes []Node `json:"nodes"`
	// SilentNodes have stopped reporting without saying so. Under the scope partial
	// they are all the others, as this node cannot read their reports.
	SilentNodes []Node `json:"silent_nodes"`
	Rules       []Rule `json:"rules"`
	// RulesOmitted reports that another node has more rules than it can list.
	RulesOmitted bool `json:"rules_omitted"`
	// Traffic counts each request once. Its last step, which is not over, began at LastStep.
	Traffic  ops.Series `json:"traffic"`
	Step     int64      `json:"step_ms"`
	LastStep time.Time  `json:"last_step"`
}

// Node is a server or a Go program on the store.
type Node struct {
	ID       string    `json:"id"`
	Host     string    `json:"host"`
	Program  string    `json:"program"`
	Started  time.Time `json:"started"`
	Degraded bool      `json:"degraded"`
	Changes  int       `json:"changes"`
	// Policies and EnvoyConfigs hold versions.
	Policies     []string `json:"policies"`
	EnvoyConfigs []string `json:"envoy_configs"`
	// Reported is when the node last reported, and Older says that it runs the first release.
	Reported time.Time `json:"reported"`
	Older    bool      `json:"older_release"`
}

// Rule is a rule or a shedder. Mode is the one in force, and StatedMode its file's.
type Rule struct {
	Name       string     `json:"name"`
	Kind       string     `json:"kind"`
	Mode       string     `json:"mode"`
	StatedMode string     `json:"stated_mode"`
	Algorithm  string     `json:"algorithm,omitempty"`
	Limit      string     `json:"limit,omitempty"`
	Key        []string   `json:"key,omitempty"`
	Traffic    ops.Series `json:"traffic,omitempty"`
	// NumbersFrom names the attributes that may give a key other numbers than Limit.
	NumbersFrom []string `json:"numbers_from,omitempty"`
	// Metered reports that this node can give the rule's totals.
	Metered bool `json:"metered,omitempty"`
}

// Explanation answers /v1/explain.
type Explanation struct {
	Scope     Scope     `json:"scope"`
	StoreName StoreName `json:"store_name,omitempty"`
	// Allowed reports whether every enforced rule of Rules would admit a request now.
	Allowed bool   `json:"allowed"`
	Summary string `json:"summary"`
	// IP is the address or network that it is about, if any, and Blocks are those that cover all of it.
	IP     string    `json:"ip,omitempty"`
	Blocks []Change  `json:"blocks"`
	Rules  []Finding `json:"rules"`
	Notes  []string  `json:"notes"`
}

// Finding is one rule's part in an Explanation.
type Finding struct {
	Rule    string `json:"rule"`
	Matched bool   `json:"matched"`
	Why     string `json:"why"`
	Mode    string `json:"mode"`
	// Allowed is what the rule says or, in shadow, would say; Verdict is that in words.
	Allowed bool   `json:"allowed"`
	Reason  string `json:"reason,omitempty"`
	Verdict string `json:"verdict"`
	// Undecided reports that some of Plans admit and some refuse. Allowed is then true.
	Undecided bool `json:"undecided,omitempty"`
	// Partial reports a counter that has only some of the requests of the address that was asked for.
	Partial bool   `json:"partial,omitempty"`
	Key     string `json:"key,omitempty"`
	// ID is set if the key is listed, and Refusals counts those of the last 15 minutes.
	ID       string `json:"id,omitempty"`
	Refusals int64  `json:"refusals"`
	// Usage is absent if the rule does not count the request.
	Usage *Usage `json:"usage,omitempty"`
	// Tenant is as in [TopKey].
	Tenant bool `json:"tenant,omitempty"`
	// Source says where the numbers came from, unless the rule has none but its own.
	Source string `json:"source,omitempty"`
	// Plan is set if the key's numbers depend on the request. With "last_refused", Usage
	// has those of its last refusal; with "unknown", only the first of Plans.
	Plan    string      `json:"plan,omitempty"`
	Plans   []PlanUsage `json:"plans,omitempty"`
	Changes []Change    `json:"changes"`
}

// PlanUsage is what a key has left if it is on one plan. Remaining is absent if that is unlimited.
type PlanUsage struct {
	Limit     string `json:"limit"`
	Allowed   bool   `json:"allowed"`
	Remaining *int64 `json:"remaining,omitempty"`
}

// Usage is the state of a counter. Remaining is 0 while its key is blocked.
type Usage struct {
	Algorithm  string `json:"algorithm"`
	Limit      string `json:"limit"`
	Capacity   int64  `json:"capacity"`
	Used       int64  `json:"used"`
	Remaining  int64  `json:"remaining"`
	RetryAfter int64  `json:"retry_after_ms"`
	ResetAfter int64  `json:"reset_after_ms"`
	Degraded   bool   `json:"degraded"`
}
