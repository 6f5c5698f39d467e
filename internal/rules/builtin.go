package rules

import (
	"net/http"
	"net/netip"

	"github.com/headgate/headgate"
)

const defaultPolicy = `version: 1
rules:
  - name: default
    key: ip
    rate: 60/min
    burst: 10
`

// Default is the built-in policy: 60 a minute, burst 10, for each address.
func Default() *Set {
	s, err := Parse("the built-in policy", []byte(defaultPolicy))
	if err != nil {
		panic(err)
	}
	return s
}

// SingleOptions are the parts of a policy that [Single] cannot take from its limit.
type SingleOptions struct {
	// KeyAttr is the NAME of the attr.NAME to count by. Empty means the address.
	KeyAttr        string
	TrustedProxies []netip.Prefix
	// ClientIPHeader defaults to X-Forwarded-For.
	ClientIPHeader string
}

// Single is a policy of one rule, which applies limit to every request.
func Single(limit headgate.Limit, options SingleOptions) (*Set, error) {
	if err := limit.Validate(); err != nil {
		return nil, err
	}
	rule := &Rule{Name: limit.Name(), Limit: limit, key: []*attribute{{attributeName: attributeName{kind: attrIP, text: "ip"}}}}
	if options.KeyAttr != "" {
		rule.key[0].attributeName = attributeName{kind: attrCaller, name: options.KeyAttr, text: "attr." + options.KeyAttr}
	}
	if rule.Paces() {
		rule.MaxDelay = defaultMaxDelay
	}
	s := newSet()
	s.trusted = newPrefixSet(options.TrustedProxies)
	if options.ClientIPHeader != "" {
		s.clientIPHeader = http.CanonicalHeaderKey(options.ClientIPHeader)
	}
	s.add(rule)
	return s, nil
}
