package rules

import (
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"github.com/headgate/headgate/internal/glob"
	"github.com/headgate/headgate/internal/yamlfile"
)

// pathNames returns the {names} that every path in s has, and that therefore always have a value.
func (s selector) pathNames() []string {
	if len(s) == 0 || slices.ContainsFunc(s, func(c clause) bool { return c.paths() == nil }) {
		return nil
	}
	names := slices.Clone(s[0].paths()[0].names)
	for _, c := range s {
		for _, p := range c.paths() {
			names = slices.DeleteFunc(names, func(name string) bool { return !slices.Contains(p.names, name) })
		}
	}
	return names
}

// parseMatch reads a selector whose own paths give path.NAME its value.
func (p *parser) parseMatch(v yamlfile.Value) selector {
	return p.parseSelector(v, func(c clause) []string { return selector{c}.pathNames() })
}

// parseWithin reads a selector that takes path.NAME from its rule's match.
func (p *parser) parseWithin(v yamlfile.Value, pathNames []string) selector {
	return p.parseSelector(v, func(clause) []string { return pathNames })
}

func (p *parser) parseSelector(v yamlfile.Value, pathNamesOf func(clause) []string) (s selector) {
	type pathNameUse struct {
		at        yamlfile.Value
		attribute *attribute
	}
	for item := range v.SomeItems() {
		entries, ok := item.Entries()
		if ok && len(entries) == 0 {
			item.Rejectf("must name at least one attribute, such as {path: /api/*}")
		}
		var c clause
		var uses []pathNameUse
		for _, e := range entries {
			name, ok := parseAttributeName(e.Value, e.Name)
			if !ok {
				continue
			}
			name.keepsHead = name.kind == attrMethod
			a := p.attribute(e.Value, name)
			c = append(c, p.parseCondition(e.Value, a))
			if p.noteCallerAttr(e.Value, a, false); a.source().kind == attrPathName {
				uses = append(uses, pathNameUse{e.Value, a})
			}
		}
		slices.SortStableFunc(c, func(a, b condition) int { return a.attribute.readingOrder() - b.attribute.readingOrder() })
		pathNames := pathNamesOf(c)
		for _, use := range uses {
			checkPathName(use.at, use.attribute, pathNames)
		}
		s = append(s, c)
	}
	return s
}

func (p *parser) parseCondition(v yamlfile.Value, a *attribute) condition {
	c := condition{attribute: a}
	var networks []netip.Prefix
	for item := range v.SomeItems() {
		if a.kind == attrIP {
			if network := readPrefix(item); network.IsValid() {
				networks = append(networks, network)
			}
		} else if text, ok := item.Scalar("text, or a list of texts"); ok {
			p.addValue(&c, item, text)
			warnOfValue(item, a, text)
		}
	}
	c.addresses = newPrefixSet(networks)
	slices.Sort(c.globs)
	c.globs = slices.Compact(c.globs)
	a.globUses += len(c.globs)
	p.pathUses += len(c.paths)
	return c
}

func (p *parser) addValue(c *condition, item yamlfile.Value, text string) {
	switch {
	case c.attribute.kind == attrPath:
		// Servers read %2F as a slash or as part of a segment. A path in except that has it must match
		// both ways.
		for _, spelling := range slices.Compact([]string{text, slashesKept.Replace(text)}) {
			pattern, err := p.path(spelling)
			if err != nil {
				item.Reject(err.Error())
				return
			}
			c.paths = append(c.paths, pattern)
		}
	case c.attribute.kind == attrMethod && (!isToken(text) || strings.Contains(text, "|")):
		item.Reject("must be one method, or a list such as [GET, POST]")
	case c.attribute.kind == attrHost && strings.ContainsAny(text, "/, "):
		item.Reject("must be one host name, or a list such as [a.example, b.example]")
	case c.attribute.kind == attrMethod:
		// GET takes in HEAD, but an exception for HEAD must not let every GET through.
		c.accept(strings.ToUpper(text))
		if strings.EqualFold(text, http.MethodGet) {
			c.accept(http.MethodHead)
		}
	default:
		c.accept(c.attribute.normalisePattern(text))
	}
}

func (p *parser) path(text string) (*pathPattern, error) {
	if known := p.paths[text]; known != nil {
		return known, nil
	}
	pattern, err := compilePath(text)
	if err == nil {
		pattern.addOutline(&p.pathOutlines)
		p.paths[text] = pattern
	}
	return pattern, err
}

func (c *condition) accept(value string) {
	if pattern, ok := glob.Compile(value); ok {
		c.globs = append(c.globs, c.attribute.globs.Add(pattern))
	} else {
		c.exact.add(value)
	}
}
