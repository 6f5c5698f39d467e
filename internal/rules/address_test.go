package rules

import "testing"

func TestClientIP(t *testing.T) {
	const proxy = "10.0.0.1:5000"
	for _, c := range []struct {
		name, header, peer string
		lines              []string
		want               string
	}{
		{"untrusted peer", forwardedFor, "198.51.100.7:1", []string{"192.0.2.1"}, "198.51.100.7"},
		{"no header", forwardedFor, proxy, nil, "10.0.0.1"},
		{"forged on the left", forwardedFor, proxy, []string{"192.0.2.1, 203.0.113.9"}, "203.0.113.9"},
		{"several lines and hops", forwardedFor, proxy, []string{"192.0.2.1", "203.0.113.9:5001,10.1.1.1", "10.2.2.2, "}, "203.0.113.9"},
		{"all trusted", forwardedFor, proxy, []string{"10.3.3.3, 10.2.2.2"}, "10.3.3.3"},
		{"no address", forwardedFor, proxy, []string{"192.0.2.1, unknown, 10.2.2.2"}, "10.2.2.2"},
		{"mapped", forwardedFor, "[::ffff:10.0.0.1]:1", []string{"::ffff:203.0.113.9"}, "203.0.113.9"},
		{"IPv6", forwardedFor, "[fe80::1%eth0]:1", []string{"[2001:db8::1]:443"}, "2001:db8::1"},
		{"Unix socket", forwardedFor, "@", []string{"203.0.113.9"}, "203.0.113.9"},
		{"Forwarded", "forwarded", proxy, []string{`for=192.0.2.1, proto=https;For="[2001:db8::1]:4711", for=10.2.2.2;by=x`}, "2001:db8::1"},
		{"Forwarded, open quote", "forwarded", proxy, []string{`for="192.0.2.1, for=203.0.113.9`}, "203.0.113.9"},
		{"single address", "x-real-ip", proxy, []string{"203.0.113.9"}, "203.0.113.9"},
	} {
		s := mustParse(t, "{rules: [], trusted_proxies: [10.0.0.0/8, 10.0.0.0/24, 'fe80::1', unix], client_ip_header: "+c.header+"}")
		r := request("GET /", "X-Forwarded-For: 192.0.2.99")
		r.Header[s.clientIPHeader] = c.lines
		if got := s.ClientIP(c.peer, r.Header); got.String() != c.want {
			t.Errorf("%s: got %v, want %s", c.name, got, c.want)
		}
	}
	if got := Default().ClientIP("@", request("GET /", "X-Forwarded-For: 192.0.2.1").Header); got.IsValid() {
		t.Errorf("an untrusted Unix socket was believed: %v", got)
	}
}

func TestForwardedClientIP(t *testing.T) {
	viaCDN := mustParse(t, "{rules: [], trusted_proxies: 10.0.0.0/8, client_ip_header: X-Client}")
	for _, c := range []struct {
		set        *Set
		hops, want string
	}{
		{Default(), "192.0.2.1, 203.0.113.9", "203.0.113.9"},
		{viaCDN, "192.0.2.1, 10.0.0.1", "198.51.100.7"},
		{viaCDN, "10.0.0.1, 203.0.113.9", "203.0.113.9"},
	} {
		header := request("GET /", "X-Forwarded-For:"+c.hops, "X-Client: 198.51.100.7").Header
		if got := c.set.ForwardedClientIP("127.0.0.1:1", header); got.String() != c.want {
			t.Errorf("%s: got %v, want %s", c.hops, got, c.want)
		}
	}
}
