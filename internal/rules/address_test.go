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

func TestAnAddressThatEndsInAPort(t *testing.T) {
	for _, c := range [][3]string{
		{"CloudFront-Viewer-Address", "2001:db8:1:2:3:4:5:6:46532", "2001:db8:1:2:3:4:5:6"},
		{"cloudfront-viewer-address", "2001:db8::1:2:3:4:443", "2001:db8::1:2:3:4"},
		{"CloudFront-Viewer-Address", "2001:db8:1:2:::443", "2001:db8:1:2::"},
		{"CloudFront-Viewer-Address", "[2001:db8::1]:443", "2001:db8::1"},
		{"CloudFront-Viewer-Address", "198.51.100.10:46532", "198.51.100.10"},
		{"CloudFront-Viewer-Address", "2001:db8::1", "2001:db8::1"},
		{"X-Forwarded-For", "2001:db8:1:2:3:4:5:6:46532", "2001:db8:1:2:3:4:5:6"},
		{"X-Forwarded-For", "2001:db8::1:46532", "2001:db8::1"},
		{"X-Forwarded-For", "2001:db8::1:443", "2001:db8::1:443"},
		{"X-Forwarded-For", "2001:db8::1:99999", "10.0.0.1"},
	} {
		s := mustParse(t, "{rules: [], trusted_proxies: 10.0.0.1, client_ip_header: "+c[0]+"}")
		if got := s.ClientIP("10.0.0.1:1", request("GET /", c[0]+":"+c[1]).Header); got.String() != c[2] {
			t.Errorf("%s: %s gives %v, want %s", c[0], c[1], got, c[2])
		}
	}
}

func TestACarriedIPv4ClientCountsAsItself(t *testing.T) {
	for address, want := range map[string]string{
		"2002:c000:201:1::1":                   "192.0.2.1",
		"2002:c000:201:2::1":                   "192.0.2.1",
		"64:ff9b::192.0.2.33":                  "192.0.2.33",
		"2001:0:4136:e378:8000:63bf:3fff:fdd2": "192.0.2.45",
		"::ffff:0:192.0.2.1":                   "192.0.2.1",
		"::192.0.2.1":                          "192.0.2.1",
		"::1":                                  "::/64",
		"2001:db8::5efe:192.0.2.1":             "2001:db8::/64",
		"2002:c000:201::5efe:198.51.100.1":     "192.0.2.1",
		"64:ff9b:1::192.0.2.1":                 "64:ff9b:1::/64",
	} {
		described := matchOne(t, Default(), &Request{IP: ParseAddr(address)})
		given, _ := Default().MatchKey("default", []string{address}, &Request{})
		if described.Key != want || given.Key != want {
			t.Errorf("%s counts as %s, and given as a key as %s; want %s", address, described.Key, given.Key, want)
		}
	}
}

func TestACarriedIPv4ClientEarnsNothing(t *testing.T) {
	const carrier = "2002:c000:201::1"
	for _, padding := range []int{0, 10} { // without an index, and with one
		others := lines(padding, "{ip: 10.0.0.%d}, ")
		s := mustParse(t, `{trusted_proxies: 192.0.2.1, priorities: {priority: critical, match: [`+others+`{ip: 192.0.2.1}]}, rules: [
			{name: a, rate: 1/s, except: [`+others+`{ip: 192.0.2.1}], overrides: {match: [`+others+`{ip: 192.0.2.1}], unlimited: true}},
			{name: v4, rate: 0/s, match: {ip: 192.0.2.0/24}},
			{name: v6, rate: 0/s, match: {ip: "2002::/16"}}]}`)
		r := request("GET /", "X-Forwarded-For: 203.0.113.9, "+carrier)
		for _, peer := range []string{"[" + carrier + "]:1", "192.0.2.1:1"} {
			if r.IP = s.ClientIP(peer, r.Header); r.IP.String() != carrier {
				t.Errorf("from %s the client is %v", peer, r.IP)
			}
		}
		v := s.Attributes(r)
		if matches := v.Match(nil); len(matches) != 3 || matches[0].Standing != Counted || v.Priority().String() != "normal" {
			t.Errorf("got %v and %+v", v.Priority(), matches)
		}
	}
}
