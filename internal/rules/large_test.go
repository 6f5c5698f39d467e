package rules

import (
	"fmt"
	"net/http"
	"runtime"
	"strings"
	"testing"
)

// lines repeats format for each number below n.
func lines(n int, format string) string {
	var b strings.Builder
	for i := range n {
		fmt.Fprintf(&b, format, i)
	}
	return b.String()
}

// A largeCase is a policy of n entries and a large request, which only the last entry takes.
type largeCase struct {
	name string
	// match is an entry's, with its number for %[1]d.
	match   string
	request func(last int) *Request
}

func largeCases() []largeCase {
	long := strings.Repeat("x", 256<<10)
	header := func(name string, values ...string) *Request { return &Request{Header: http.Header{name: values}} }
	repeated := func(format string, last int) []string {
		return strings.Fields(lines(100_000, fmt.Sprintf(format, last)+"%d "))
	}
	return []largeCase{
		{"a long query", "{query.key: k%d}", func(last int) *Request {
			return &Request{Query: strings.Repeat("%61=b&", 1400) + fmt.Sprint("key=k", last)}
		}},
		{"many parameter names", "{query.p%d: v}", func(last int) *Request {
			return &Request{Query: lines(50_000, "o%d=v&") + fmt.Sprintf("p%d=v", last)}
		}},
		{"many cookie names", "{cookie.c%d: v}", func(last int) *Request {
			return header("Cookie", lines(50_000, "o%d=v; "), fmt.Sprintf("c%d=v", last))
		}},
		{"a repeated header", "{header.k: k%d}", func(last int) *Request {
			return header("K", strings.Fields(strings.Repeat(fmt.Sprint("k", last, " "), 100_000))...)
		}},
		{"a header with many values", "{header.k: ['k%[1]d-*', 'never%[1]d']}", func(last int) *Request { return header("K", repeated("k%d-", last)...) }},
		{"many values that all entries take", "{header.k: ['k*1', 'k*', 'o%[1]d*'], header.l: '*-%[1]d'}", func(last int) *Request {
			return &Request{Header: http.Header{"K": repeated("k%d-", last), "L": {fmt.Sprint("-", last)}}}
		}},
		{"a long value", "{header.k: '*xx%dy*'}", func(last int) *Request { return header("K", fmt.Sprint(long, last, "y")) }},
		{"a long value with every part", "{header.k: '*<%[1]d>*(%[1]d)*'}", func(last int) *Request {
			return header("K", lines(last, "(%d)")+lines(last+1, "<%d>")+long+fmt.Sprintf("(%d)", last))
		}},
		{"a long host", "{host: '*.h%d.*'}", func(last int) *Request { return &Request{Host: fmt.Sprintf("X%s.h%d.example", long, last)} }},
		{"a long path", "{path: '*/xx%d/*'}", func(last int) *Request {
			return &Request{Path: fmt.Sprintf("%s/xx%d", strings.Repeat("/xx", 80_000), last)}
		}},
		{"a long segment", "{path: '/u/{id}/*r%d'}", func(last int) *Request { return &Request{Path: fmt.Sprintf("/u/%s/r%d", long, last)} }},
	}
}

// asOverrides and asRules compile a policy, and return a function that finds the entry that a request gets.
func asOverrides(t testing.TB, c largeCase, n int) func(*Request) int {
	s := mustParse(t, "rules:\n- name: a\n  rate: 1/s\n  overrides:\n"+lines(n, "  - {burst: 2, match: "+c.match+"}\n"))
	return func(r *Request) int { return s.Match(r, nil)[0].Override - 1 }
}

func asRules(t testing.TB, c largeCase, n int) func(*Request) int {
	s := mustParse(t, "rules:\n"+lines(n, "- {name: r%[1]d, rate: 1/s, match: "+strings.ReplaceAll(c.match, "%d", "%[1]d")+"}\n"))
	return func(r *Request) int {
		if matches := s.Match(r, nil); len(matches) == 1 && matches[0].Rule == s.Rules[n-1] {
			return n - 1
		}
		return -1
	}
}

