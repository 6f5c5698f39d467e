package rules

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/cases"
	"golang.org/x/text/unicode/norm"

	"github.com/headgate/headgate/internal/yamlfile"
)

// A KeyForm says which different values share a rule's counter. Its JSON names are the policy's.
type KeyForm struct {
	Fold bool `json:"fold_key,omitempty"`
	// IPv4Prefix and IPv6Prefix are 0 if the rule does not state them.
	IPv4Prefix int `json:"ipv4_prefix,omitempty"`
	IPv6Prefix int `json:"ipv6_prefix,omitempty"`
}

// parseKeyForm must follow parseKey and parseFairness. The form holds for a tenant as for a key.
func (r *Rule) parseKeyForm(o yamlfile.Object) {
	r.KeyForm = KeyForm{
		Fold:       o.Get("fold_key").Bool(),
		IPv4Prefix: int(readInteger(o.Get("ipv4_prefix"), 1, 32, 0)),
		IPv6Prefix: int(readInteger(o.Get("ipv6_prefix"), 1, 128, 0)),
	}
	if len(r.key) < o.Get("key").Len() {
		return // the key's own mistake has been reported
	}
	parts := r.key
	if r.fair != nil {
		parts = append(slices.Clone(parts), r.fair.by)
	}
	isAddress := func(a *attribute) bool { return a.kind == attrIP }
	if r.KeyForm.Fold && !slices.ContainsFunc(parts, func(a *attribute) bool { return !isAddress(a) }) {
		o.Get("fold_key").Failf("has no effect unless the key has some text, such as a user name")
	}
	countsAddresses := slices.ContainsFunc(parts, isAddress) || len(r.key) > 0 && r.onMissingKey == useAddress
	for _, field := range []string{"ipv4_prefix", "ipv6_prefix"} {
		if o.Get(field).Present() && !countsAddresses {
			o.Get(field).Failf("has no effect on a rule that never counts by address; add ip to its key")
		}
	}
}

// keyPart gives one value of the rule's key the form in which it is counted.
func (v *Attributes) keyPart(form KeyForm, a *attribute, value string) string {
	switch {
	case a.kind == attrIP:
		return v.networkKey(form)
	case form.Fold:
		return foldKey(value)
	}
	return value
}

// networkKey is addressKey under a rule's own prefixes.
func (v *Attributes) networkKey(form KeyForm) string {
	if form.IPv4Prefix == 0 && form.IPv6Prefix == 0 || !v.request.IP.IsValid() {
		return v.addressKey()
	}
	network := v.set.NetworkUnder(form, v.address())
	if network.IsSingleIP() {
		return network.Addr().String()
	}
	return network.String()
}

// NetworkUnder returns the addresses that share a counter with addr, under a rule with that form of key.
func (s *Set) NetworkUnder(form KeyForm, addr netip.Addr) netip.Prefix {
	addr = CountedAddr(addr.Unmap().WithZone(""))
	bits := cmp.Or(form.IPv6Prefix, s.ipv6Prefix)
	if addr.Is4() {
		bits = cmp.Or(form.IPv4Prefix, 32)
	}
	return netip.PrefixFrom(addr, bits).Masked()
}

// longestNormalized bounds the work of normalizing, which can make a text eleven times as long.
const longestNormalized = 1024

// foldKey makes equal the spellings that an application may take for one name:
// those that differ in the spaces around them, in case, in Unicode form, or in
// characters that cannot be seen.
func foldKey(text string) string {
	if !strings.ContainsFunc(text, func(r rune) bool { return r >= utf8.RuneSelf }) {
		return strings.ToLower(strings.TrimSpace(text))
	}
	if !utf8.ValidString(text) {
		// Each byte stays, so that names in another encoding keep their own counters.
		return lowerASCII(strings.TrimSpace(text))
	}
	if text = strings.TrimSpace(strings.Map(dropInvisible, text)); len(text) > longestNormalized {
		return strings.ToLower(text)
	}
	// Decomposing can bring out capitals, and folding can bring out what decomposes.
	for range 2 {
		text = cases.Fold().String(norm.NFKD.String(text))
	}
	return strings.TrimSpace(norm.NFKC.String(text))
}

func dropInvisible(r rune) rune {
	if unicode.In(r, unicode.Cf, unicode.Variation_Selector, unicode.Other_Default_Ignorable_Code_Point) {
		return -1
	}
	return r
}

func lowerASCII(text string) string {
	lower := []byte(text)
	for i, c := range lower {
		if 'A' <= c && c <= 'Z' {
			lower[i] += 'a' - 'A'
		}
	}
	return string(lower)
}
