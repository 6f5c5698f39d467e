package rules

import (
	"net/http"
	"net/netip"
	"slices"
	"strings"
)

var (
	plainAttributes = map[string]attributeKind{"ip": attrIP, "method": attrMethod, "host": attrHost, "path": attrPath}
	namedAttributes = map[string]attributeKind{
		"path": attrPathName, "header": attrHeader, "query": attrQuery, "cookie": attrCookie, "attr": attrCaller,
	}
)

// attribute reads text, which is v itself or the name of its field.
func (v value) attribute(text string) (attribute, bool) {
	family, name, dotted := strings.Cut(text, ".")
	family = strings.ToLower(family)
	if kind, ok := plainAttributes[family]; ok && !dotted {
		return attribute{kind: kind, text: family}, true
	}
	kind, ok := namedAttributes[family]
	a := attribute{kind: kind, name: name, text: family + "." + name}
	switch {
	case !ok || name == "":
		v.failf("unknown attribute %s%s", quote(text), attributeHint(text, name))
		return a, false
	case strings.ContainsAny(name, ", "):
		v.failf("%s is not one attribute; write several as a list, such as [ip, header.x-api-key]", quote(text))
		return a, false
	case (kind == attrHeader || kind == attrCookie) && !isToken(name):
		v.failf("%s cannot be the name of a %s", quote(name), family)
		return a, false
	case kind == attrHeader && strings.EqualFold(name, "host"):
		v.failf(`the Host header is the attribute "host"`)
		return a, false
	case kind == attrHeader:
		a.name, a.text = http.CanonicalHeaderKey(name), strings.ToLower(a.text)
	case kind == attrPathName:
		a.name, a.text = strings.ToLower(name), strings.ToLower(a.text)
	}
	return a, true
}

func attributeHint(text, name string) string {
	family, _, _ := strings.Cut(text, ".")
	candidates, suffix := []string{"ip", "method", "host", "path"}, ""
	if name != "" && len(name) < longestQuoted {
		candidates, suffix = []string{"path", "header", "query", "cookie", "attr"}, "."+name
	}
	if near := nearest(family, candidates); near != "" {
		return "; did you mean " + quote(near+suffix) + "?"
	}
	return "; expected one of ip, method, host, path, path.NAME, header.NAME, query.NAME, cookie.NAME, attr.NAME"
}

// attributeOf reads v as an attribute of requests whose paths have these {names}.
func (v value) attributeOf(pathNames []string) (attribute, bool) {
	text, ok := v.scalar("an attribute, such as ip or header.x-api-key")
	if !ok {
		return attribute{}, false
	}
	a, ok := v.attribute(text)
	if ok {
		v.checkPathName(a, pathNames)
	}
	return a, ok
}

func (v value) checkPathName(a attribute, pathNames []string) {
	if a.kind == attrPathName && !slices.Contains(pathNames, a.name) {
		v.failf("%s needs a segment %s in every path of the rule's match", quote(a.text), quote("{"+a.name+"}"))
	}
}

// pathNames returns the {names} that have a value however s is met.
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

// match reads a selector whose own paths give path.NAME its value.
func (v value) match() selector {
	return v.selector(func(c clause) []string { return selector{c}.pathNames() })
}

// within reads a selector that takes path.NAME from its rule's match.
func (v value) within(pathNames []string) selector {
	return v.selector(func(clause) []string { return pathNames })
}

func (v value) selector(pathNamesOf func(clause) []string) selector {
	var s selector
	for _, item := range v.someItems() {
		entries, ok := item.entries()
		if ok && len(entries) == 0 {
			item.failf("must name at least one attribute, such as {path: /api/*}")
		}
		var c clause
		var named []entry
		for _, e := range entries {
			if a, ok := e.attribute(e.name); ok {
				c = append(c, e.condition(a))
				named = append(named, e)
			}
		}
		sorted := slices.SortedStableFunc(slices.Values(c), func(a, b condition) int {
			return int(a.attribute.kind) - int(b.attribute.kind)
		})
		pathNames := pathNamesOf(sorted)
		for i, e := range named {
			e.checkPathName(c[i].attribute, pathNames)
		}
		s = append(s, sorted)
	}
	return s
}

func (v value) condition(a attribute) condition {
	c := condition{attribute: a}
	var networks []netip.Prefix
	for _, item := range v.someItems() {
		if a.kind == attrIP {
			networks = append(networks, item.prefix())
		} else if text, ok := item.scalar("text, or a list of texts"); ok {
			c.add(item, text)
		}
	}
	c.addresses = newPrefixSet(networks)
	return c
}

func (c *condition) add(item value, text string) {
	switch {
	case c.attribute.kind == attrPath:
		// An exception that spells out %2F must hold for both readings of it.
		for _, spelling := range slices.Compact([]string{text, slashesKept.Replace(text)}) {
			p, err := compilePath(spelling)
			if err != nil {
				item.reject(err.Error())
				return
			}
			c.paths = append(c.paths, p)
		}
	case c.attribute.kind == attrMethod && (!isToken(text) || strings.Contains(text, "|")):
		item.reject("must be one method, or a list such as [GET, POST]")
	case c.attribute.kind == attrHost && strings.ContainsAny(text, "/, "):
		item.reject("must be one host name, or a list such as [a.example, b.example]")
	case c.attribute.kind == attrMethod:
		// GET takes in HEAD, but an exception for HEAD must not let every GET through.
		c.accept(strings.ToUpper(text))
		if strings.EqualFold(text, http.MethodGet) {
			c.accept(http.MethodHead)
		}
	default:
		c.accept(c.attribute.normalise(text))
	}
}

func (c *condition) accept(value string) {
	if strings.Contains(value, "*") {
		c.globs = append(c.globs, strings.Split(value, "*"))
		return
	}
	if c.exact == nil {
		c.exact = map[string]bool{}
	}
	c.exact[value] = true
}
