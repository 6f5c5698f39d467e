package rules

import (
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/headgate/headgate/internal/yamlfile"
	"github.com/headgate/headgate/shed"
)

// holdsPlainly is what a condition means, with no index and nothing remembered.
func holdsPlainly(c *condition, r *Request, q quantifier) bool {
	first, others := readingsOf(r.Path)
	values, accepts := append([]string{first}, others...), func(path string) bool {
		return slices.ContainsFunc(c.paths, func(p *pathPattern) bool { return p.matches(path) })
	}
	switch c.attribute.kind {
	case attrIP:
		return slices.ContainsFunc(c.addresses, func(network netip.Prefix) bool { return network.Contains(r.IP) })
	case attrMethod:
		return c.accepts(r.Method)
	case attrHeader:
		if values, accepts = r.Header[c.attribute.name], c.accepts; values == nil {
			values = []string{""}
		}
	}
	if q == anyValue {
		return slices.ContainsFunc(values, accepts)
	}
	return !slices.ContainsFunc(values, func(value string) bool { return !accepts(value) })
}

func firstPlainly(l *selectorList, r *Request) int {
	return slices.IndexFunc(l.split(), func(s selector) bool {
		return slices.ContainsFunc(s, func(c clause) bool {
			return !slices.ContainsFunc(c, func(one condition) bool { return !holdsPlainly(&one, r, l.quantifier) })
		})
	})
}

func randomSelector(t *rapid.T) string {
	text := rapid.StringMatching(`[abc]{0,3}|[ab]{1,2}\*[abc]{0,2}|\*[abc]{2}\*`)
	values := map[string]*rapid.Generator[string]{
		"header.a": text, "header.b": text,
		"method": rapid.SampledFrom([]string{"GET", "HEAD", "PUT"}),
		"ip":     rapid.StringMatching(`10\.[0-3]\.[01]\.0/(15|16|24|32)|2001:db8:[01]::/48`),
		"path":   rapid.StringMatching(`/[ab](/[ab]|/\{x\})?(/[ab]\*|/\*[ab]|/\*/\{y\}/a)?(/\*)?`),
	}
	var clauses []string
	for range rapid.IntRange(1, 2).Draw(t, "clauses") {
		var conditions []string
		for _, name := range rapid.SliceOfNDistinct(rapid.SampledFrom([]string{"header.a", "header.b", "ip", "path", "method"}), 1, 3, rapid.ID).Draw(t, "names") {
			conditions = append(conditions, name+": ['"+strings.Join(rapid.SliceOfN(values[name], 1, 6).Draw(t, name), "', '")+"']")
		}
		if len(conditions) > 1 || !strings.HasPrefix(conditions[0], "method") {
			clauses = append(clauses, "{"+strings.Join(conditions, ", ")+"}")
		}
	}
	return "[" + strings.Join(append(clauses, "{header.b: never}"), ", ") + "]"
}

func randomRequest(t *rapid.T) *Request {
	long := strings.NewReplacer("L", strings.Repeat("x", shortValue))
	r := &Request{
		Method: rapid.SampledFrom([]string{"GET", "HEAD", "PUT", "POST"}).Draw(t, "method"),
		IP:     ParseAddr(rapid.StringMatching(`10\.[0-9]\.[01]\.[01]|2001:db8:[0-3]::1`).Draw(t, "ip")),
		Path:   long.Replace(rapid.StringMatching(`(/[abc]|/L|/aLb|/\.\.;){0,5}`).Draw(t, "path")),
		Header: http.Header{},
	}
	for _, name := range []string{"A", "B"} {
		most := rapid.SampledFrom([]int{1, 2, 20}).Draw(t, "most")
		for _, value := range rapid.SliceOfN(rapid.StringMatching(`[abc]{0,3}(L[abc]{0,2})?`), 0, most).Draw(t, name) {
			r.Header.Add(name, long.Replace(value))
		}
	}
	return r
}

func TestIndexesKeepFirstMatchOrder(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var overrides, priorities []string
		for range rapid.SampledFrom([]int{1, 5, 30}).Draw(t, "entries") {
			match := randomSelector(t)
			overrides = append(overrides, "{burst: 2, match: "+match+"}")
			priorities = append(priorities, "{priority: low, match: "+match+"}")
		}
		s, err := Parse("p", fmt.Appendf(nil, "{priorities: [%s], rules: {name: a, rate: 1/s, overrides: [%s]}}",
			strings.Join(priorities, ", "), strings.Join(overrides, ", ")))
		if err != nil {
			t.Fatal(err)
		}
		for range 20 {
			r := randomRequest(t)
			v := s.Attributes(r)
			for _, l := range []*selectorList{&s.Rules[0].overridden, &s.prioritized} {
				if got, want := l.first(&v), firstPlainly(l, r); got != want {
					t.Fatalf("%+v: entry %d is first, want %d", r, got, want)
				}
				for _, c := range slices.Concat(l.clauses...) {
					if got := c.holds(&v, l.quantifier); got != holdsPlainly(&c, r, l.quantifier) {
						t.Fatalf("%+v: %s holds: %v", r, selector{{c}}.text(yamlfile.Printable), got)
					}
				}
			}
		}
	})
}

func TestAnAttributeIsReadOnceAndOnlyWhenAsked(t *testing.T) {
	s := mustParse(t, `{priorities: {priority: low, match: {header.k: a, query.q: b}}, rules: [
		{name: a, rate: 1/s, key: header.k, match: {query.q: b}},
		{name: b, rate: 1/s, key: cookie.unread, match: {path: /other}}]}`)
	r := request("GET /?q=b", "k: a", "Cookie: unread=1")
	v := s.Attributes(r)
	if matches := v.Match(nil); len(matches) != 1 || matches[0].Key != "a" {
		t.Fatalf("got %+v", matches)
	}
	r.Header.Set("k", "changed")
	if covered, _ := v.Why(s.Rules[0]); !covered || v.Priority() != shed.Low || v.Match(nil)[0].Key != "a" {
		t.Error("the header was read again")
	}
	if v.query.searches != 1 || v.cookies.searches != 0 {
		t.Errorf("the query was searched %d times and the cookies %d, want 1 and 0", v.query.searches, v.cookies.searches)
	}
}

func TestAPriorityReadsItsOwnPathNames(t *testing.T) {
	s := mustParse(t, "rules: []\npriorities:\n"+lines(10, "- {priority: low, match: {path: '/u/{id}', path.id: u%d}}\n"))
	for target, want := range map[string]shed.Priority{"/u/u7": shed.Low, "/u/u10": shed.Normal} {
		if got := new(s.Attributes(request("GET " + target))).Priority(); got != want {
			t.Errorf("%s is %v, want %v", target, got, want)
		}
	}
}
