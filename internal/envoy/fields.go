package envoy

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/headgate/headgate/internal/spelling"
	"github.com/headgate/headgate/internal/yamlfile"
)

// The keys of each kind of mapping.
var (
	fileKeys       = []string{"domain", "descriptors", "name", "refusals"}
	descriptorKeys = []string{"key", "value", "descriptors", "rate_limit", "shadow_mode", "quota_mode", "share_threshold", "detailed_metric", "value_to_metric", "metadata"}
	limitKeys      = append([]string{"unit", "requests_per_unit", "unlimited", "name", "replaces"}, addedLimitKeys...)
	replacesKeys   = []string{"name"}

	// envoyproxy/ratelimit does not know these.
	addedLimitKeys = []string{"algorithm", "burst", "queue", "period", "timezone", "overdraft", "tolerance"}
)

// dialect bounds the work that aliases can make of a small file, and the nesting
// of descriptors and of merge keys, which an alias can make endless.
var dialect = yamlfile.Options{Lenient: true, ShortFields: true, MaxVisits: maxConfigBytes / 2, MaxDepth: 64}

// fields is a mapping whose getters take the types that envoyproxy/ratelimit
// does, and report any other. A null is the same as an absent key.
type fields struct{ yamlfile.Object }

// mapping reads v, and is false if it is no mapping.
func mapping(v yamlfile.Value, known []string) (fields, bool) {
	if v.Node.Kind != yaml.MappingNode {
		v.Rejectf("must be a mapping with keys such as %s, not %s", known[0], describe(v))
		return fields{}, false
	}
	entries, ok := v.Entries()
	for _, e := range entries {
		if !slices.Contains(known, e.Name) {
			strayKey(e, known)
		}
	}
	return fields{yamlfile.Object{Value: v, Fields: entries}}, ok
}

// strayKey lets a misplaced key pass where envoyproxy/ratelimit does.
func strayKey(e yamlfile.Entry, known []string) {
	var home string
	switch {
	case slices.Contains(limitKeys, e.Name):
		home = "under rate_limit"
	case slices.Contains(descriptorKeys, e.Name):
		home = "in a descriptor, beside key"
	case slices.Contains(fileKeys, e.Name):
		home = "at the top of the file"
	default:
		e.Rejectf("is not a known key%s", suggest(e.Name, known))
		return
	}
	if e.Name == "refusals" || slices.Contains(addedLimitKeys, e.Name) {
		e.Rejectf("belongs %s", home)
	} else {
		e.Warnf("does nothing here; it belongs %s", home)
	}
}

func (f fields) has(key string) bool {
	v := f.Get(key)
	return v.Present() && !v.IsNull()
}

func (f fields) reject(key, format string, args ...any) { f.Get(key).Failf(format, args...) }

// text returns a scalar as it was written, so that 030 and yes stay what they are.
func (f fields) text(key string) string {
	if !f.has(key) {
		return ""
	}
	v := f.Get(key)
	if v.Node.Kind != yaml.ScalarNode {
		v.Rejectf("must be text, not %s", describe(v))
	}
	return v.Node.Value
}

func (f fields) required(key string) string {
	text := f.text(key)
	if text == "" && (!f.has(key) || f.Get(key).Node.Kind == yaml.ScalarNode) {
		f.reject(key, "is required")
	}
	return text
}

func (f fields) flag(key string) (on bool) {
	if v := f.Get(key); f.has(key) && v.Node.Decode(&on) != nil {
		v.Rejectf("must be true or false, not %s", describe(v))
	}
	return on
}

// count returns a number that fits the protocol's 32 bits.
func (f fields) count(key string) int64 {
	var n uint32
	if v := f.Get(key); f.has(key) && (v.Node.ShortTag() != "!!int" || v.Node.Decode(&n) != nil) {
		v.Rejectf("must be a whole number from 0 to %d, without quotes, not %s", uint32(math.MaxUint32), describe(v))
	}
	return int64(n)
}

// list returns a value that has items only if key holds a list.
func (f fields) list(key string) yamlfile.Value {
	v := f.Get(key)
	if f.has(key) && v.Node.Kind == yaml.SequenceNode {
		return v
	}
	if f.has(key) {
		v.Rejectf("must be a list whose items start with a dash, not %s", describe(v))
	}
	return f.Absent(key)
}

// describe says "mapping", as Envoy's documents do.
func describe(v yamlfile.Value) yamlfile.Lazy {
	if v.Node.Kind == yaml.MappingNode {
		return func() string { return "a mapping" }
	}
	return v.Describe
}

// suggest names the choice nearest to a misspelled word, or else all of them.
func suggest(word string, choices []string) yamlfile.Lazy {
	return func() string {
		if near := spelling.Nearest(word, choices); near != "" {
			return fmt.Sprintf("; did you mean %s?", near)
		}
		return "; use one of " + strings.Join(choices, ", ")
	}
}
