package envoy

import (
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/headgate/headgate/internal/glob"
	"github.com/headgate/headgate/internal/rules"
	"github.com/headgate/headgate/internal/watch"
	"github.com/headgate/headgate/internal/yamlfile"
)

const (
	maxConfigDescriptors = 100_000
	// maxRuleName bounds a descriptor's path, which every descriptor under it repeats.
	maxRuleName = 2048
)

type parser struct {
	file        string
	options     LoadOptions
	config      *Config
	descriptors int
	names       map[string]int
	metadata    map[*yaml.Node]*structpb.Struct // so that an alias is converted once
	// entering hears the path of each descriptor, before its problems are reported.
	entering func(path string)
}

// Parse reads a config that is already in memory. source names it in messages. The
// error is a *[rules.Error] that lists every problem.
func Parse(source string, files []watch.File, options LoadOptions) (*Config, error) {
	reader, p := yamlfile.Reader{Options: dialect}, newParser(options)
	if len(files) == 0 {
		reader.File(source).Warnf("holds no files, so nothing is limited")
	}
	for _, f := range files {
		p.file = f.Path
		roots, ok := reader.Read(f.Path, f.Data, func(beginning yamlfile.Value) { newParser(options).domain(beginning) })
		if len(roots) > 0 {
			p.domain(roots[0])
		} else if ok {
			reader.File(f.Path).Failf("is empty; a file needs a domain")
		}
		if len(roots) > 1 {
			roots[1].Warnf("only the first document of a file is read; give each domain its own file")
		}
		clear(p.metadata) // so that the file's nodes can be collected
	}
	return p.finish(&reader, source, versionOf(files))
}

func (p *parser) finish(reader *yamlfile.Reader, source, version string) (*Config, error) {
	warnings, err := rules.Outcome(reader)
	if err != nil {
		return nil, err
	}
	for _, d := range p.config.domains {
		d.prepare()
	}
	p.config.source, p.config.version, p.config.Warnings = source, version, warnings
	return p.config, nil
}

func newParser(options LoadOptions) *parser {
	return &parser{
		options:  options,
		config:   &Config{domains: map[string]*domain{}},
		names:    map[string]int{},
		metadata: map[*yaml.Node]*structpb.Struct{},
		entering: func(string) {},
	}
}

func (p *parser) domain(root yamlfile.Value) {
	f, ok := mapping(root, fileKeys)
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
		d.override = &DescriptorRule{
			Name: p.uniqueName(name + ":override"), quota: p.options.QuotaMode, stat: statName{plain: name + ".override", ofCall: true},
		}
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
	for item := range f.list("descriptors").Items() {
		if p.descriptors++; p.descriptors > maxConfigDescriptors {
			item.Stopf("the config has more than %d descriptors", maxConfigDescriptors)
		}
		if !item.Visit(1, depth) {
			return
		}
		p.entering(path)
		if child, ok := mapping(item, descriptorKeys); ok {
			p.descriptor(child, d, parent, path, depth)
		}
	}
}

func (p *parser) descriptor(f fields, d *domain, parent *node, path string, depth int) {
	n := &node{id: f.required("key"), shared: f.flag("share_threshold"), parent: parent, inMetric: f.flag("value_to_metric")}
	if value := f.text("value"); value != "" {
		n.id += "_" + value
	}
	if len(path)+len(n.id) >= maxRuleName {
		f.reject("key", "the keys and values down to here are longer than %d bytes", maxRuleName)
		return
	}
	path += "." + n.id
	p.entering(path)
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
		if f.flag(key) && !p.options.RatelimitMetrics {
			f.Get(key).Warnf("does nothing without --envoy-ratelimit-metrics: Headgate's own metrics are by rule, never by value")
		}
	}

	rule := &DescriptorRule{Shadow: f.flag("shadow_mode"), quota: f.flag("quota_mode") || p.options.QuotaMode, metadata: p.metadataOf(f)}
	if f.has("rate_limit") {
		if limit, ok := mapping(f.Get("rate_limit"), limitKeys); ok {
			rule.Name, n.rule = p.uniqueName(path), rule
			rule.stat = statNameOf(n, path, f.flag("detailed_metric"))
			rule.readLimit(limit, d.freeRefusals)
			p.config.rules = append(p.config.rules, rule)
		}
	} else if rule.Shadow {
		f.Get("shadow_mode").Warnf("does nothing without a rate_limit beside it; nested limits are enforced")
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
	v := f.Get("metadata")
	at := v.Node
	if p.metadata[at] != nil {
		return p.metadata[at]
	}
	if at.Kind != yaml.MappingNode {
		v.Rejectf("must be a mapping, not %s", describe(v))
		return nil
	}
	p.metadata[at] = metadataValue(v, 0).GetStructValue()
	return p.metadata[at]
}

func metadataValue(v yamlfile.Value, depth int) *structpb.Value {
	at := v.Node
	if !v.Visit(1, depth) {
		return nil
	}
	switch at.Kind {
	case yaml.SequenceNode:
		list := &structpb.ListValue{}
		for _, item := range at.Content {
			list.Values = append(list.Values, metadataValue(v.At(item), depth+1))
		}
		return structpb.NewListValue(list)
	case yaml.MappingNode:
		object := &structpb.Struct{Fields: map[string]*structpb.Value{}}
		for pair := range slices.Chunk(at.Content, 2) {
			value := metadataValue(v.At(pair[1]), depth+1)
			if pair[0].ShortTag() == "!!merge" {
				mergeMetadata(object, value.GetStructValue())
			} else {
				object.Fields[v.At(pair[0]).Node.Value] = value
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
