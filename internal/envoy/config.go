// Package envoy is Envoy's rate limit service. It reads the config directory of
// envoyproxy/ratelimit and gives that service's answers, from a headgate.Limiter.
//
// A call goes through match.go (descriptors become checks), charge.go (the Limiter
// decides) and answer.go (decisions become statuses).
package envoy

import (
	"errors"
	"maps"
	"slices"

	rls "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/rules"
)

// LoadOptions say how a config directory is read.
type LoadOptions struct {
	// MergeDomains lets several files add descriptors to one domain.
	MergeDomains bool
	// FreeRefusals makes "refusals: free" the default of every file.
	FreeRefusals bool
}

// A Config is the content of a config directory. It is immutable.
type Config struct {
	// Warnings name what loaded but does nothing.
	Warnings []rules.Problem

	version string // a short hash of the files
	domains map[string]*domain
	rules   []*Rule
}

// Domains returns the names of the domains, sorted.
func (c *Config) Domains() []string { return slices.Sorted(maps.Keys(c.domains)) }

// Rules returns the rules that the files state, in their order.
func (c *Config) Rules() []*Rule { return c.rules }

type domain struct {
	node
	file         string
	freeRefusals bool
	override     *Rule // stands for every limit that a call brings with it
}

// A node is a descriptor of the config.
type node struct {
	id        string // "key" or "key_value", as envoyproxy/ratelimit joins them
	pattern   []string
	shared    bool
	rule      *Rule
	children  map[string]*node
	wildcards []*node // in file order
}

// A Rule is one rate_limit of a config.
type Rule struct {
	// Name is the domain and the path to the descriptor, such as
	// "shop.tenant.plan_30". It is unique, and the same after a reload.
	Name string
	// Limit is the zero Limit for a rule that is Unlimited.
	Limit             headgate.Limit
	Unlimited, Shadow bool

	quota     bool
	overdraft bool
	replaces  []string
	reported  *rls.RateLimitResponse_RateLimit
	metadata  *structpb.Struct
	counts    *ruleCounts // set by the Service that uses the rule
}

// Load reads a config directory, or a single file. Errors in what the files say
// are reported together, as a *[rules.Error].
func Load(path string, options LoadOptions) (*Config, error) {
	files, err := readFiles(path)
	if err != nil {
		return nil, err
	}
	return parse(path, files, options)
}

// invalidField splits a Limit's validation error into its field and its problem.
func invalidField(err error) (field, problem string) {
	if invalid, ok := errors.AsType[*headgate.InvalidError](err); ok {
		return invalid.Field, invalid.Problem
	}
	return "", err.Error()
}
