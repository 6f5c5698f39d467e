package envoy

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/headgate/headgate/internal/glob"
	"github.com/headgate/headgate/internal/rules"
	"github.com/headgate/headgate/internal/watch"
)

const (
	maxConfigDescriptors = 100_000
	// maxRuleName bounds a descriptor's path, which every descriptor under it repeats.
	maxRuleName = 2048
)

type parser struct {
	reporter
	options     LoadOptions
	config      *Config
	descriptors int
	names       map[string]int
	metadata    map[*yaml.Node]*structpb.Struct // so that an alias is converted once
}

// Parse reads a config that is already in memory. source names it in messages. The
// error is a *[rules.Error] that lists every problem.
func Parse(source string, files []watch.File, options LoadOptions) (*Config, error) {
	p := parser{
		reporter: reporter{file: source, seen: map[rules.Problem]bool{}},
		options:  options,
		config:   &Config{source: source, version: versionOf(files), domains: map[string]*domain{}},
		names:    map[string]int{},
		metadata: map[*yaml.Node]*structpb.Struct{},
	}
	if len(files) == 0 {
		p.warn(nil, "", "holds no files, so nothing is limited")
	}
	for _, f := range files {
		p.file = f.Path
		if root := p.document(string(f.Data)); root != nil {
			p.domain(root)
		}
	}
	if len(p.errors) > 0 {
		return nil, &rules.Error{Problems: inFileOrder(p.errors)}
	}
	for _, d := range p.config.domains {
		d.prepare()
	}
	p.config.Warnings = inFileOrder(p.warnings)
	return p.config, nil
}

func inFileOrder(problems []rules.Problem) []rules.Problem {
	slices.SortStableFunc(problems, func(a, b rules.Problem) int {
		return cmp.Or(cmp.Compare(a.File, b.File), cmp.Compare(a.Line, b.Line))
	})
	return problems
}

func (p *parser) document(text string) *yaml.Node {
	decoder := yaml.NewDecoder(strings.NewReader(text))
	var first, second yaml.Node
	if err := decoder.Decode(&first); errors.Is(err, io.EOF) {
		p.fail(nil, "", "is empty; a file needs a domain")
		return nil
	} else if err != nil {
		syntax, _ := errors.AsType[*rules.Error](rules.SyntaxError(p.file, []byte(text), err))
		p.errors = append(p.errors, syntax.Problems...)
		return nil
	}
	if decoder.Decode(&second) == nil && second.Content[0].ShortTag() != "!!null" {
		p.warn(&second, "", "only the first document of a file is read; give each domain its own file")
	}
	return first.Content[0]
}

func (p *parser) domain(root *yaml.Node) {
	f, ok := p.mapping(root, "", fileKeys)
	if !ok {
		return
	}
	name, free := f.required("domain"), p.options.FreeRefusals
	switch refusals := f.text("refusals"); strings.ToLower(refusals) {
	case "":
	case "free":
		free = true
	case "charged":
		free = false
	default:
		f.reject("refusals", "must be free or charged, not %q", refusals)
	}

	d := &domain{file: p.file, freeRefusals: free}
	switch earlier := p.config.domains[name]; {
	case earlier == nil || name == "":
		d.override = &Rule{Name: p.uniqueName(name + ":override")}
		p.config.domains[name] = d
	case !p.options.MergeDomains:
		f.reject("domain", "%q is already in %s; to join them, pass --envoy-merge-domains", name, earlier.file)
	case earlier.freeRefusals != free:
		f.reject("refusals", "differs from %s, which has the same domain", earlier.file)
	default:
		d = earlier
	}
	p.children(f, d, &d.node, name, 1)
}

func (p *parser) children(f fields, d *domain, parent *node, path string, depth int) {
	for _, item := range f.list("descriptors") {
		if p.descriptors++; p.descriptors > maxConfigDescriptors {
			p.stop(item, "the config has more than %d descriptors", maxConfigDescriptors)
		}
		if !p.visit(item, 1, depth) {
			return
		}
		if child, ok := p.mapping(item, "descriptors", descriptorKeys); ok {
			p.descriptor(child, d, parent, path, depth)
		}
	}
}

