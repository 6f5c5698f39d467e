package rules

import (
	"bytes"
	"log/slog"
	"strings"
	"testing"
)

func matching(selector string) string { return rule("rate: 1/s, match: {" + selector + "}") }

func overriding(selectors ...string) string {
	return rule("rate: 1/s, overrides: [{burst: 2, match: {" + strings.Join(selectors, "}}, {burst: 2, match: {") + "}}]")
}

func TestWhatCanNeverActIsAWarning(t *testing.T) {
	for _, c := range [][2]string{
		{matching("path: /users/.*"), `match.path: "/users/.*" looks like a regular expression`},
		{matching("path: /users/.*"), `did you mean "/users/*"?`},
		{matching("path: '/users/[0-9]+'"), `did you mean "/users/{id}"?`},
		{matching(`path: '/u/\d+/p/[^/]+$'`), `did you mean "/u/{id}/p/{id2}"?`},
		{matching("path: '/api/(.*)'"), `did you mean "/api/*"?`},
		{matching("path: /api.*"), `did you mean "/api*"?`},
		{matching(`path: '*\.php$'`), `did you mean "*.php"?`},
		{matching("path: '/(login|signup)'"), "for several paths write a list"},
		{matching("path: '/users/<int:id>'"), `did you mean "/users/{id}"?`},
		{matching("path: '/users/[id]'"), `did you mean "/users/{id}"?`},
		{matching("path: /files/*filepath"), `did you mean "/files/*"?`},
		{matching("path: /api/..."), `did you mean "/api/*"?`},
		{matching("path: '/a, /b'"), `is one value, not a list; did you mean ["/a", "/b"]?`},
		{matching("path: /a /b"), `["/a", "/b"]`},
		{matching("path: /a|/b"), `["/a", "/b"]`},
		{matching("header.x-plan: 'pro,team'"), `["pro", "team"]`},
		{matching("header.x-plan: '[pro, team]'"), `["pro", "team"]`},
		{matching("header.x-api-key: k1 k2"), `["k1", "k2"]`},
		{matching("header.authorization: 'Bearer a, Bearer b'"), `["Bearer a", "Bearer b"]`},
		{matching(`query.f: "- a\n- b"`), `["a", "b"]`},
		{matching("host: a.example|b.example"), `["a.example", "b.example"]`},
		{matching("header.user-agent: .*bot.*"), `did you mean "*bot*"?`},
		{matching(`host: '^.*\.example\.com$'`), `did you mean "*.example.com"?`},
		{matching("host: .example.com"), `"*.example.com"`},
		{matching("host: bücher.example"), "xn--"},
		{matching("method: ALL"), "leave method out"},
		{matching("method: [GET, PSOT]"), `method[1]: "PSOT" is not a known HTTP method; did you mean "POST"?`},
		{matching("method: '!GET'"), "under except"},
		{matching("header.x-env: '!prod'"), "under except"},
		{matching("header.x-key: '${KEY}'"), "no variables"},
		{matching("header.x-key: “*”"), "curly quotes"},
		{matching("path: /a\u200b"), "a zero-width space, U+200B"},
		{matching("query.a\u00a0: b"), "a no-break space, U+00A0"},
		{matching("query.q: a%20b"), `did you mean "a b"?`},
		{matching("header.x-*: a"), "letter for letter"},
		{matching("header.x-key: !include keys.txt"), `the tag "!include" does nothing`},
		{rule("rate: 1/s, key: header.HTTP_X_API_KEY"), `did you mean "x-api-key"?`},
		{rule("rate: 1/s, cost_from_response: [usage.total_tokens]"), "as in response.json.usage.total_tokens"},
		{rule("rate: 1/s, cost_from_response: X-In+X-Out"), "name each header in full"},
		{rule("rate: 10/1M"), "rules[0].rate: M is a minute"},
		{rule("rate: 10/M"), "for a month 30d"},
		{rule("rate: 1/s, block_for: 3M"), "block_for: M is a minute"},
		{rule("rate: 1000/min, cost: 2000"), "every request is refused"},
		{rule("rate: 1/s, algorithm: leaky_bucket, queue: 0, max_delay: 1s"), "max_delay: does nothing"},
		{"{rules: [], client_ip_header: X-Real-IP}", "list yours in trusted_proxies"},
		{"{rules: [], trusted_proxies: unix, client_ip_header: X-Forwared-For}", `did you mean "X-Forwarded-For"?`},
		{"{rules: [], priorities: {priority: low, match: {path: /a}}}", "only shedders read priorities"},
		{overriding("header.k: [a, b]", "header.k: a, method: GET"), "overrides[1]: never applies, because line 1"},
		{overriding("header.k: '*'", "header.k: a"), "never applies"},
		{overriding("ip: 10.0.0.0/8", "ip: 10.1.2.3"), "never applies"},
		{overriding("path: /api/*", "path: [/api, '/api/{v}/x']"), "never applies"},
		{rule("rate: 1/s, match: {path: /a/b}, except: {path: /a/*}"), "the rule never applies"},
	} {
		if got := mustParse(t, c[0]).Warnings; len(got) != 1 || got[0].Line != 1 || !strings.Contains(got[0].String(), c[1]) {
			t.Errorf("%s\n got %v\nwant …%s…", c[0], got, c[1])
		}
	}
}

