package rules

import (
	"net/http"
	"net/netip"
	"slices"
	"strings"
)

const forwardedFor = "X-Forwarded-For"

// ParseAddr reads an address with or without a port, brackets or a zone, and
// unmaps an IPv4-mapped one. The result is invalid if text is no address.
func ParseAddr(text string) netip.Addr {
	addr, _ := netip.ParseAddr(withoutPort(strings.TrimSpace(text)))
	return addr.Unmap().WithZone("")
}

// parsePrefix reads a network or a single address.
func parsePrefix(text string) (netip.Prefix, bool) {
	p, err := netip.ParsePrefix(text)
	if addr, addrErr := netip.ParseAddr(text); addrErr == nil {
		p, err = addr.Prefix(addr.BitLen())
	}
	if p.Addr().Is4In6() && p.Bits() >= 96 {
		p = netip.PrefixFrom(p.Addr().Unmap(), p.Bits()-96)
	}
	return p.Masked(), err == nil
}

// ClientIP returns the address of the client behind peer, an
// [http.Request.RemoteAddr]. It believes only what trusted proxies wrote: it
// reads the policy's header from the right, up to the first untrusted address.
func (s *Set) ClientIP(peer string, header http.Header) netip.Addr {
	addr := ParseAddr(peer)
	if s.Trusts(addr) {
		return s.walkHops(addr, header)
	}
	return addr
}

// Trusts reports whether peer, as [ParseAddr] read it, is in trusted_proxies.
func (s *Set) Trusts(peer netip.Addr) bool {
	return s.trusted.contains(peer) || (s.trustsUnix && !peer.IsValid())
}

// ClientIPHeader names the header that ClientIP reads. It is empty if the policy trusts no proxy.
func (s *Set) ClientIPHeader() string {
	if len(s.trusted) == 0 && !s.trustsUnix {
		return ""
	}
	return s.clientIPHeader
}

// ForwardedClientIP is ClientIP for forward-auth, where peer is trusted and the
// last address of X-Forwarded-For is the one that connected to it.
func (s *Set) ForwardedClientIP(peer string, header http.Header) netip.Addr {
	lines := header[forwardedFor]
	if s.clientIPHeader == forwardedFor {
		return s.walkHops(ParseAddr(peer), header)
	}
	if len(lines) > 0 {
		_, peer = cutLastHop(lines[len(lines)-1])
	}
	return s.ClientIP(peer, header)
}

// walkHops stops at a hop that is no address, and settles for the proxy that
// wrote it: anything further left is the client's to invent.
func (s *Set) walkHops(client netip.Addr, header http.Header) netip.Addr {
	for _, line := range slices.Backward(header[s.clientIPHeader]) {
		for line != "" {
			var hop string
			if line, hop = cutLastHop(line); hop == "" {
				continue
			}
			if s.clientIPHeader == "Forwarded" {
				hop = forParameter(hop)
			}
			addr := ParseAddr(hop)
			if !addr.IsValid() {
				return client
			}
			if client = addr; !s.trusted.contains(addr) {
				return client
			}
		}
	}
	return client
}

func cutLastHop(line string) (rest, hop string) {
	comma := strings.LastIndexByte(line, ',')
	return line[:max(comma, 0)], strings.TrimSpace(line[comma+1:])
}

// forParameter returns the "for" of one element of a Forwarded header (RFC 7239).
func forParameter(element string) string {
	for pair := range strings.SplitSeq(element, ";") {
		if name, value, _ := strings.Cut(strings.TrimSpace(pair), "="); strings.EqualFold(name, "for") {
			return strings.Trim(value, `"`)
		}
	}
	return ""
}

// AllowsOrigin reports whether a page from origin may read a refusal, and
// whether the policy names that origin rather than allowing all.
func (s *Set) AllowsOrigin(origin string) (allowed, named bool) {
	named = origin != "*" && slices.Contains(s.corsOrigins, strings.ToLower(origin))
	return named || slices.Contains(s.corsOrigins, "*"), named
}

// prefixSet is a sorted list of networks that do not overlap.
type prefixSet []netip.Prefix

func newPrefixSet(prefixes []netip.Prefix) prefixSet {
	var set prefixSet
	for _, p := range slices.SortedFunc(slices.Values(prefixes), netip.Prefix.Compare) {
		if len(set) == 0 || !set[len(set)-1].Contains(p.Addr()) {
			set = append(set, p.Masked())
		}
	}
	return set
}

func (s prefixSet) contains(addr netip.Addr) bool {
	i, found := slices.BinarySearchFunc(s, addr, func(p netip.Prefix, a netip.Addr) int { return p.Addr().Compare(a) })
	return found || (i > 0 && s[i-1].Contains(addr))
}