func (p *parser) descriptor(f fields, d *domain, parent *node, path string, depth int) {
	n := &node{id: f.required("key"), shared: f.flag("share_threshold")}
	if value := f.text("value"); value != "" {
		n.id += "_" + value
	}
	if len(path)+len(n.id) >= maxRuleName {
		f.reject("key", "the keys and values down to here are longer than %d bytes", maxRuleName)
		return
	}
	path += "." + n.id
	if parent.children[n.id] != nil && n.id != "" {
		f.reject("key", "the descriptor %q is given twice", path)
	}
	if parent.children == nil {
		parent.children = map[string]*node{}
	}
	parent.children[n.id] = n
	if pattern, ok := glob.Compile(n.id); ok {
		parent.addWildcard(pattern, n)
	} else if n.shared {
		f.reject("share_threshold", "needs a value with a * in it")
	}
	for _, key := range []string{"detailed_metric", "value_to_metric"} {
		if f.flag(key) {
			f.warn(f.place(key), key, "does nothing: metrics are by rule, never by value")
		}
	}

	rule := &Rule{Shadow: f.flag("shadow_mode"), quota: f.flag("quota_mode"), metadata: p.metadataOf(f)}
	if f.has("rate_limit") {
		if limit, ok := p.mapping(f.values["rate_limit"], "rate_limit", limitKeys); ok {
			rule.Name, n.rule = p.uniqueName(path), rule
			rule.readLimit(limit, d.freeRefusals)
			p.config.rules = append(p.config.rules, rule)
		}
	} else if rule.Shadow {
		f.warn(f.place("shadow_mode"), "shadow_mode", "does nothing without a rate_limit beside it; nested limits are enforced")
	}
	p.children(f, d, n, path, depth+1)
}

// uniqueName tells apart paths that read the same, as the key "a.b" and a key "b"
// under "a" do.
func (p *parser) uniqueName(path string) string {
	if p.names[path]++; p.names[path] > 1 {
		return p.uniqueName(fmt.Sprintf("%s#%d", path, p.names[path]))
	}
	return path
}

func (p *parser) metadataOf(f fields) *structpb.Struct {
	if !f.has("metadata") {
		return nil
	}
	at := f.values["metadata"]
	if p.metadata[at] != nil {
		return p.metadata[at]
	}
	if at.Kind != yaml.MappingNode {
		f.reject("metadata", "must be a mapping, not %s", describe(at))
		return nil
	}
	p.metadata[at] = p.metadataValue(at, 0).GetStructValue()
	return p.metadata[at]
}

func (p *parser) metadataValue(at *yaml.Node, depth int) *structpb.Value {
	at = resolve(at)
	if !p.visit(at, 1, depth) {
		return nil
	}
	switch at.Kind {
	case yaml.SequenceNode:
		list := &structpb.ListValue{}
		for _, item := range at.Content {
			list.Values = append(list.Values, p.metadataValue(item, depth+1))
		}
		return structpb.NewListValue(list)
	case yaml.MappingNode:
		object := &structpb.Struct{Fields: map[string]*structpb.Value{}}
		for pair := range slices.Chunk(at.Content, 2) {
			value := p.metadataValue(pair[1], depth+1)
			if pair[0].ShortTag() == "!!merge" {
				mergeMetadata(object, value.GetStructValue())
			} else {
				object.Fields[resolve(pair[0]).Value] = value
			}
		}
		return structpb.NewStructValue(object)
	}
	var scalar any
	if at.Decode(&scalar) == nil {
		if value, err := structpb.NewValue(scalar); err == nil {
			return value
		}
	}
	return structpb.NewStringValue(at.Value) // a date, which protobuf has no value for
}
