package rules

import (
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/headgate/headgate/internal/yamlfile"
	"github.com/headgate/headgate/shed"
)

// request reads "METHOD TARGET" and header lines. The client is 203.0.113.9.
func request(line string, headers ...string) *Request {
	method, target, _ := strings.Cut(line, " ")
	r := &Request{IP: ParseAddr("203.0.113.9"), Method: method, Header: http.Header{}, Attrs: map[string]string{"user": "u1"}}
	r.SetTarget(target)
	for _, h := range headers {
		name, value, _ := strings.Cut(h, ":")
		r.Header.Add(name, value)
	}
	return r
}

func matchOne(t *testing.T, s *Set, r *Request) Match {
	t.Helper()
	matches := s.Match(r, nil)
	if len(matches) != 1 {
		t.Fatalf("%+v matches %d rules", r, len(matches))
	}
	return matches[0]
}

func TestSelectors(t *testing.T) {
	get := func(target string, headers ...string) *Request { return request("GET "+target, headers...) }
	for _, c := range []struct {
		fields  string
		yes, no []*Request
	}{
		{"match: {path: /login}",
			[]*Request{get("/Login"), get("/login/"), get("/%6Cogin"), get("//login"), get("/a/../login?x"), get("/%zz/%2e%2E/login"), get("http://h/login")},
			[]*Request{get("/login2"), get("/login/x"), get("/%256Cogin"), get("")}},
		{"match: {path: /login}",
			[]*Request{get("/login;x=1"), get("/login%3Bx"), get("/login;%2f.."), get("/a/..;/login"), get("/;x/login"), get(`/a\..\login`), get("/login%5c"), get(`/x;\..\login`)},
			[]*Request{get("/a;/login"), get("/a;login"), get(`/a\login`)}},
		{"match: {path: /api/*}", []*Request{get(`/api/x\..\..\free`), get("/api/..;/free"), get("/api/x%2f..%2F..%2ffree"), get("/api%2Fx")}, nil},
		{"except: {path: /static/*}", []*Request{get("/static/..;/login"), get(`/static/..\login`), get("/api/..%2fstatic")}, []*Request{get("/static/a;v=1"), get(`/static/a\b%2fc`)}},
		{"except: {path: /p/a%2Fb}", []*Request{get("/p/a")}, []*Request{get("/p/a%2fb"), get("/p/a/b")}},
		{"match: {cookie.s: '*'}", []*Request{get("/", `Cookie: s={"a":"é"}`), get("/", "Cookie: "+strings.Repeat("a=b;", 5000)+"s=1")}, []*Request{get("/", `Cookie: ss=1; s=""`)}},
		{"match: {path: /API/*}", []*Request{get("/api"), get("/api/"), get("/api/a/b")}, []*Request{get("/apis"), get("/"), get("/api/..")}},
		{"match: {path: /*}", []*Request{get("/"), get("/a")}, []*Request{get("")}},
		{"match: {path: /}", []*Request{get("/"), get("//")}, []*Request{get("/a")}},
		{"match: {path: '*.php'}", []*Request{get("/a.php/b.PHP")}, []*Request{get("/a.php/b")}},
		{"match: {path: /caf%C3%A9}", []*Request{get("/CAFÉ")}, []*Request{get("/cafe")}},
		{"match: {path: '/u/{id}/r', path.id: [A, b]}", []*Request{get("/u/a/r"), get("/u/B/r")}, []*Request{get("/u/c/r"), get("/u//r"), get("/u/a/b/r")}},
		{"match: {method: get}", []*Request{get("/"), request("HEAD /"), request("get /")}, []*Request{request("POST /")}},
		{"except: {method: HEAD}", []*Request{get("/")}, []*Request{request("HEAD /")}},
		{"match: {host: [Example.com, '*.example.org', '::1']}",
			[]*Request{get("http://EXAMPLE.com.:8080/"), get("http://a.b.example.org"), get("http://[::1]:80/")},
			[]*Request{get("http://example.org/"), get("/")}},
		{"match: {ip: [10.0.0.0/8, 203.0.113.77/24, 203.0.113.1]}", []*Request{get("/")}, []*Request{{IP: ParseAddr("11.0.0.0")}, {}}},
		{"match: {header.x-a: '*'}", []*Request{get("/", "x-a: 1")}, []*Request{get("/"), get("/", "x-a:")}},
		{"match: {header.x-a: ''}", []*Request{get("/"), get("/", "x-a:")}, []*Request{get("/", "x-a: 1")}},
		{"match: {header.x-a: 'a*b*b'}", []*Request{get("/", "x-a: abb"), get("/", "x-a: x", "x-a: a-b-b")}, []*Request{get("/", "x-a: ab"), get("/", "x-a: ABB")}},
		{"match: {query.v: 'a b'}", []*Request{get("/?v=a+b"), get("/?x=;&%76=a%20b")}, []*Request{get("/?vv=a+b")}},
		{"match: {cookie.s: 1, attr.user: u1}", []*Request{get("/", "Cookie: a=b; s=1")}, []*Request{get("/", "Cookie: s=2")}},
		{"match: [{path: /a, method: POST}, {path: /b}, {query.c: true}]", []*Request{request("POST /a"), get("/b"), get("/b?c=true")}, []*Request{get("/a")}},
		{"except: {header.x-a: ok}", []*Request{get("/"), get("/", "x-a: ok", "x-a: no")}, []*Request{get("/", "x-a: ok", "x-a: ok")}},
	} {
		s := mustParse(t, rule("rate: 1/s, "+c.fields))
		for want, requests := range [][]*Request{c.no, c.yes} {
			for _, r := range requests {
				if got := len(s.Match(r, nil)); got != want {
					t.Errorf("%s: %+v matches %d rules, want %d", c.fields, r, got, want)
				}
			}
		}
	}
}

