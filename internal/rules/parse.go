package rules

import (
	"crypto/sha256"
	"encoding/hex"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
)

var policyFields = []string{
	"$schema", "version", "trusted_proxies", "client_ip_header", "ipv6_prefix", "headers", "cors_origins",
	"priorities", "shedders", "rules",
}

// Parse compiles a policy in YAML or JSON. file names it in errors. The error
// is an *Error that lists every problem.
func Parse(file string, data []byte) (*Set, error) {
	root, err := decode(file, data)
	if err != nil {
		return nil, err
	}
	s := newSet()
	if top, ok := root.object(policyFields); ok {
		scalarAs(top.get("version"), "1, the only version so far", "", func(text string) (string, bool) { return text, text == "1" })
		s.parseClientAddress(top)
		s.parseResponses(top)
		s.parseShedding(top)
		if s.Fleet == nil && s.Worker == nil {
			top.require("rules", "[{name: api, key: ip, rate: 10/s}]")
		}
		s.parseRules(top.get("rules"))
	}
	if err := root.doc.err(); err != nil {
		return nil, err
	}
	sum := sha256.Sum256(data)
	s.Version = hex.EncodeToString(sum[:6])
	return s, nil
}

func (s *Set) parseClientAddress(top object) {
	var trusted []netip.Prefix
	for _, item := range top.get("trusted_proxies").items() {
		if strings.EqualFold(item.node.Value, "unix") {
			s.trustsUnix = true
		} else {
			trusted = append(trusted, item.prefix())
		}
	}
	s.trusted = newPrefixSet(trusted)
	if header := top.get("client_ip_header"); header.present() {
		s.clientIPHeader = header.headerName()
	}
	s.ipv6Prefix = int(top.get("ipv6_prefix").integer(1, 128, int64(s.ipv6Prefix)))
}

func (s *Set) parseResponses(top object) {
	if headers := top.get("headers"); headers.present() {
		s.Dialects = nil
		for _, item := range headers.items() {
			if i := item.choice(Dialects); i >= 0 && !slices.Contains(s.Dialects, Dialects[i]) {
				s.Dialects = append(s.Dialects, Dialects[i])
			}
		}
	}
	for _, item := range top.get("cors_origins").items() {
		s.corsOrigins = append(s.corsOrigins, scalarAs(item, `an origin such as https://app.example.com, or "*"`, "", parseOrigin))
	}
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

func (s *Set) parseRules(list value) {
	items := list.items()
	if len(items) > MaxRules {
		list.failf("a policy may hold at most %d rules, found %d", MaxRules, len(items))
		return
	}
	if list.present() && list.node.Tag == "!!null" {
		list.reject("must be a list of rules, or [] for none")
		return
	}
	lines := map[string]int{}
	everywhere := 0
	for _, item := range items {
		o, ok := item.object(ruleFields)
		if !ok {
			continue
		}
		rule := s.parseRule(o)
		if first, taken := lines[rule.Name]; taken && rule.Name != "" {
			o.get("name").failf("must be unique, and the rule on line %d is already named %s", first, quote(rule.Name))
			continue
		}
		lines[rule.Name] = item.line
		s.add(rule)
		if !o.get("match").present() && rule.except == nil && rule.Mode != Off {
			if everywhere++; everywhere == MaxApplied+1 {
				item.failf("at most %d rules may apply to one request, and that many before this one match every request", MaxApplied)
			}
		}
	}
}

func (v value) prefix() netip.Prefix {
	return scalarAs(v, "an address or a network, such as 192.0.2.7 or 10.0.0.0/8", netip.Prefix{}, parsePrefix)
}

func (v value) headerName() string {
	return scalarAs(v, "a header's name", "", func(text string) (string, bool) {
		return http.CanonicalHeaderKey(text), isToken(text)
	})
}

// isToken reports whether text can name a header, a cookie or a method (RFC 9110).
func isToken(text string) bool {
	return text != "" && !strings.ContainsFunc(text, func(r rune) bool {
		return r <= ' ' || r > '~' || strings.ContainsRune(`"(),/:;<=>?@[\]{}`, r)
	})
}
