package rules

import (
	"net/http"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/headgate/headgate/internal/bodyscan"
	"github.com/headgate/headgate/internal/yamlfile"
)

const (
	defaultReadAfterHangup = 30 * time.Second
	// maxCostNames bounds the names in one weighted cost, and so the work for a request.
	maxCostNames = 64

	responseJSON   = "response.json."
	responseHeader = "response.header."
)

// sumParser reads one cost or cost_from_response.
type sumParser struct {
	*parser
	pathNames []string
	// ofResponse lets amounts come from the response.
	ofResponse bool
	names      int
}

// parseWeightedCost reads a cost that is a map, or that has alternatives. It reports
// false for any other.
func (p *parser) parseWeightedCost(r *Rule, v yamlfile.Value, pathNames []string) bool {
	if !v.Present() {
		return false
	}
	s := sumParser{parser: p, pathNames: pathNames}
	switch {
	case v.Node.Kind == yaml.MappingNode:
		r.cost.weighted = s.parseMap(v)
	case hasAlternatives(v.Node) || slices.ContainsFunc(v.Node.Content, hasAlternatives):
		for item := range v.Items() {
			text, _ := item.Scalar("a number, or an attribute that holds one")
			r.cost.weighted = append(r.cost.weighted, unweighted(s.parseQuantity(item, text, false)))
		}
	default:
		return false
	}
	for source := range r.cost.weighted.sources {
		if !slices.Contains(r.cost.attributes, source.attribute) {
			r.cost.attributes = append(r.cost.attributes, source.attribute)
		}
	}
	return true
}

// hasAlternatives is false for a name such as "query.a|b", which policies could always hold.
func hasAlternatives(n *yaml.Node) bool {
	if n.Alias != nil {
		n = n.Alias
	}
	family, _, _ := strings.Cut(strings.ToLower(n.Value), ".")
	return strings.Contains(n.Value, "|") &&
		(strings.Contains(n.Value, " ") || !slices.Contains([]string{"path", "header", "query", "cookie", "attr"}, family))
}

func unweighted(amount quantity) product { return product{amount, quantity{fallback: one, text: "1"}} }

// parseResponseCost returns nil if v is absent.
func (p *parser) parseResponseCost(v yamlfile.Value, pathNames []string) *ResponseCost {
	if !v.Present() {
		return nil
	}
	c, s, failures := &ResponseCost{}, sumParser{parser: p, pathNames: pathNames, ofResponse: true}, v.Failures()
	if v.Node.Kind == yaml.MappingNode {
		c.sum = s.parseMap(v)
	} else {
		for item := range v.SomeItems() {
			c.sum = append(c.sum, unweighted(s.parseListed(item)))
		}
	}
	readsResponse := false
	for source := range c.sum.sources {
		readsResponse = readsResponse || source.inResponse()
		c.ReadsBody, c.readsRequest = c.ReadsBody || source.inBody(), c.readsRequest || !source.inResponse()
	}
	if !readsResponse && v.Failures() == failures {
		v.Failf("reads nothing from the response; name a member of its body, such as response.json.usage.total_tokens, or a header")
	}
	return c
}

// parseListed reads an item of cost_from_response's list, which is usually a header's name.
func (s *sumParser) parseListed(item yamlfile.Value) quantity {
	text := strings.TrimSpace(item.Node.Value)
	member, namesMember := cutPrefixFold(text, responseJSON)
	header, namesHeader := cutPrefixFold(text, responseHeader)
	if strings.Contains(text, " |") || strings.Contains(text, "| ") || namesMember && isMemberPath(member) || namesHeader && header != "" {
		return s.parseQuantity(item, text, true)
	}
	if _, prefixed := cutPrefixFold(text, "header."); prefixed {
		item.Reject(`must be a header's name alone, without "header."`)
	}
	header = readHeaderName(item)
	warnOfBodyField(item)
	return quantity{sources: []source{{header: header, wholeOnly: true}}, text: header}
}

func (s *sumParser) parseMap(v yamlfile.Value) (sum weightedSum) {
	entries, ok := v.Entries()
	if ok && len(entries) == 0 {
		v.Rejectf("must not be an empty map")
	}
	for _, e := range entries {
		if weight, ok := e.Scalar("a weight: a number such as 2.5, or an attribute that holds one"); ok {
			sum = append(sum, product{s.parseQuantity(e.Value, e.Name, s.ofResponse), s.parseQuantity(e.Value, weight, false)})
		}
	}
	return sum
}