func TestPathsMatchLikeARegexp(t *testing.T) {
	pathOf := func(segments ...string) *rapid.Generator[[]string] {
		return rapid.SliceOfN(rapid.SampledFrom(segments), 0, 4)
	}
	rapid.Check(t, func(t *rapid.T) {
		segments := pathOf("a", "b", "ab", "*", "a*", "*b", "{}").Draw(t, "pattern")
		for i := range segments {
			segments[i] = strings.Replace(segments[i], "{}", fmt.Sprintf("{n%d}", i), 1)
		}
		pattern := "/" + strings.Join(segments, "/")
		expression := regexp.MustCompile(`\{n\d\}`).ReplaceAllString(strings.ReplaceAll(pattern, "*", ".*"), "[^/]+")
		if parent, ok := strings.CutSuffix(expression, "/.*"); ok {
			expression = parent + "(/.*)?"
		}
		s, err := Parse("p", []byte(rule("rate: 1/s, match: {path: '"+pattern+"'}")))
		if err != nil {
			t.Fatal(err)
		}
		oracle := regexp.MustCompile("^" + expression + "$")
		for _, segments := range rapid.SliceOfN(pathOf("a", "b", "ab", "abb"), 30, 30).Draw(t, "paths") {
			path := "/" + strings.Join(segments, "/")
			if got := len(s.Match(&Request{Path: path}, nil)) == 1; got != oracle.MatchString(path) {
				t.Fatalf("%s matches %s: %v", pattern, path, got)
			}
		}
	})
}

func TestKeys(t *testing.T) {
	preflight := []string{"Origin: https://a.example", "Access-Control-Request-Method: GET"}
	for _, c := range []struct {
		fields string
		r      *Request
		want   string
	}{
		{"mode: enforce", request("GET /"), "counted (everybody)"},
		{"key: ip", request("GET /"), "counted 203.0.113.9"},
		{"key: ip", &Request{IP: ParseAddr("[::ffff:192.0.2.1]:80")}, "counted 192.0.2.1"},
		{"key: ip", &Request{IP: ParseAddr("2001:db8:1:2:3::4")}, "counted 2001:db8:1:2::/64"},
		{"key: ip", &Request{Client: "crawler.example"}, "counted crawler.example"},
		{"key: [method, path]", request("HEAD /A//b/"), "counted GET, /a/b"},
		{"key: [ip, path.id], match: {path: '/u/{id}/*'}", request("GET /U/%41b"), "counted 203.0.113.9, ab"},
		{"key: path.id, match: {path: '/u/{id}'}, except: {path: /u/*, method: PUT}", request("GET /u/7"), "counted 7"},
		{"key: path", request(`GET /a;x\b`), "counted /a"},
		{"key: path.id, match: {path: '/u/{id}/r'}", request("GET /u/7;x/r"), "counted 7"},
		{"key: path.id, match: {path: '/u/{id}/r', path.id: a/b}", request("GET /u/a%2Fb/r"), "counted a%2fb"},
		{"key: cookie.k", request("GET /", `Cookie: a=b; k="c"`, "Cookie: k = c"), "counted c"},
		{"key: header.k", request("GET /", "k: a", "k: a"), "counted a"},
		{"key: header.k", request("GET /", "k: a", "k: b"), "malformed "},
		{"key: query.k", request("GET /?k=a&k="), "malformed "},
		{"key: query.k", request("GET /?k=%1b[2J"), `counted "\x1b[2J"`},
		{"key: header.k", request("GET /", "k: "), "counted 203.0.113.9 (no key)"},
		{"key: [attr.user, header.k]", request("GET /"), "counted 203.0.113.9 (no key)"},
		{"key: header.k, on_missing_key: skip", request("GET /"), "skipped "},
		{"key: header.k, on_missing_key: refuse", request("GET /"), "keyless 203.0.113.9 (no key)"},
		{"key: header.k, on_missing_key: refuse", request("OPTIONS /", preflight...), "counted 203.0.113.9 (no key) (preflight)"},
		{"key: ip", request("OPTIONS /"), "counted 203.0.113.9"},
	} {
		m := matchOne(t, mustParse(t, rule("rate: 1/s, "+c.fields)), c.r)
		if got := m.Standing.String() + " " + m.Rule.FormatKey(m.Key, yamlfile.Printable); got != c.want {
			t.Errorf("%s: %+v: got %q, want %q", c.fields, c.r, got, c.want)
		}
	}
}

