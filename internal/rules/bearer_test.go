package rules

import "testing"

func TestBearerIsTheTokenHoweverTheSchemeIsWritten(t *testing.T) {
	s := mustParse(t, "rules: [{name: a, key: bearer, rate: 1/s}]")
	for _, c := range []struct {
		headers []string
		want    string // a key, "missing" or "malformed"
	}{
		{[]string{"Authorization:Bearer t1"}, "t1"},
		{[]string{"Authorization: bEARER \t t1 "}, "t1"},
		{[]string{"Authorization:Bearer T1"}, "T1"},
		{[]string{"Authorization:Bearer t1", "Authorization:bearer t1"}, "t1"},
		{nil, "missing"},
		{[]string{"Authorization:Bearer "}, "missing"},
		{[]string{"Authorization:Bearert1"}, "missing"},
		{[]string{"Authorization:Basic dDE="}, "missing"},
		{[]string{"Authorization:Bearer t1 x"}, "malformed"},
		{[]string{"Authorization:Bearer t1", "Authorization:Bearer t2"}, "malformed"},
		{[]string{"Authorization:Basic dDE=", "Authorization:Bearer t2"}, "malformed"},
	} {
		if got := keyOrStanding(matchOne(t, s, request("GET /", c.headers...))); got != c.want {
			t.Errorf("%q gives %q, want %q", c.headers, got, c.want)
		}
	}
	if m, err := s.MatchKey("a", []string{"t1"}, &Request{}); err != nil || m.Key != "t1" {
		t.Errorf("by key: %q, %v", m.Key, err)
	}
}

func keyOrStanding(m Match) string {
	switch {
	case m.Standing == Malformed:
		return "malformed"
	case m.KeyMissing:
		return "missing"
	}
	return m.Key
}
