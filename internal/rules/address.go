package rules

import (
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/headgate/headgate/internal/tables"
)

// ParseAddr reads an address with or without a port, brackets or a zone, and
// unmaps an IPv4-mapped one. The result is invalid if text is no address.
func ParseAddr(text string) netip.Addr {
	text = strings.TrimSpace(text)
	addr, err := netip.ParseAddr(withoutPort(text))
	if err != nil {
		return parseAddrWithPort(text)
	}
	return addr.Unmap().WithZone("")
}

// parseAddrWithPort reads an address that is followed by a port and has no
// brackets, even if it is IPv6.
func parseAddrWithPort(text string) netip.Addr {
	colon := strings.LastIndexByte(text, ':')
	if colon < 0 {
		return netip.Addr{}
	}
	if _, err := strconv.ParseUint(text[colon+1:], 10, 16); err != nil {
		return netip.Addr{}
	}
	addr, _ := netip.ParseAddr(text[:colon])
	return addr.Unmap().WithZone("")
}

func withoutPort(host string) string {
	if inner, bracketed := strings.CutPrefix(host, "["); bracketed {
		host, _, _ = strings.Cut(inner, "]")
	} else if strings.Count(host, ":") == 1 {
		host, _, _ = strings.Cut(host, ":")
	}
	return host
}

// carriers are the IPv6 prefixes under which an RFC fixes the place of an IPv4
// client's address. ISATAP is not one, since a host can give itself such a suffix
// under any prefix. Nor is 64:ff9b:1::/48, whose layout each network chooses (RFC 8215).
var carriers = []struct {
	prefix netip.Prefix
	offset int  // in bytes
	mask   byte // to XOR each byte with
}{
	{netip.MustParsePrefix("2002::/16"), 2, 0},        // 6to4, RFC 3056
	{netip.MustParsePrefix("2001::/32"), 12, 0xff},    // Teredo, RFC 4380
	{netip.MustParsePrefix("64:ff9b::/96"), 12, 0},    // NAT64, RFC 6052
	{netip.MustParsePrefix("::ffff:0:0:0/96"), 12, 0}, // IPv4-translated, RFC 2765
	{netip.MustParsePrefix("::/96"), 12, 0},           // IPv4-compatible, RFC 4291
}

// CountedAddr returns the IPv4 client that addr carries under a well-known
// prefix, or else addr. Use it to count and to refuse, never to grant anything:
// nobody vouches for the carried address.
func CountedAddr(addr netip.Addr) netip.Addr {
	if !addr.Is6() {
		return addr
	}
	for _, c := range carriers {
		if c.prefix.Contains(addr) {
			whole := addr.As16()
			b := [4]byte(whole[c.offset:])
			for i := range b {
				b[i] ^= c.mask
			}
			if b[0] != 0 { // 0.0.0.0/8 holds no client, and ::1 is the loopback
				return netip.AddrFrom4(b)
			}
		}
	}
	return addr
}

// parsePrefix reads a network or a single address.
func parsePrefix(text string) (netip.Prefix, bool) { return tables.ParsePrefix(text) }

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