func TestNoClientCanSpellAnothersKey(t *testing.T) {
	s := mustParse(t, "rules: [{name: one, rate: 1/s, key: attr.a}, {name: two, rate: 1/s, key: [attr.a, attr.b]}]")
	values := []string{"", "a", "1:a", "a1:a", "203.0.113.9", markAddress + "203.0.113.9", markPreflight + "a", markCounted + "a", markEscaped + "a", markParts + "1:a"}
	owners := map[string]string{}
	for _, a := range values {
		for _, b := range values {
			r := request("GET /")
			r.Attrs = map[string]string{"a": a, "b": b}
			for i, m := range s.Match(r, nil) {
				owner := fmt.Sprintf("%q", []string{a, b}[:i+1])
				if m.KeyMissing {
					owner = "the address"
				}
				for role, key := range []string{m.Key, markPreflight + m.Key, CountedKey(m.Key)} {
					key, owner := m.Rule.Name+key, fmt.Sprint(owner, role)
					if other, taken := owners[key]; taken && other != owner {
						t.Fatalf("%s and %s share the key %q", owner, other, key)
					}
					owners[key] = owner
				}
			}
		}
	}
}

func TestOnlyAddressesAreShownPlainly(t *testing.T) {
	s := mustParse(t, "rules: [{name: both, rate: 1/s, key: [ip, header.k]}, {name: address, rate: 1/s, key: ip}]")
	m := s.Match(request("GET /", "k: canary-123"), nil)[0]
	if got := m.Rule.MaskKey(m.Key); !regexp.MustCompile(`^203\.0\.113\.9, ca…[0-9a-f]{6}$`).MatchString(got) {
		t.Errorf("masked as %q", got)
	}
	m, _ = s.MatchKey("address", []string{"canary-123"}, &Request{})
	if got := m.Rule.MaskKey(m.Key); got != Mask("canary-123") || got == Mask("canary-124") {
		t.Errorf("masked as %q", got)
	}
}

func TestBothFormsReachOneCounter(t *testing.T) {
	s := mustParse(t, rule(`rate: 1/s, match: {path: "/u/{id}"}, key: [ip, method, host, path, path.id, header.k, query.q],
		overrides: [{match: {header.k: k1, ip: "2001:db8::/32"}, burst: 9}]`))
	r := request("HEAD http://Example.com:80/U/%41?q=Z", "k: k1")
	r.IP = ParseAddr("2001:db8::1")
	described := matchOne(t, s, r)
	for _, ip := range []string{"[2001:DB8::2]:443", "2001:db8::/64"} {
		given, err := s.MatchKey("a", []string{ip, "get", "example.COM.", "/u/a/", "A", " k1", "Z"}, &Request{})
		if err != nil || given.Key != described.Key || given.Limit.Capacity() != 9 {
			t.Errorf("got key %q and capacity %d (%v), want %q and 9", given.Key, given.Limit.Capacity(), err, described.Key)
		}
	}
	if _, err := s.MatchKey("a", []string{"k1"}, &Request{}); err == nil || !strings.Contains(err.Error(), "found 1") {
		t.Errorf("too few parts: %v", err)
	}
	if _, err := Default().MatchKey("defaullt", nil, &Request{}); err == nil || !strings.Contains(err.Error(), `did you mean "default"?`) {
		t.Errorf("unknown rule: %v", err)
	}
}

