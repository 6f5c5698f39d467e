// Package envoy is Envoy's rate limit service. It reads the config of
// envoyproxy/ratelimit, from files or by xDS, and gives that service's answers, from a headgate.Limiter.
//
// A call goes through match.go (descriptors become checks), call.go (package engine
// decides, charging as charge.go says) and answer.go (decisions become statuses).
package envoy

import (
	"maps"
	"slices"

	rls "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/glob"
	"github.com/headgate/headgate/internal/rules"
)

// LoadOptions say how a config directory is read.
type LoadOptions struct {
	// MergeDomains lets several files add descriptors to one domain.
	MergeDomains bool
	// FreeRefusals makes "refusals: free" the default of every file.
	FreeRefusals bool
	// QuotaMode puts every limit in quota mode, those that calls bring included.
	QuotaMode bool
	// RatelimitMetrics serves envoyproxy/ratelimit's metrics too, which gives
	// detailed_metric and value_to_metric their effect.
	RatelimitMetrics bool
}

// A Config is the content of a config directory. It is immutable.
type Config struct {
	// Warnings name what loaded but does nothing.
	Warnings []rules.Problem

	source  string // the path, or what stands for it
	version string // a short hash of the content
	domains map[string]*domain
	rules   []*DescriptorRule
}

// Domains returns the names of the domains, sorted.
func (c *Config) Domains() []string { return slices.Sorted(maps.Keys(c.domains)) }

// Rules returns the rules that the files state, in their order.
func (c *Config) Rules() []*DescriptorRule { return c.rules }

type domain struct {
	node
	file         string
	freeRefusals bool
	override     *DescriptorRule // stands for every limit that a call brings with it
}

// A node is a descriptor of the config.
type node struct {
	id       string // "key" or "key_value", as envoyproxy/ratelimit joins them
	shared   bool
	parent   *node // nil for a domain
	inMetric bool  // value_to_metric
	rule     *DescriptorRule
	children map[string]*node
	// wildcards are the children with a * in their id, in file order, as patterns numbers them.
	wildcards []*node
	patterns  *glob.Set
}

func (n *node) addWildcard(pattern glob.Pattern, child *node) {
	if n.patterns == nil {
		n.patterns = &glob.Set{}
	}
	if n.patterns.Add(pattern) == len(n.wildcards) {
		n.wildcards = append(n.wildcards, child)
	}
}

// prepare indexes the wildcards at and under n, so that no call waits for that.
func (n *node) prepare() {
	if n.patterns != nil {
		n.patterns.Prepare()
	}
	for _, child := range n.children {
		child.prepare()
	}
}

// A DescriptorRule is one rate_limit of a config.
type DescriptorRule struct {
	// Name is the domain and the path to the descriptor, such as
	// "shop.tenant.plan_30". It is unique, and the same after a reload.
	Name string
	// Limit is the zero Limit for a rule that is Unlimited.
	Limit             headgate.Limit
	Unlimited, Shadow bool

	stat      statName
	quota     bool
	overdraft bool
	replaces  []string
	reported  *rls.RateLimitResponse_RateLimit
	metadata  *structpb.Struct
	counts    *ruleCounts // set by the Service that uses the rule
	common    *rules.Rule // the rule as the engine takes it; set likewise
}

func (r *DescriptorRule) forEngine() *rules.Rule {
	common := &rules.Rule{Name: r.Name, Limit: r.Limit}
	if r.Shadow {
		common.Mode = rules.Shadow
	}
	return common
}

// Load reads a config directory, or a single file. Errors in what the files say
// are reported together, as a *[rules.Error].
func Load(path string, options LoadOptions) (*Config, error) {
	files, err := readFiles(path)
	if err != nil {
		return nil, err
	}
	return Parse(path, files, options)
}
