package rules

import (
	"net/http"
	"strings"

	"github.com/headgate/headgate/internal/glob"
)

type attributeKind uint8

const (
	attrPath attributeKind = iota // first, so that a clause finds {names} before it reads them
	attrIP
	attrMethod
	attrHost
	attrPathName
	attrHeader
	attrQuery
	attrCookie
	attrCaller
)

// attribute is something that a rule reads from a request. A policy has one of
// each, however many rules name it, so pointers to attributes can be compared.
type attribute struct {
	attributeName
	// globs holds every pattern that the policy compares the attribute with, and
	// globUses counts their uses.
	globs    glob.Set
	globUses int
}

type attributeName struct {
	kind attributeKind
	name string // what follows the dot, in the form that lookups need
	text string // the whole, for people
	// keepsHead is set for the method that conditions see. In a key, HEAD is GET.
	keepsHead bool
}

// normalise gives a value the form in which it is compared and counted.
func (a *attributeName) normalise(value string) string {
	switch a.kind {
	case attrPath:
		value, _ = readingsOf(value)
	case attrPathName:
		return normaliseSegment(value)
	case attrHost:
		return strings.ToLower(strings.TrimSuffix(withoutPort(value), "."))
	case attrMethod:
		if value = strings.ToUpper(value); value == http.MethodHead && !a.keepsHead {
			return http.MethodGet
		}
	case attrHeader:
		if value = strings.Trim(value, " \t"); a.holdsCredentials() {
			return normaliseCredentials(value)
		}
	}
	return value
}

// normalisePattern is normalise for a value that the policy lists.
func (a *attributeName) normalisePattern(text string) string {
	if head, _, starred := strings.Cut(text, "*"); starred && a.holdsCredentials() {
		if scheme := usualScheme(head); scheme != "" {
			return scheme + text[len(head):]
		}
	}
	return a.normalise(text)
}

func (a *attributeName) holdsCredentials() bool {
	return a.kind == attrHeader && (a.name == "Authorization" || a.name == "Proxy-Authorization")
}

// schemes are spelled as their own documents spell them, which is how most clients send them.
var schemes = []string{"Bearer", "Basic", "Digest", "DPoP", "Negotiate", "OAuth", "Token", "ApiKey"}

func usualScheme(sent string) string {
	for _, scheme := range schemes {
		if len(scheme) == len(sent) && strings.EqualFold(scheme, sent) {
			return scheme
		}
	}
	return ""
}

// normaliseCredentials turns "bearer  t1" into "Bearer t1". Servers ignore a
// scheme's case and the spaces after it (RFC 9110, section 11), so a client could
// otherwise get a fresh counter for each spelling.
func normaliseCredentials(value string) string {
	end := strings.IndexAny(value, " \t")
	if end < 0 {
		return value
	}
	scheme, rest := usualScheme(value[:end]), strings.TrimLeft(value[end:], " \t")
	if scheme == "" || value[:end] == scheme && value[end:len(value)-len(rest)] == " " {
		return value
	}
	return scheme + " " + rest
}
