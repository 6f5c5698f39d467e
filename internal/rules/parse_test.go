package rules

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/headgate/headgate/internal/yamlfile"
	"github.com/headgate/headgate/shed"
)

const everyField = `version: 1
trusted_proxies: [10.0.0.0/8, unix]
client_ip_header: x-real-ip
ipv6_prefix: 56
headers: [ietf]
cors_origins: ["https://App.example.com:443/"]
priorities:
  - {priority: critical, match: {path: /charges}}
shedders:
  fleet: {capacity: 100, reserved: 25%, lease: 5s, name: shop, mode: shadow}
  worker: {capacity: 10, shed_above: 0.9, recover_below: 60%, ramp: 1m, shed_critical: true, mode: off}
rules:
  - name: api
    match: {path: /api/*}
    except: {ip: [192.0.2.0/24]}
    key: header.x-api-key
    on_missing_key: refuse
    rate: 10/s
    burst: 100
    cost: [1, query.n]
    cost_from_response: x-cost
    overrides:
      - {match: {header.x-plan: pro}, rate: 100/s, burst: 1000}
      - {match: {header.x-api-key: [k1, k2]}, unlimited: true}
  - name: monthly
    algorithm: fixed_window
    rate: 100000/month
    timezone: Europe/Berlin
    on_failure: allow
    mode: shadow
  - name: vendor
    algorithm: leaky_bucket
    rate: 5/s
    queue: 50
    max_delay: 10s
  - name: login
    match: {method: POST, path: /login}
    key: ip
    algorithm: sliding_log
    rate: 5/15m
    count_status: [403, 401]
    block_for: 15m
  - name: reports
    match: {path: "/users/{id}/report"}
    key: [ip, path.id]
    algorithm: concurrency
    max: 20
    lease: 3s
`

