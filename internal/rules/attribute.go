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
	attrBearer
	attrJWT
	attrBodyBytes // these come late, so that a clause reads a body only if the rest of it holds
	attrJSON
	attrForm
	attrTable
	attrTableRow // has no name in a policy
)

// attribute is something that a rule reads from a request. A policy has one of
// each, however many rules name it, so pointers to attributes can be compared.
type attribute struct {
	attributeName
	// globs holds every pattern that the policy compares the attribute with, and
	// globUses counts their uses.
	globs    glob.Set
	globUses int
	claim    int // its position among the policy's claims
	// table is set for table.NAME. column counts from 1, and is 0 for the table alone.
	table  *tableUse
	column int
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
		return a.normaliseHeader(value)
	case attrTable:
		return a.normaliseTableValue(value)
	}
	return value
}

func (a *attributeName) normaliseHeader(value string) string {
	if value = trimBlanks(value); a.holdsCredentials() {
		return normaliseCredentials(value)
	}
	return value
}

func isBlank(c byte) bool { return c == ' ' || c == '\t' }

// trimBlanks is strings.Trim for spaces and tabs, which is slow enough to show in a request's time.
func trimBlanks(text string) string {
	for text != "" && isBlank(text[0]) {
		text = text[1:]
	}
	for text != "" && isBlank(text[len(text)-1]) {
		text = text[:len(text)-1]
	}
	return text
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
	for _, scheme := range schemes {
		n := len(scheme)
		if len(value) < n+2 || !isBlank(value[n]) {
			continue
		}
		if value[:n] == scheme && value[n] == ' ' && !isBlank(value[n+1]) {
			break
		}
		if strings.EqualFold(value[:n], scheme) {
			return scheme + " " + trimBlanks(value[n:])
		}
	}
	return value
}