// parseQuantity reads text, which is v itself or the name of its field.
func (s *sumParser) parseQuantity(v yamlfile.Value, text string, mayReadResponse bool) (q quantity) {
	var names []string
	for name := range strings.SplitSeq(text, "|") {
		name = strings.TrimSpace(name)
		if s.names++; s.names > maxCostNames {
			v.Rejectf("a cost may have at most %d names and numbers", maxCostNames)
			break
		}
		switch names = append(names, name); {
		case name == "":
			v.Rejectf("%s lacks a name or a number; write alternatives as json.max_tokens | 4096", yamlfile.Quote(text))
		case q.fallback != nil:
			v.Rejectf("%s is never read, because the number before it always stands; put the number last", yamlfile.Quote(name))
		case strings.ContainsAny(name[:1], "0123456789+-."):
			if q.fallback = parseDecimal(strings.ReplaceAll(name, "_", "")); q.fallback == nil {
				v.Rejectf("must be a number from 0 to 10^15, such as 2.5, found %s", yamlfile.Quote(name))
			}
		default:
			if found, ok := s.parseSource(v, name, mayReadResponse); ok {
				q.sources = append(q.sources, found)
			}
		}
	}
	q.text = strings.Join(names, " | ")
	return q
}

func (s *sumParser) parseSource(v yamlfile.Value, name string, mayReadResponse bool) (source, bool) {
	family, _, dotted := strings.Cut(strings.ToLower(name), ".")
	_, isPlain := plainAttributes[family]
	_, isNamed := namedAttributes[family]
	member, namesMember := cutPrefixFold(name, responseJSON)
	header, namesHeader := cutPrefixFold(name, responseHeader)
	switch {
	case family == "response" && !mayReadResponse:
		v.Rejectf("%s is known only once the response has ended, so it can only be an amount in cost_from_response", yamlfile.Quote(name))
	case !mayReadResponse, isPlain && !dotted, isNamed && dotted:
		return s.parseAttributeSource(v, name)
	case namesMember && isMemberPath(member):
		return source{member: s.ResponsePaths.Add(member)}, true
	case namesMember:
		v.Rejectf("%s is not a path of names between dots, such as response.json.usage.total_tokens; write an array's item as choices.0", yamlfile.Quote(name))
	case (namesHeader || !dotted) && isToken(header):
		if !namesHeader && looksLikeBodyField(header) && !isMeant(v) {
			v.Warnf("%s is taken for a header's name; for a member of the body, write %s", yamlfile.Quote(name), yamlfile.Quote(responseJSON+"usage."+name))
		}
		return source{header: http.CanonicalHeaderKey(header)}, true
	default:
		path, _ := cutPrefixFold(name, "response.")
		v.Rejectf("%s is neither a header's name nor an attribute; did you mean %s?", yamlfile.Quote(name), yamlfile.Quote(responseJSON+path))
	}
	return source{}, false
}

func (s *sumParser) parseAttributeSource(v yamlfile.Value, text string) (source, bool) {
	name, ok := parseAttributeName(v, text)
	if !ok {
		return source{}, false
	}
	if name.kind < attrPathName {
		v.Rejectf("%s holds no number", yamlfile.Quote(text))
		return source{}, false
	}
	a := s.attribute(v, name)
	checkPathName(v, a, s.pathNames)
	s.noteCallerAttr(v, a, false)
	return source{attribute: a}, true
}

func isMemberPath(path string) bool {
	return !strings.ContainsAny(path, " ,*[]") &&
		!slices.ContainsFunc(strings.Split(path, "."), func(name string) bool { return name == "" || len(name) > bodyscan.LongestName })
}

// cutPrefixFold is strings.CutPrefix in any letter case.
func cutPrefixFold(text, prefix string) (string, bool) {
	if len(text) >= len(prefix) && strings.EqualFold(text[:len(prefix)], prefix) {
		return text[len(prefix):], true
	}
	return text, false
}

func looksLikeBodyField(name string) bool {
	return strings.ContainsAny(name, ".$") || strings.HasSuffix(name, "_tokens") && !strings.Contains(name, "-")
}

// warnOfBodyField looks for a member of a JSON body among the headers of cost_from_response.
func warnOfBodyField(v yamlfile.Value) {
	if name := v.Node.Value; !isMeant(v) && looksLikeBodyField(name) {
		v.Warnf("%s is taken for a header's name, so the estimate always stands; for a member of the body, write its whole path after response.json, "+
			"as in response.json.usage.total_tokens", yamlfile.Quote(name))
	}
}

// parseReadAfterHangup must run after the rules have been parsed.
func (p *parser) parseReadAfterHangup(v yamlfile.Value) {
	p.ReadAfterHangup = readDuration(v, defaultReadAfterHangup)
	if v.Present() && !slices.ContainsFunc(p.Rules, (*Rule).ReadsResponseBody) {
		v.Warnf("does nothing, because no cost_from_response names a response.json.PATH")
	}
}
