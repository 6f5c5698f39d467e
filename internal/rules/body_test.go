package rules

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/headgate/headgate/internal/reqbody"
	"github.com/headgate/headgate/shed"
)

func posted(body string) *Request {
	r := request("POST /")
	r.Body = reqbody.Of(body)
	return r
}

func TestRulesOnABody(t *testing.T) {
	const twice = `{"model": "a", "model": "b"}`
	for _, c := range []struct{ fields, body, want string }{
		{"key: json.model", `{"model": "a"}`, "a"},
		{"key: json.model", `{}`, "missing"},
		{"key: json.model", `{"Model": "a"}`, "malformed"},
		{"key: json.model", `{"model": ["a", "b"]}`, "malformed"},
		{"key: form.user", `user=a`, "a"},
		{"key: body_bytes", `user=a`, "6"},
		{"match: {json.model: a}", `{"MODEL": "a"}`, ""},
		{"match: {json.model: a}", `{"MODEL": "b"}`, "uncovered"},
		{"match: {json.model: a}", `[{"model": "b"}, {"model": "a"}]`, ""},
		{"match: {json.model: c}", twice, "malformed"},
		{"match: {json.model: c, header.x-a: b}", twice, "uncovered"},
		{"match: {json.model: c}, except: {path: /}", twice, "uncovered"},
		{"except: {json.model: a}", `{"model": "a"}`, "uncovered"},
		{"except: {json.model: a}", `{"MODEL": "a"}`, ""},
		{"except: {json.model: a}", `[{"model": "a"}, {}]`, ""},
		{"except: {json.model: ''}", twice, "malformed"},
		{"except: {json.model: '*'}", twice, "malformed"},
		{"except: [{json.model: ''}, {json.model: a}, {json.model: b}, {json.model: c}, {json.model: d}]", twice, "malformed"},
		{"overrides: {match: {json.model: ''}, unlimited: true}", twice, "malformed"},
		{"cost: json.model, overrides: {match: {path: /}, unlimited: true}", twice, ""},
		{"cost: json.n", `{"n": 1.5}`, "malformed"},
	} {
		got := "uncovered"
		// The second rule shows that a fault is not used up by the first.
		s := mustParse(t, "rules: [{name: a, rate: 9/s, "+c.fields+"}, {name: b, rate: 9/s, "+c.fields+"}, {name: c, rate: 9/s}]")
		matches := s.Match(posted(c.body), nil)
		if len(matches) == 3 && keyOrStanding(matches[0]) == keyOrStanding(matches[1]) {
			got = keyOrStanding(matches[1])
		}
		if last := matches[len(matches)-1]; got != c.want || len(matches) == 2 || last.Standing != Counted {
			t.Errorf("%s on %s: %q in %d matches, want %q", c.fields, c.body, got, len(matches), c.want)
		}
	}
}

func TestCostsAndStatusesFromABody(t *testing.T) {
	s := mustParse(t, "max_body: 20\nrules: [{name: a, rate: 900/s, cost: [json.n, body_bytes]}]")
	if m := matchOne(t, s, posted(`{"n": 1e2}`)); m.Cost != 110 {
		t.Errorf("the cost is %d", m.Cost)
	}
	m := matchOne(t, s, posted(`{"n": 100}           `))
	if StatusOf(m.Err) != http.StatusRequestEntityTooLarge || m.Err.Error() != "json.n: the body must be at most 20 B" {
		t.Errorf("got %v", m.Err)
	}
	if m := matchOne(t, s, request("POST /", "Content-Length:70")); m.Cost != 70 {
		t.Errorf("without a body, the cost is %d", m.Cost)
	}
}

type statedModes struct{}

func (statedModes) Mode(_ string, stated Mode) Mode { return stated }

func TestABodyIsReadOnlyForARuleThatCouldMatch(t *testing.T) {
	for fields, want := range map[string]bool{
		"key: json.a":                                        true,
		"key: json.a, mode: shadow":                          true,
		"match: {json.a: b, path: /here}":                    true,
		"key: json.a, mode: off":                             false,
		"key: json.a, match: {path: /there}":                 false,
		"key: json.a, except: {path: /here}":                 false,
		"match: {json.a: b, method: PUT}":                    false,
		"match: {form.a: b}, except: {path: /here}":          false,
		"cost: body_bytes":                                   false,
		"overrides: {match: {json.a: b, host: h}, burst: 2}": false,
	} {
		r := request("POST /here")
		r.Body = reqbody.Stream(httptest.NewRequest(http.MethodPost, "/", strings.NewReader("{}")))
		v := mustParse(t, "rules: [{name: a, rate: 9/s, "+fields+"}]").Attributes(r)
		v.UseModes(statedModes{})
		if v.Match(nil); v.Waited() != want {
			t.Errorf("%s: read is %v", fields, !want)
		}
		r.Body.Release()
	}
}

func TestAnUnreadableBodyEarnsNoPriority(t *testing.T) {
	s := mustParse(t, "priorities: [{priority: low, match: {json.batch: true}}]\nshedders: {worker: {capacity: 1}}")
	for body, want := range map[string]shed.Priority{`{}`: shed.High, `{"batch": true}`: shed.Low, `{"batch": true} x`: shed.Low} {
		if v := s.Attributes(posted(body)); v.Priority() != want {
			t.Errorf("%s is %v", body, v.Priority())
		}
	}
}

// wantProblem checks a policy's only error or, if it has none, its only warning.
func wantProblem(t *testing.T, policy, want string) {
	t.Helper()
	var got string
	if s, err := Parse("policy.yaml", []byte(policy)); err != nil {
		got = err.Error()
	} else {
		for _, warning := range s.Warnings {
			got += "warning: " + warning.String() + "\n"
		}
	}
	if got = strings.ReplaceAll(strings.TrimSpace(got), "policy.yaml:", ""); !strings.HasPrefix(got, want) || strings.Contains(got, "\n") || want == "" && got != "" {
		t.Errorf("%s\ngot  %s\nwant %s", policy, got, want)
	}
}

func TestMistakesAboutBodies(t *testing.T) {
	for policy, want := range map[string]string{
		"max_body: 1 mb\nrules: [{name: a, rate: 1/s, key: form.a}]": "",
		"max_body: 1GiB\nrules: [{name: a, rate: 1/s, key: form.a}]": "1: max_body: must be a size from 1B to 256MiB",
		"max_body: 0\nrules: [{name: a, rate: 1/s, key: form.a}]":    "1: max_body: must be a size",
		"max_body: 1MiB\nrules: []":                                  "warning: 1: max_body: does nothing",
		"rules: [{name: a, rate: 1/s, key: json.a..b}]":              `1: rules[0].key: "json.a..b" has an empty name`,
		"rules: [{name: a, rate: 1/s, key: 'json.a[0]'}]":            `warning: 1: rules[0].key: "json.a[0]" is taken as names between dots`,
		"rules: [{name: a, rate: 1/s, key: jsno.a}]":                 `1: rules[0].key: unknown attribute "jsno.a"; did you mean "json.a"?`,
	} {
		wantProblem(t, policy, want)
	}
}
