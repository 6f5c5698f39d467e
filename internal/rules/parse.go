package rules

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/headgate/headgate/internal/yamlfile"
)

var policyFields = []string{
	"$schema", "version", "trusted_proxies", "client_ip_header", "ipv6_prefix", "headers", "cors_origins",
	"priorities", "shedders", "rules",
	"max_body", "jwt",
	"refusal",
	"tables",
	"read_after_hangup",
}

// parser builds a Set. It makes each attribute and path pattern once.
type parser struct {
	*Set
	attributes map[attributeName]*attribute
	paths      map[string]*pathPattern
}

// Parse compiles a policy in YAML or JSON. file names it in errors. The error
// is an *Error that lists every problem.
func Parse(file string, data []byte) (*Set, error) {
	var reader yamlfile.Reader
	var p *parser
	if root, ok := readDocument(&reader, file, data); ok {
		p = parsePolicy(root)
	}
	warnings, err := Outcome(&reader)
	if err != nil {
		return nil, err
	}
	p.prepare()
	p.Version, p.Warnings = p.versionOf(data), warnings
	return p.Set, nil
}

func readDocument(reader *yamlfile.Reader, file string, data []byte) (root yamlfile.Value, ok bool) {
	whole := reader.File(file)
	if len(data) > MaxBytes {
		whole.Failf("a policy may be at most 8 MiB")
		return root, false
	}
	roots, ok := reader.Read(file, data, func(beginning yamlfile.Value) { parsePolicy(beginning) })
	switch {
	case !ok:
	case len(roots) == 0:
		whole.Failf("the file is empty; a policy needs a list of rules")
	case len(roots) > 1:
		roots[1].Failf("a second YAML document starts here; a policy is one document")
	default:
		return roots[0], true
	}
	return root, false
}

func parsePolicy(root yamlfile.Value) *parser {
	p := &parser{newSet(), map[attributeName]*attribute{}, map[string]*pathPattern{}}
	if root.ExpandsPast(2 * MaxBytes) {
		root.Stopf("aliases expand the policy past 16 MiB, or refer to themselves")
		return p
	}
	if top, ok := root.Object(policyFields); ok {
		yamlfile.As(top.Get("version"), "1, the only version so far", "", func(text string) (string, bool) { return text, text == "1" })
		p.parseClientAddress(top)
		p.parseJWT(top.Get("jwt"))
		p.parseResponses(top)
		p.Refusal = p.parseRefusal(top.Get("refusal"), nil)
		p.parseShedders(top)
		p.parseTables(top.Get("tables"))
		p.parsePriorities(top.Get("priorities"))
		if p.Fleet == nil && p.Worker == nil {
			top.Require("rules", "[{name: api, key: ip, rate: 10/s}]")
		}
		p.parseRules(top.Get("rules"))
		p.parseMaxBody(top.Get("max_body"))
		p.warnOfUnusedJWT(top.Get("jwt"))
		p.finishTables(top.Get("tables"))
		p.parseReadAfterHangup(top.Get("read_after_hangup"))
	}
	return p
}

// prepare builds the indexes of a valid policy.
func (p *parser) prepare() {
	p.prioritized.index()
	for _, r := range p.Rules {
		r.except.index()
		r.orderExcept()
		r.overridden.index()
	}
	for _, a := range p.attributes {
		a.globs.Prepare()
	}
	p.pathOutlines.Prepare()
}

func (s *Set) parseClientAddress(top yamlfile.Object) {
	var trusted []netip.Prefix
	for item := range top.Get("trusted_proxies").Items() {
		if strings.EqualFold(item.Node.Value, "unix") {
			s.trustsUnix = true
		} else if network := readPrefix(item); network.IsValid() {
			trusted = append(trusted, network)
		}
	}
	s.trusted = newPrefixSet(trusted)
	if header := top.Get("client_ip_header"); header.Present() {
		s.clientIPHeader = readHeaderName(header)
		s.warnOfClientIPHeader(header)
	}
	s.ipv6Prefix = int(readInteger(top.Get("ipv6_prefix"), 1, 128, int64(s.ipv6Prefix)))
}

func (s *Set) parseResponses(top yamlfile.Object) {
	if headers := top.Get("headers"); headers.Present() {
		s.Dialects = nil
		for item := range headers.Items() {
			if i := item.Choice(Dialects); i >= 0 && !slices.Contains(s.Dialects, Dialects[i]) {
				s.Dialects = append(s.Dialects, Dialects[i])
			}
		}
	}
	for item := range top.Get("cors_origins").Items() {
		s.corsOrigins = append(s.corsOrigins, yamlfile.As(item, `an origin such as https://app.example.com, or "*"`, "", parseOrigin))
	}
}

func (p *parser) parseRules(list yamlfile.Value) {
	if list.Len() > MaxRules {
		list.Rejectf("a policy may hold at most %d rules, found %s", MaxRules, list.Count())
		return
	}
	if list.IsNull() {
		list.Reject("must be a list of rules, or [] for none")
		return
	}
	lines := map[string]int{}
	everywhere := 0
	for item := range list.Items() {
		o, ok := item.Object(ruleFields)
		if !ok {
			continue
		}
		rule := p.parseRule(o)
		if first, taken := lines[rule.Name]; taken && rule.Name != "" {
			o.Get("name").Rejectf("must be unique, and the rule on line %d is already named %s", first, yamlfile.Quote(rule.Name))
			continue
		}
		lines[rule.Name] = item.Line
		p.add(rule)
		if !o.Get("match").Present() && rule.except.clauses == nil && rule.Mode != Off {
			if everywhere++; everywhere == MaxApplied+1 {
				item.Failf("at most %d rules may apply to one request, and that many before this one match every request", MaxApplied)
			}
		}
	}
}
