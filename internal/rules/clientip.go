package rules

import (
	"net/http"
	"net/netip"
	"slices"
	"strings"
)

// The headers whose form matters, by their canonical names.
const (
	forwardedFor     = "X-Forwarded-For"
	forwarded        = "Forwarded"
	cloudFrontViewer = "Cloudfront-Viewer-Address"
)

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

// walkHops reads the header's addresses from the right. At an entry that is no address it returns
// the proxy that wrote it, since the client could have forged anything further left.
func (s *Set) walkHops(client netip.Addr, header http.Header) netip.Addr {
	for _, line := range slices.Backward(header[s.clientIPHeader]) {
		for line != "" {
			var hop string
			if line, hop = cutLastHop(line); hop == "" {
				continue
			}
			addr := s.parseHop(hop)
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

func (s *Set) parseHop(hop string) netip.Addr {
	switch s.clientIPHeader {
	case forwarded:
		hop = forParameter(hop)
	case cloudFrontViewer:
		// It always ends in a port, so 2001:db8::1:443 is 2001:db8::1.
		if addr := parseAddrWithPort(hop); addr.IsValid() {
			return addr
		}
	}
	return ParseAddr(hop)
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