var largeForms = map[string]func(testing.TB, largeCase, int) func(*Request) int{"overrides": asOverrides, "rules": asRules}

func TestLargeRequestsFindTheirEntry(t *testing.T) {
	const n = 200
	for _, c := range largeCases() {
		r := c.request(n - 1)
		for form, compile := range largeForms {
			if got := compile(t, c, n)(r); got != n-1 {
				t.Errorf("%s, as %s: got entry %d, want %d", c.name, form, got, n-1)
			}
		}
	}
}

// BenchmarkLargeRequests should take about as long at either size of the policy.
func BenchmarkLargeRequests(b *testing.B) {
	for _, c := range largeCases() {
		for form, compile := range largeForms {
			for _, n := range []int{100, 5000} {
				b.Run(fmt.Sprintf("%s/%s=%d", c.name, form, n), func(b *testing.B) {
					find, r := compile(b, c, n), c.request(n-1)
					for b.Loop() {
						if find(r) != n-1 {
							b.Fatal("the wrong entry")
						}
					}
				})
			}
		}
	}
}

func TestRulesShareALongKey(t *testing.T) {
	s := mustParse(t, "rules:\n"+lines(1000, "- {name: r%d, rate: 1/s, match: {method: GET}, key: [ip, header.k]}\n")+
		"- {name: other, rate: 1/s, key: [header.k, header.none], on_missing_key: refuse}")
	r, into := request("GET /", "k: "+strings.Repeat("x", manyKeyBytes)), make([]Match, 0, len(s.Rules))
	if n := testing.AllocsPerRun(1, func() { into = s.Match(r, into[:0]) }); n > 50 {
		t.Errorf("%v allocations", n)
	}
	if into[999].Key != into[0].Key || into[999].Standing != Counted || into[1000].Standing != Keyless {
		t.Errorf("the last two rules are %v and %v", into[999].Standing, into[1000].Standing)
	}
}

func TestLargeFilesAreRefusedFromTheirBeginning(t *testing.T) {
	const size = 7_990_000
	fill := func(start, item, end string) string { return start + strings.Repeat(item, size/len(item)) + end }
	const overrides = "rules:\n- name: a\n  rate: 1/s\n  overrides:\n"
	for _, c := range []struct{ text, says string }{
		{fill("", "- a\n", ""), "p.yaml:1: must be a map of fields, found a list"},
		{fill("--- [", "a,", "a]"), "must be a map of fields, found a list"},
		{fill("rules:\n", "- a\n", ""), "at most 10000 rules, found 49998 or more"},
		{fill(`{"rules":[`, "{},", "{}]}"), "at most 10000 rules"},
		{fill("", "a: 1\n", ""), "given twice"},
		{fill("trusted_proxies: [", "a, ", "a]"), "must be an address"},
		{fill(overrides, "  - {}\n", ""), "match: is required"},
		{fill("", "[", ""), "exceeded max depth"},
		{fill("", "- ", ""), "a file may hold 2000000"},
		{fill("", "---\n", ""), "a file may hold 2000000"},
	} {
		data := []byte(c.text)
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := Parse("p.yaml", data)
		runtime.ReadMemStats(&after)
		if allocated := (after.TotalAlloc - before.TotalAlloc) >> 20; err == nil || !strings.Contains(err.Error(), c.says) || allocated > 100 {
			t.Errorf("%.30q: %d MiB for %.200v; want %q", c.text, allocated, err, c.says)
		}
	}
}

// A field that comes last can give meaning to all that is before it.
func TestALargePolicyIsNotJudgedByItsBeginning(t *testing.T) {
	const n = 25_000
	s := mustParse(t, "rules:\n- <<: {mode: wrong}\n  overrides:\n"+lines(n, "  - {match: {path.id: u%d}, max: 5}\n")+
		"  mode: enforce\n  name: a\n  algorithm: concurrency\n  max: 1\n  match: {path: '/u/{id}'}\n")
	if m := matchOne(t, s, request(fmt.Sprint("GET /u/u", n-1))); m.Override != n || m.Limit.Capacity() != 5 {
		t.Errorf("got override %d with %v", m.Override, m.Limit)
	}
}
