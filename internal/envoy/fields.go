package envoy

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
	"go.yaml.in/yaml/v3"

	"github.com/headgate/headgate/internal/rules"
)

// The keys of each kind of mapping.
var (
	fileKeys       = []string{"domain", "descriptors", "name", "refusals"}
	descriptorKeys = []string{"key", "value", "descriptors", "rate_limit", "shadow_mode", "quota_mode", "share_threshold", "detailed_metric", "value_to_metric", "metadata"}
	limitKeys      = append([]string{"unit", "requests_per_unit", "unlimited", "name", "replaces"}, addedLimitKeys...)
	replacesKeys   = []string{"name"}

	// envoyproxy/ratelimit does not know these.
	addedLimitKeys = []string{"algorithm", "burst", "queue", "period", "timezone", "overdraft"}
)

// maxVisits bounds the work that aliases can make of a small file. Without
// aliases, no config within maxConfigBytes comes near it.
const maxVisits = maxConfigBytes / 2

// maxDepth bounds the nesting of descriptors and of merge keys, which an alias
// can make endless.
const maxDepth = 64

// A reporter collects problems, each once however often an alias repeats it.
type reporter struct {
	file             string
	errors, warnings []rules.Problem
	seen             map[rules.Problem]bool
	visits           int
	stopped          bool
}

func (r *reporter) report(list *[]rules.Problem, at *yaml.Node, field, message string) {
	problem := rules.Problem{File: r.file, Field: field, Message: message}
	if at != nil {
		problem.Line = at.Line
	}
	if !r.seen[problem] && !r.stopped {
		r.seen[problem] = true
		*list = append(*list, problem)
	}
}

func (r *reporter) fail(at *yaml.Node, field, format string, args ...any) {
	r.report(&r.errors, at, field, fmt.Sprintf(format, args...))
}

func (r *reporter) warn(at *yaml.Node, field, format string, args ...any) {
	r.report(&r.warnings, at, field, fmt.Sprintf(format, args...))
}

// stop reports a config that is past a bound, and ends the reading of it.
func (r *reporter) stop(at *yaml.Node, format string, args ...any) {
	r.fail(at, "", format, args...)
	r.stopped = true
}

// visit counts n more nodes, and says whether to go on.
func (r *reporter) visit(at *yaml.Node, n, depth int) bool {
	if r.visits += n; r.visits > maxVisits {
		r.stop(at, "aliases expand to more than %d values", maxVisits)
	}
	if depth > maxDepth {
		r.stop(at, "is nested more than %d deep", maxDepth)
	}
	return !r.stopped
}

// fields is a YAML mapping whose getters report a value of the wrong type. A null
// is the same as an absent key.
type fields struct {
	*reporter
	at     *yaml.Node
	values map[string]*yaml.Node
}

// mapping reads the mapping that field holds. It is false when there is none.
func (r *reporter) mapping(at *yaml.Node, field string, known []string) (fields, bool) {
	f := fields{r, resolve(at), map[string]*yaml.Node{}}
	return f, f.collect(f.at, field, known, 0)
}

func (f fields) collect(from *yaml.Node, field string, known []string, depth int) bool {
	if from.Kind != yaml.MappingNode {
		f.fail(from, field, "must be a mapping with keys such as %s, not %s", known[0], describe(from))
		return false
	}
	if !f.visit(from, 1+len(from.Content)/2, depth) {
		return false
	}
	var own []int
	for i := 0; i < len(from.Content); i += 2 {
		if from.Content[i].ShortTag() != "!!merge" {
			own = append(own, i)
			continue
		}
		merged := []*yaml.Node{from.Content[i+1]}
		if list := resolve(merged[0]); list.Kind == yaml.SequenceNode {
			merged = list.Content
		}
		for _, source := range slices.Backward(merged) {
			f.collect(resolve(source), "<<", known, depth+1)
		}
	}
	given := map[string]bool{}
	for _, i := range own {
		key := resolve(from.Content[i])
		if !slices.Contains(known, key.Value) {
			f.strayKey(key, known)
			continue
		}
		if given[key.Value] {
			f.warn(key, key.Value, "is given twice; the last one counts")
		}
		given[key.Value] = true
		f.values[key.Value] = resolve(from.Content[i+1])
	}
	return !f.stopped
}

