package accesslog

import (
	"net/netip"
	"strings"
)

// unixPeer is what nginx logs for a client on a Unix socket.
const unixPeer = "unix:"

// client returns the row's address. In a list, as X-Forwarded-For has it, the
// entries on the left are the client's to invent and private ones on the right
// are the site's own proxies, so it takes the last that is not private.
func (r *row) client() string {
	list := r.value(ipValue)
	if looksLikeIPv4(list) {
		return list
	}
	for {
		address, comma := lastAddress(list), strings.LastIndexByte(list, ',')
		if comma < 0 {
			return address
		}
		r.warnings |= addressList
		list = list[:comma]
		parsed, _ := netip.ParseAddr(address)
		if internal := parsed.IsPrivate() || parsed.IsLoopback(); !internal && parsed.IsValid() || !isAddress(lastAddress(list)) {
			return address
		}
	}
}

// lastAddress returns the last entry of a list of addresses, without its port.
func lastAddress(list string) string {
	address := strings.TrimSpace(list[strings.LastIndexByte(list, ',')+1:])
	if strings.Contains(address, ":") {
		if withPort, err := netip.ParseAddrPort(address); err == nil {
			return withPort.Addr().String()
		}
	}
	return address
}

// withoutPort is for a field that always ends in a port, even after an IPv6 address without brackets.
func withoutPort(field string) string {
	if colon := strings.LastIndexByte(field, ':'); colon >= 0 {
		return strings.Trim(field[:colon], "[]")
	}
	return field
}

func isAddress(text string) bool {
	if len(text) < len("::") {
		return false
	}
	_, err := netip.ParseAddr(text)
	return err == nil
}

// hasServerPort reports whether an address has a port on which web servers listen, and from which clients seldom call.
func hasServerPort(text string) bool {
	address, err := netip.ParseAddrPort(text)
	return err == nil && (address.Port() < 1024 || address.Port() >= 8000 && address.Port() < 10_000)
}

// looksLikeIPv4 is a quicker and looser test than isAddress.
func looksLikeIPv4(text string) bool {
	for i := range len(text) {
		if !isDigit(text[i]) && text[i] != '.' {
			return false
		}
	}
	return len(text) >= len("1.1.1.1")
}

// isName reports whether text could be a host's name, or an address that was made anonymous.
func isName(text string) bool {
	return text != "" && text != "-" && !strings.ContainsAny(text, " \t/=\"[]|,;")
}
