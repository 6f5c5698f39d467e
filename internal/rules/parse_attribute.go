package rules

import (
	"net/http"
	"slices"
	"strings"

	"github.com/headgate/headgate/internal/spelling"
	"github.com/headgate/headgate/internal/yamlfile"
)

var (
	plainAttributes = map[string]attributeKind{
		"ip": attrIP, "method": attrMethod, "host": attrHost, "path": attrPath,
		"bearer": attrBearer, "body_bytes": attrBodyBytes,
	}
	namedAttributes = map[string]attributeKind{
		"path": attrPathName, "header": attrHeader, "query": attrQuery, "cookie": attrCookie, "attr": attrCaller,
		"jwt": attrJWT, "json": attrJSON, "form": attrForm, "table": attrTable,
	}
)

// parseAttributeName reads text, which is v itself or the name of its field.
func parseAttributeName(v yamlfile.Value, text string) (attributeName, bool) {
	family, name, dotted := strings.Cut(text, ".")
	family = strings.ToLower(family)
	if kind, ok := plainAttributes[family]; ok && !dotted {
		return attributeName{kind: kind, text: family}, true
	}
	kind, ok := namedAttributes[family]
	a := attributeName{kind: kind, name: name, text: family + "." + name}
	switch {
	case !ok || name == "":
		v.Rejectf("unknown attribute %s%s", yamlfile.Quote(text), yamlfile.Lazy(func() string { return attributeHint(text, name) }))
		return a, false
	case strings.ContainsAny(name, ", "):
		v.Rejectf("%s is not one attribute; write several as a list, such as [ip, header.x-api-key]", yamlfile.Quote(text))
		return a, false
	case (kind == attrHeader || kind == attrCookie) && !isToken(name):
		v.Rejectf("%s cannot be the name of a %s", yamlfile.Quote(name), family)
		return a, false
	case kind == attrHeader && strings.EqualFold(name, "host"):
		v.Rejectf(`the Host header is the attribute "host"`)
		return a, false
	case kind == attrHeader:
		a.name, a.text = http.CanonicalHeaderKey(name), strings.ToLower(a.text)
	case kind == attrPathName, kind == attrTable:
		a.name, a.text = strings.ToLower(name), strings.ToLower(a.text)
	}
	return a, true
}

func attributeHint(text, name string) string {
	family, _, _ := strings.Cut(text, ".")
	candidates, suffix := []string{"ip", "method", "host", "path", "bearer", "body_bytes"}, ""
	if name != "" && len(name) < yamlfile.LongestQuoted {
		candidates, suffix = []string{"path", "header", "query", "cookie", "attr", "jwt", "json", "form", "table"}, "."+name
	}
	if near := spelling.Nearest(family, candidates); near != "" {
		return "; did you mean " + yamlfile.Quote(near+suffix) + "?"
	}
	return "; expected one of ip, method, host, path, path.NAME, header.NAME, query.NAME, cookie.NAME, attr.NAME, " +
		"bearer, jwt.CLAIM, json.PATH, form.NAME, body_bytes, table.NAME.COLUMN"
}

// attribute returns the policy's one attribute of that name. v is where it is named.
func (p *parser) attribute(v yamlfile.Value, name attributeName) *attribute {
	a := p.attributes[name]
	if a == nil {
		a = &attribute{attributeName: name}
		p.attributes[name] = a
		warnOfAttributeName(v, name)
		p.noteBodyAttribute(v, a)
		p.noteClaim(v, a)
		p.readsHost = p.readsHost || a.kind == attrHost
		if a.kind == attrTable {
			p.bindTable(v, a)
		}
	}
	return a
}

// attributeOf reads v as an attribute of requests whose paths have these {names}.
func (p *parser) attributeOf(v yamlfile.Value, pathNames []string) (*attribute, bool) {
	text, ok := v.Scalar("an attribute, such as ip or header.x-api-key")
	if !ok {
		return nil, false
	}
	name, ok := parseAttributeName(v, text)
	if !ok {
		return nil, false
	}
	a := p.attribute(v, name)
	checkPathName(v, a, pathNames)
	return a, true
}

func checkPathName(v yamlfile.Value, a *attribute, pathNames []string) {
	if a = a.source(); a.kind == attrPathName && !slices.Contains(pathNames, a.name) {
		v.Failf("%s needs a segment %s in every path of the rule's match", yamlfile.Quote(a.text), yamlfile.Quote("{"+a.name+"}"))
	}
}