// strayKey lets a misplaced key pass where envoyproxy/ratelimit does.
func (f fields) strayKey(key *yaml.Node, known []string) {
	var home string
	switch {
	case slices.Contains(limitKeys, key.Value):
		home = "under rate_limit"
	case slices.Contains(descriptorKeys, key.Value):
		home = "in a descriptor, beside key"
	case slices.Contains(fileKeys, key.Value):
		home = "at the top of the file"
	default:
		f.fail(key, key.Value, "is not a known key%s", suggest(key.Value, known))
		return
	}
	if key.Value == "refusals" || slices.Contains(addedLimitKeys, key.Value) {
		f.fail(key, key.Value, "belongs %s", home)
	} else {
		f.warn(key, key.Value, "does nothing here; it belongs %s", home)
	}
}

func (f fields) has(key string) bool {
	value := f.values[key]
	return value != nil && value.ShortTag() != "!!null"
}

// place returns where to report a problem with key.
func (f fields) place(key string) *yaml.Node {
	if value := f.values[key]; value != nil {
		return value
	}
	return f.at
}

func (f fields) reject(key, format string, args ...any) { f.fail(f.place(key), key, format, args...) }

// text returns a scalar as it was written, so that 030 and yes stay what they are.
func (f fields) text(key string) string {
	if !f.has(key) {
		return ""
	}
	if f.values[key].Kind != yaml.ScalarNode {
		f.reject(key, "must be text, not %s", describe(f.values[key]))
	}
	return f.values[key].Value
}

func (f fields) required(key string) string {
	text := f.text(key)
	if text == "" && (!f.has(key) || f.values[key].Kind == yaml.ScalarNode) {
		f.reject(key, "is required")
	}
	return text
}

func (f fields) flag(key string) (on bool) {
	if f.has(key) && f.values[key].Decode(&on) != nil {
		f.reject(key, "must be true or false, not %s", describe(f.values[key]))
	}
	return on
}

// count returns a number that fits the protocol's 32 bits.
func (f fields) count(key string) int64 {
	var n uint32
	if f.has(key) && (f.values[key].ShortTag() != "!!int" || f.values[key].Decode(&n) != nil) {
		f.reject(key, "must be a whole number from 0 to %d, without quotes, not %s", uint32(math.MaxUint32), describe(f.values[key]))
	}
	return int64(n)
}

func (f fields) list(key string) []*yaml.Node {
	if !f.has(key) {
		return nil
	}
	list := f.values[key]
	if list.Kind != yaml.SequenceNode {
		f.reject(key, "must be a list whose items start with a dash, not %s", describe(list))
		return nil
	}
	if !f.visit(list, len(list.Content), 0) {
		return nil
	}
	return list.Content
}

func resolve(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

func describe(n *yaml.Node) string {
	switch {
	case n.Kind == yaml.MappingNode:
		return "a mapping"
	case n.Kind == yaml.SequenceNode:
		return "a list"
	case n.ShortTag() == "!!null":
		return "nothing"
	}
	return fmt.Sprintf("%.60q", n.Value)
}

// suggest names the choice nearest to a misspelled word, or else all of them.
func suggest(word string, choices []string) string {
	if len(word) <= 64 {
		distance := func(choice string) int { return levenshtein.ComputeDistance(strings.ToLower(word), choice) }
		nearest := slices.MinFunc(choices, func(a, b string) int { return distance(a) - distance(b) })
		if distance(nearest) <= max(1, len(nearest)/3) {
			return fmt.Sprintf("; did you mean %s?", nearest)
		}
	}
	return "; use one of " + strings.Join(choices, ", ")
}