func TestWhatCanActIsNoWarning(t *testing.T) {
	for _, policy := range []string{
		everyField,
		matching(`path: ['*.php', /.well-known/*, '/files/*.*', /v1.*, /acme.billing.*, /pkg.Service/*, '/Products(1)', /$metadata,
			/c++/*, '/a,b', '/my docs/*', /**, '/u/{id}/*', /%2E*, '/a;v=1', !!str /report.*]`),
		matching("method: [get, PROPFIND, PURGE, '*', !!str BREW]"),
		matching(`header.user-agent: ['Mozilla/5.0 (X11; Linux) Gecko (KHTML, like Gecko)', 'curl/8.*', '*bot*', Go http client]`),
		matching("header.accept-encoding: 'gzip, br', header.content-type: 'text/html;utf8', header.authorization: Bearer a+b/c=="),
		matching("query.q: [a b, 100%, '', !!str 'a,b'], host: ['*.example.com', '10.*', '::1']"),
		rule("rate: 5/15m, block_for: 1H30M, cost_from_response: [X-Total-Tokens, x-used_tokens]"),
		rule("rate: 10/MIN"),
		rule("rate: 0/s, cost: 5"),
		"{rules: [], trusted_proxies: unix, client_ip_header: x-real-ip}",
		"{rules: [], trusted_proxies: unix, client_ip_header: X-Visitor}",
		overriding("header.k: a", "header.k: [a, b]", "header.k: '*'", "header.k: ''"),
		overriding("header.k: a, method: GET", "header.k: a"),
		overriding("ip: 10.1.2.3", "ip: 10.0.0.0/8", "path: /api/x", "path: /api/*", "path: /apis"),
	} {
		if got := mustParse(t, policy).Warnings; got != nil {
			t.Errorf("%s\n got %v", policy, got)
		}
	}
}

func TestMissingAttrsAreLoggedOnce(t *testing.T) {
	s := mustParse(t, rule("rate: 1/s, key: attr.user, overrides: {match: {attr.plan: pro}, burst: 2}"))
	var log bytes.Buffer
	for range 2 {
		s.WarnOfMissingAttrs(t.Context(), slog.New(slog.NewTextHandler(&log, nil)))
	}
	if text := log.String(); strings.Count(text, "\n") != 2 || !strings.Contains(text, "key: attr.user") || len(s.AttrKeyWarnings()) != 1 || s.Warnings != nil {
		t.Errorf("got\n%s", text)
	}
}

func TestAnOddSpaceIsNamed(t *testing.T) {
	const clean = "rules:\n  - name: a\n    match: {method: GET, path: /a}\n    key: ip\n    rate: 1/s\n"
	for i, c := range clean {
		if c != ' ' {
			continue
		}
		text := clean[:i] + "\u00a0" + clean[i+1:]
		s, err := Parse("p.yaml", []byte(text))
		if err == nil && describe(s) != describe(mustParse(t, clean)) || err != nil && !strings.Contains(err.Error(), "a no-break space, U+00A0") {
			t.Errorf("%q: %v", text, err)
		}
	}
	if got := problemsOf(t, "rules: 7 # a\u00a0comment"); strings.Contains(got[0].Message, "no-break") {
		t.Errorf("a comment is blamed: %v", got)
	}
}
