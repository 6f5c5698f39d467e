package rules

import (
	"net/http"
	"net/url"
	"slices"
	"strings"
)

// AllowsOrigin reports whether a page from origin may read a refusal, and
// whether the policy names that origin rather than allowing all.
func (s *Set) AllowsOrigin(origin string) (allowed, named bool) {
	named = origin != "*" && slices.Contains(s.corsOrigins, strings.ToLower(origin))
	return named || slices.Contains(s.corsOrigins, "*"), named
}

// parseOrigin gives an origin the form in which browsers send it.
func parseOrigin(text string) (string, bool) {
	text = strings.TrimSuffix(strings.ToLower(text), "/")
	u, err := url.Parse(text)
	if err != nil || u.Host == "" || text != u.Scheme+"://"+u.Host || strings.Contains(text, "*") {
		return text, text == "*"
	}
	return strings.TrimSuffix(text, map[string]string{"http": ":80", "https": ":443"}[u.Scheme]), true
}

func (r *Request) isPreflight() bool {
	return strings.EqualFold(r.Method, http.MethodOptions) &&
		len(r.Header["Origin"]) > 0 && len(r.Header["Access-Control-Request-Method"]) > 0
}