func mustParse(t testing.TB, text string) *Set {
	t.Helper()
	s, err := Parse("policy.yaml", []byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func describe(s *Set) string {
	var b strings.Builder
	for _, r := range s.Rules {
		fmt.Fprintln(&b, r.Limit, r.Limit.Capacity(), r.Mode, r.KeyAttributes(), r.MatchAttributes(),
			r.CostAttributes(), r.MaxDelay, r.CountStatus, r.BlockFor, r.CostFromResponse.Terms())
	}
	return b.String()
}

func TestEveryFieldIsRead(t *testing.T) {
	s := mustParse(t, everyField)
	want := `api (token_bucket, 10/s) 100 enforce [header.x-api-key] [header.x-api-key header.x-plan ip path] [query.n] 0s [] 0s [X-Cost]
monthly (fixed_window, 100000/month) 100000 shadow [] [] [] 0s [] 0s []
vendor (leaky_bucket, 5/s) 51 enforce [] [] [] 10s [] 0s []
login (sliding_log, 5/15m) 5 enforce [ip] [method path] [] 0s [401 403] 15m0s []
reports (concurrency, 20/3s) 20 enforce [ip path.id] [path] [] 0s [] 0s []
`
	if got := describe(s); got != want {
		t.Errorf("got\n%swant\n%s", got, want)
	}
	if _, zone := s.Rule("monthly").Limit.Rate().Calendar(); zone.String() != "Europe/Berlin" {
		t.Errorf("zone = %v", zone)
	}
	if want := (shed.FleetConfig{Name: "shop", Capacity: 100, Reserved: 0.25, Lease: 5 * time.Second, Mode: shed.Shadow}); *s.Fleet != want {
		t.Errorf("fleet = %+v", s.Fleet)
	}
	if w := s.Worker; w.Capacity != 10 || w.ShedAbove != 0.9 || w.RecoverBelow != 0.6 || w.Ramp != time.Minute || !w.ShedCritical || w.Mode != shed.Off {
		t.Errorf("worker = %+v", w)
	}
	if allowed, named := s.AllowsOrigin("https://app.example.com"); !allowed || !named {
		t.Error("the origin is not in the form that browsers send")
	}
}

func TestDefaults(t *testing.T) {
	got := describe(Default()) + describe(mustParse(t, "rules: [{name: a, rate: 7/s}, {name: b, algorithm: leaky_bucket, rate: 1/s, queue: 0}]"))
	want := `default (token_bucket, 60/min) 10 enforce [ip] [] [] 0s [] 0s []
a (token_bucket, 7/s) 7 enforce [] [] [] 0s [] 0s []
b (leaky_bucket, 1/s) 1 enforce [] [] [] 30s [] 0s []
`
	if got != want {
		t.Errorf("got\n%swant\n%s", got, want)
	}
}

func TestSpellingsGiveOnePolicy(t *testing.T) {
	const clean = "rules:\n  - name: a\n    algorithm: sliding_log\n    key: header.x-key\n    rate: 1000/min\n    block_for: 24h\n"
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	for name, text := range map[string]string{
		"BOM":      "\ufeff" + clean,
		"CRLF":     strings.ReplaceAll(clean, "\n", "\r\n"),
		"UTF-16":   utf16,
		"markers":  "---\n# a title\n\n" + clean + "\n---\n",
		"typed":    "rules:\n  - {name: a, algorithm: Sliding-Log, key: Header.X-Key, rate: 1_000 Per Minute, block_for: 1 day}",
		"JSON":     "{\n\t\"$schema\": \"x\",\n\t\"rules\": [\n\t\t{\"name\":\"a\",\"algorithm\":\"sliding_log\",\"key\":[\"header.x-key\"],\"rate\":\"1000\\/min\",\"block_for\":\"1d\"}\n\t]\n}",
		"merged":   "rules:\n  - {<<: {algorithm: sliding_log, rate: 1/s, key: header.x-key}, name: a, rate: 1000/m, block_for: 24H}",
		"one rule": "rules: {name: a, algorithm: sliding_log, key: header.x-key, rate: 1000r/m, block_for: 24h}",
	} {
		t.Run(name, func(t *testing.T) {
			if got, want := describe(mustParse(t, text)), describe(mustParse(t, clean)); got != want {
				t.Errorf("got %swant %s", got, want)
			}
		})
	}
}

// mistakes each hold one. Those marked beyondSchema are more than JSON Schema can see.
var mistakes = []struct {
	policy, field, says string
	beyondSchema        bool
}{
	{rule("rate: -1/s"), "rules[0].rate", `at least 0, not "-1"`, false},
	{rule("rate: -1"), "rules[0].rate", `100/min`, false},
	{rule("rate: 1.7/s"), "rules[0].rate", "17/10s", true},
	{rule("rate: 1/0s"), "rules[0].rate", "1ms to 366 days", true},
	{rule("rate: 1/month"), "rules[0].rate", "1/30d", true},
	{rule("rate: 1/s, algorithm: token_buckt"), "rules[0].algorithm", `did you mean "token_bucket"?`, false},
	{rule("rate: 1/s, brust: 2"), "rules[0].brust", `did you mean "burst"?`, false},
	{rule("rate: 1/s, burst: 0"), "rules[0].burst", `from 1 to 10^15, found "0"`, true},
	{rule("rate: 1/s, burst: "), "rules[0].burst", "found nothing", false},
	{rule("rate: 1/year, burst: 1000"), "rules[0].burst", "100 years", true},
	{rule("rate: 1/s, rate: 2/s"), "rules[0].rate", "given twice", true},
	{rule("burst: 1"), "rules[0].rate", "is required", false},
	{rule("rate: 1/s, queue: 1"), "rules[0].queue", "no effect on token_bucket", false},
	{rule("rate: 1/s, algorithm: sliding_log, burst: 1"), "rules[0].burst", "no effect on sliding_log", false},
	{rule("rate: 20000000/s, algorithm: sliding_log"), "rules[0].rate", "10000000", true},
	{rule("rate: 1/s, algorithm: leaky_bucket"), "rules[0].queue", "is required", false},
	{rule("rate: 1/s, algorithm: leaky_bucket, queue: 1, count_status: 401"), "rules[0].count_status", "pacing", false},
	{rule("rate: 1/s, algorithm: leaky_bucket, queue: 1, max_delay: 10"), "rules[0].max_delay", "such as 30s", false},
	{rule("rate: 1/s, algorithm: fixed_window, timezone: UTC"), "rules[0].timezone", "per day, week or month", true},
	{rule("rate: 1/day, algorithm: fixed_window, timezone: Local"), "rules[0].timezone", "Europe/Berlin", true},
	{rule("rate: 1/day, timezone: UTC"), "rules[0].timezone", "no effect on token_bucket", false},
	{rule("algorithm: concurrency"), "rules[0].max", "is required", false},
	{rule("algorithm: concurrency, max: 1, rate: 1/s"), "rules[0].rate", "no effect on concurrency", false},
	{rule("rate: 1/s, key: heder.x"), "rules[0].key", `did you mean "header.x"?`, false},
	{rule("rate: 1/s, key: x-api-key"), "rules[0].key", "header.NAME", false},
	{rule("rate: 1/s, key: header.host"), "rules[0].key", `"host"`, true},
	{rule("rate: 1/s, key: 'query.a, ip'"), "rules[0].key", "a list", true},
	{rule("rate: 1/s, key: path.id, match: {path: ['/a/{id}', /b]}"), "rules[0].key", "every path", true},
	{rule("rate: 1/s, on_missing_key: skip"), "rules[0].on_missing_key", "without a key", true},
	{rule("rate: 1/s, cost: -1"), "rules[0].cost", "from 0", false},
	{rule("rate: 1/s, cost: ip"), "rules[0].cost", "a number", true},
	{rule("rate: 1/s, mode: shadoww"), "rules[0].mode", `did you mean "shadow"?`, false},
	{rule("rate: 1/s, on_failure: open"), "rules[0].on_failure", "local, allow, deny", false},
	{rule("rate: 1/s, count_status: [401, 40]"), "rules[0].count_status[1]", "100 to 599", false},
	{rule("rate: 1/s, match: {}"), "rules[0].match", "at least one", false},
	{rule("rate: 1/s, match: {path: []}"), "rules[0].match.path", "empty list", false},
	{rule("rate: 1/s, match: {path: api}"), "rules[0].match.path", "start with /", true},
	{rule("rate: 1/s, match: {path: '/a?b=1'}"), "rules[0].match.path", "query.NAME", true},
	{rule("rate: 1/s, match: {path: '/a/{b}.json'}"), "rules[0].match.path", "whole segment", true},
	{rule("rate: 1/s, match: {path: '/a/:id'}"), "rules[0].match.path", "{name}", true},
	{rule("rate: 1/s, match: {method: 'GET, POST'}"), "rules[0].match.method", "[GET, POST]", true},
	{rule("rate: 1/s, except: {ip: 10.0.0.0/33}"), "rules[0].except.ip", "10.0.0.0/8", true},
	{rule("rate: 1/s, overrides: [{match: {ip: '::1'}, rate: 600/min}]"), "rules[0].overrides[0].rate", "the same rate is 10/s", true},
	{rule("rate: 1/day, algorithm: fixed_window, overrides: [{match: {ip: '::1'}, rate: 5/24h}]"), "rules[0].overrides[0].rate", "5/day", true},
	{rule("rate: 1/s, overrides: [{match: {ip: '::1'}}]"), "rules[0].overrides[0]", "other numbers", false},
	{rule("rate: 1/s, overrides: [{match: {ip: '::1'}, unlimited: true, burst: 2}]"), "rules[0].overrides[0].burst", "no effect", true},
	{rule("rate: 1/s, overrides: [{match: {ip: '::1'}, algorithm: sliding_log, burst: 2}]"), "rules[0].overrides[0].algorithm", "unknown field", false},
	{"rules: [{name: a b, rate: 1/s}]", "rules[0].name", `found "a b"`, false},
	{"rules: [{name: a, rate: 1/s}, {name: a, rate: 1/s}]", "rules[1].name", "unique", true},
	{"rules: [7]", "rules[0]", "a map", false},
	{"rules:", "rules", "[] for none", false},
	{"version: 1", "rules", "is required", false},
	{"{version: 2, rules: []}", "version", `found "2"`, false},
	{"{ipv6_prefix: 129, rules: []}", "ipv6_prefix", "1 to 128", false},
	{"{headers: [itef], rules: []}", "headers[0]", `did you mean "ietf"?`, false},
	{"{cors_origins: [example.com], rules: []}", "cors_origins[0]", "https://", true},
	{"{priorities: [{priority: urgent, match: {path: /}}], rules: []}", "priorities[0].priority", "critical", false},
	{"shedders: {fleet: {capacity: 10, reserved: 20}}", "shedders.fleet.reserved", "20%", false},
	{"shedders: {fleet: {capacity: 2000000}}", "shedders.fleet.capacity", "1000000", false},
	{"shedders: {worker: {capacity: 10, recover_below: 0.9}}", "shedders.worker.recover_below", "shed_above", true},
}

func rule(fields string) string { return "rules: [{name: a, " + fields + "}]" }

func problemsOf(t *testing.T, text string) []Problem {
	t.Helper()
	_, err := Parse("p.yaml", []byte(text))
	e, ok := errors.AsType[*Error](err)
	if !ok {
		t.Fatalf("%.200s: error = %v", text, err)
	}
	return e.Problems
}

func TestEachMistakeIsNamedOnce(t *testing.T) {
	for _, m := range mistakes {
		got := problemsOf(t, m.policy)
		if len(got) != 1 || got[0].Field != m.field || got[0].Line != 1 || !strings.Contains(got[0].Message, m.says) {
			t.Errorf("%s\n got %v\nwant %s: …%s…", m.policy, got, m.field, m.says)
		}
	}
}

func TestAllMistakesComeAtOnce(t *testing.T) {
	_, err := Parse("p.yaml", []byte(`rules:
  - name: a
    rate: 10/s
    burts: 5
  - name: b
    algorithm: leaky_bucket
    rate: 5/s
    key: [ip, cokie.id]
versionn: 1
`))
	want := `p.yaml:4: rules[0].burts: unknown field; did you mean "burst"?
p.yaml:5: rules[1].queue: is required, such as 50, or 0 to refuse instead of delaying
p.yaml:8: rules[1].key[1]: unknown attribute "cokie.id"; did you mean "cookie.id"?
p.yaml:9: versionn: unknown field; did you mean "version"?`
	if err == nil || err.Error() != want {
		t.Errorf("got\n%v\nwant\n%s", err, want)
	}
}

func manyRules(n int, fields string) string {
	var b strings.Builder
	b.WriteString("rules:\n")
	for i := range n {
		fmt.Fprintf(&b, "- {name: r%d, rate: 1/s%s}\n", i, fields)
	}
	return b.String()
}

func TestBadFiles(t *testing.T) {
	bomb := "a0: &a0 [x, x, x, x, x, x, x, x]\n"
	for i := 1; i < 30; i++ {
		bomb += fmt.Sprintf("a%d: &a%d [%s]\n", i, i, strings.Repeat(fmt.Sprintf("*a%d,", i-1), 8))
	}
	for _, c := range []struct{ text, says string }{
		{"", "empty"},
		{"# nothing yet\n---\n", "empty"},
		{"rules: []\n---\nrules: []", "p.yaml:3: a second YAML document"},
		{"rules:\n\t- name: a", "p.yaml:2: not valid YAML: found character that cannot start any token (indent with spaces"},
		{"rules:\n  - name: a\n    key: ip\n   rate: 1/s\n    burst: 1", "p.yaml:4: not valid YAML"},
		{"rules:\n  - name: a\n    rate:1/s\n    key: ip", "p.yaml:3: not valid YAML: could not find expected ':' (put a plain space"},
		{"rules:\n  - match:\n      path: *.php", "quote a value"},
		{"rules:\n  - name: a\n    match: {path: /a/{id}/b}\n    key: ip", "p.yaml:3: not valid YAML: did not find expected ',' or '}' (quote a value"},
		{"rules:\n  - name: caf\xe9\n    key: ip", "p.yaml:2: not valid text: save the file as UTF-8"},
		{rule("rate: 1/s, match: {path: " + strings.Repeat("/a", maxPathBytes) + "}"), "at most 2048 bytes"},
		{"- name: a", "must be a map of fields, found a list"},
		{"rules: &r [*r]", "refer to themselves"},
		{bomb, "aliases expand"},
		{strings.Repeat("#", MaxBytes+1), "8 MiB"},
		{manyRules(MaxRules+1, ""), "at most 10000 rules, found 10001"},
		{manyRules(MaxApplied+1, ""), "at most 64 rules may apply"},
		{manyRules(250, ", mode: off, x: 1"), "and 50 more problems"},
	} {
		got := problemsOf(t, c.text)
		if last := got[len(got)-1].String(); !strings.Contains(last, c.says) {
			t.Errorf("%.60q: got %q, want %q", c.text, last, c.says)
		}
	}
	if s := mustParse(t, manyRules(MaxRules, ", match: {path: /a}")); len(s.Rules) != MaxRules {
		t.Errorf("%d rules", len(s.Rules))
	}
}

func TestBadJSONIsReportedAtItsLine(t *testing.T) {
	_, err := Parse("p.json", []byte("{\"rules\": [\n{\"name\": \"a\",\n\"rate\": \"1/s\"\n\"key\": \"ip\"}]}"))
	if err == nil || !strings.HasPrefix(err.Error(), "p.json:4: not valid JSON") {
		t.Errorf("got %v", err)
	}
}

func FuzzParse(f *testing.F) {
	f.Add(everyField, "/users/7/report?n=2")
	for _, m := range mistakes {
		f.Add(m.policy, "/a/b")
	}
	examples, _ := filepath.Glob("../../examples/policies/*.yaml")
	for _, name := range examples {
		data, _ := os.ReadFile(name)
		f.Add(string(data), "/api/%2e%2e/login")
	}
	f.Fuzz(func(t *testing.T, text, target string) {
		s, err := Parse("fuzz", []byte(text))
		if err != nil {
			if e, ok := errors.AsType[*Error](err); !ok || len(e.Problems) == 0 || strings.Count(err.Error(), "\n") >= len(e.Problems) {
				t.Fatalf("not a line for each problem: %q", err)
			}
			return
		}
		r := Request{Method: "POST", IP: ParseAddr("192.0.2.1")}
		r.SetTarget(target)
		for _, m := range s.Match(&r, nil) {
			if err := m.Limit.Validate(); err != nil || m.Limit.Name() != m.Rule.Name {
				t.Fatalf("rule %q has the limit %v: %v", m.Rule.Name, m.Limit, err)
			}
			if m.Standing == Counted && (m.Cost < 0 || m.Cost > MaxCost) {
				t.Fatalf("cost %d", m.Cost)
			}
			if shown := m.Rule.FormatKey(m.Key, yamlfile.Printable); yamlfile.Printable(shown) != shown {
				t.Fatalf("key shown as %q", shown)
			}
		}
	})
}
