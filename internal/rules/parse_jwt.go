package rules

import (
	"iter"
	"net/url"
	"path/filepath"
	"slices"
	"strings"

	"github.com/headgate/headgate/internal/jwtclaims"
	"github.com/headgate/headgate/internal/yamlfile"
)

var (
	jwtKeyFields = []string{"jwks_url", "jwks_file", "secret_file"}
	jwtFields    = append([]string{"issuer", "audience", "from"}, jwtKeyFields...)
)

// parseJWT must run before anything that names an attribute is parsed.
func (p *parser) parseJWT(v yamlfile.Value) {
	if !v.Present() {
		return
	}
	j := &jwtSettings{}
	p.jwt = j
	o, ok := v.Object(jwtFields)
	if !ok {
		return
	}
	j.verifier.Keys, j.verifier.Extract = jwtclaims.NewKeys(j.parseSource(o)), j.extract
	j.verifier.Issuers, j.verifier.Audiences = readExactTexts(o.Get("issuer").SomeItems()), readExactTexts(o.Get("audience").Items())
	if o.Get("jwks_url").Present() && !o.Get("audience").Present() {
		o.Warnf("has no audience, so tokens that the issuer made for other applications count too; set it, or write audience: [] to accept any")
	}

	from := o.Get("from")
	if !from.Present() {
		j.from = p.attribute(v, attributeName{kind: attrBearer, text: "bearer"})
	} else if j.from, ok = p.attributeOf(from, nil); ok {
		p.noteCallerAttr(from, j.from, false)
		if !slices.Contains([]attributeKind{attrBearer, attrHeader, attrCookie, attrQuery, attrCaller, attrJSON, attrForm}, j.from.kind) {
			from.Reject("must be an attribute that holds a token, such as cookie.session")
		}
	}
}

func readExactTexts(items iter.Seq[yamlfile.Value]) (texts []string) {
	for item := range items {
		texts = append(texts, yamlfile.As(item, "text, or a list of texts", "", func(text string) (string, bool) {
			if strings.Contains(text, "*") && !isMeant(item) {
				item.Warnf("%s is compared as it stands, and * is no pattern here; list each value", yamlfile.Quote(text))
			}
			return text, text != ""
		}))
	}
	return texts
}

func (j *jwtSettings) parseSource(o yamlfile.Object) jwtclaims.Source {
	given := slices.DeleteFunc(slices.Clone(jwtKeyFields), func(name string) bool { return !o.Get(name).Present() })
	if len(given) != 1 {
		o.Failf("must have exactly one of jwks_url, jwks_file and secret_file")
		return jwtclaims.Source{}
	}
	j.keysAt = Problem(o.Get(given[0]).Problem(""))
	return jwtclaims.Source{URL: readKeysURL(o.Get("jwks_url")), File: readKeysFile(o.Get("jwks_file")), SecretFile: readKeysFile(o.Get("secret_file"))}
}

func readKeysFile(v yamlfile.Value) string {
	return yamlfile.As(v, "a file's name", "", func(name string) (string, bool) {
		if filepath.IsAbs(name) {
			return name, true
		}
		return filepath.Join(filepath.Dir(v.Problem("").File), name), name != ""
	})
}

// readKeysURL does not repeat a bad URL, which may hold a password.
func readKeysURL(v yamlfile.Value) string {
	text, ok := v.Scalar("a URL")
	if !ok {
		return ""
	}
	switch u, err := url.Parse(text); {
	case err != nil || u.Host == "" || u.Scheme != "https" && u.Scheme != "http" || u.User != nil:
		v.Rejectf("must be a URL such as https://login.example/jwks.json, with no user or password")
	case u.Scheme == "http" && u.Hostname() != "localhost" && !ParseAddr(u.Hostname()).IsLoopback() && !isMeant(v):
		v.Warnf("is not https, so whoever is on the way to the issuer can make up any claim; put !!str before it if that network is yours")
	}
	return text
}

// noteClaim is called once for each attribute, at its first use in the policy.
func (p *parser) noteClaim(v yamlfile.Value, a *attribute) {
	switch {
	case a.kind != attrJWT:
	case p.jwt == nil:
		v.Failf("%s needs the top-level field jwt, such as {jwks_url: \"https://login.example/jwks.json\", audience: api}", yamlfile.Quote(a.text))
	default:
		a.claim, p.jwt.claims = len(p.jwt.claims), append(p.jwt.claims, a)
	}
}

func (p *parser) warnOfUnusedJWT(v yamlfile.Value) {
	if p.jwt != nil && p.jwt.claims == nil {
		v.Warnf("does nothing, since no rule reads a claim; Headgate refuses no request for its token, but can count by one, as in key: jwt.sub")
	}
}