func TestCosts(t *testing.T) {
	const malformed = -1
	for _, c := range []struct {
		fields, target string
		want           int64
	}{
		{"rate: 1/s", "/", 50},
		{"algorithm: concurrency, max: 9", "/", 1},
		{"rate: 1/s, cost: 0", "/", 0},
		{"rate: 1/s, cost: [2, query.a, query.b]", "/?a=3&b=4", 9},
		{"rate: 1/s, cost: [query.a, query.b]", "/?b=0", 0},
		{"rate: 1/s, cost: query.a", "/", 1},
		{"rate: 1/s, cost: query.a", "/?a=-1", malformed},
		{"rate: 1/s, cost: query.a", "/?a=1.5", malformed},
		{"rate: 1/s, cost: query.a", "/?a=1&a=900", malformed},
		{"rate: 1/s, cost: [1, query.a]", "/?a=1000000000000000", malformed},
	} {
		r := request("GET " + c.target)
		r.Cost = new(int64(50))
		m := matchOne(t, mustParse(t, rule(c.fields)), r)
		if m.Standing == Malformed && m.Err != nil {
			m.Cost = malformed
		}
		if m.Cost != c.want {
			t.Errorf("%s: %s costs %d, want %d", c.fields, c.target, m.Cost, c.want)
		}
	}
}

func TestTheFirstOverrideWins(t *testing.T) {
	s := mustParse(t, rule(`rate: 10/s, burst: 20, key: header.k, on_missing_key: refuse, overrides: [
		{match: {query.p: rate}, rate: 50/s}, {match: {query.p: burst}, burst: 70}, {match: {query.p: "*"}, unlimited: true}]`))
	for target, want := range map[string]string{"/": "0 10/s 20", "/?p=rate": "1 50/s 50", "/?p=burst": "2 10/s 70"} {
		m := matchOne(t, s, request("GET "+target, "k: 1"))
		if got := fmt.Sprint(m.Override, " ", m.Limit.Rate(), " ", m.Limit.Capacity()); got != want {
			t.Errorf("%s: got %s, want %s", target, got, want)
		}
	}
	if m := matchOne(t, s, request("GET /?p=other")); m.Standing != Unlimited {
		t.Errorf("an unlimited request with no key is %v", m.Standing)
	}
}

func TestPriorities(t *testing.T) {
	s := mustParse(t, "{rules: [], priorities: [{priority: low, match: {query.test: 1}}, {priority: critical, match: {path: /charges}}]}")
	for line, want := range map[string]shed.Priority{
		"GET /": shed.Normal, "delete /": shed.High, "POST /charges": shed.Critical, "POST /charges?test=1": shed.Low,
	} {
		if got := new(s.Attributes(request(line))).Priority(); got != want {
			t.Errorf("%s is %v, want %v", line, got, want)
		}
	}
}

func TestMatchingAllocatesNothing(t *testing.T) {
	s := mustParse(t, rule(`rate: 1/s, match: {method: GET, path: "/api/{v}/*"}, except: {ip: 10.0.0.0/8}, key: header.k`))
	r, into := request("GET /api/v1/orders", "k: k1"), make([]Match, 0, 1)
	if n := testing.AllocsPerRun(100, func() { into = s.Match(r, into[:0]) }); n != 0 || len(into) != 1 {
		t.Errorf("%v allocations for %d matches", n, len(into))
	}
}

func TestASchemeHasOneSpelling(t *testing.T) {
	for _, listed := range []string{"Bearer t1", "bearer  t1", "BEARER t*", "bearer*1"} {
		s := mustParse(t, rule("rate: 1/s, key: header.authorization, overrides: {match: {header.authorization: '"+listed+"'}, burst: 2}"))
		for sent, want := range map[string]string{
			"Bearer t1": "Bearer t1", "bearer t1": "Bearer t1", "BEARER   t1 ": "Bearer t1", "Bearer\tt1": "Bearer t1", "Bearer \tt1": "Bearer t1",
			"bearer T2": "Bearer T2", "basic  dTpw": "Basic dTpw", "bearert2": "bearert2", "sk-1 a": "sk-1 a",
		} {
			m := matchOne(t, s, request("GET /", "Authorization: "+sent, "Authorization: "+want))
			given, _ := s.MatchKey("a", []string{sent}, &Request{})
			if m.Key != want || given.Key != want || (m.Override == 1) != (want == "Bearer t1") {
				t.Errorf("%q under %q: keys %q and %q, and override %d; want %q", sent, listed, m.Key, given.Key, m.Override, want)
			}
		}
	}
}

func TestAPathThatLooksNormalIsNormal(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		for _, p := range rapid.SliceOfN(rapid.StringMatching(`/?[a/.]{0,6}[A%;\\é]?`), 20, 20).Draw(t, "paths") {
			if isNormal(p) && (normalisePath(p) != p || strings.ContainsAny(p, `%;\`)) {
				t.Fatalf("%q is %q", p, normalisePath(p))
			}
		}
	})
}
