package rules

import (
	"strings"
	"testing"
)

func TestSpellingsOfANameShareAKey(t *testing.T) {
	s := mustParse(t, rule("rate: 1/s, key: attr.user, fold_key: true"))
	key := func(name string) string { return matchOne(t, s, &Request{Attrs: map[string]string{"user": name}}).Key }
	seen := map[string]bool{}
	for _, spellings := range [][]string{
		{"ann@example.com", " Ann@Example.COM\t", "\u00a0ann@example.com\u3000", "ａｎｎ＠example.com", "a\u200bnn@exam\u00adple.com", "\u200b 𝐀nn@example.com",
			"ann" + strings.Repeat("\u200d", 5000) + "@example.com"},
		{"josé", "JOSÉ", "jose\u0301"},
		{"jose"},
		{"strasse", "Straße", "STRAẞE"},
		{"οδος", "ΟΔΟΣ", "οδοσ"},
		{"kim", "\u212aim"},
		{"j\xf6rg", " J\xf6RG"},
		{"j\xe4rg"},
		{"", "  ", "\u200b"},
	} {
		first := key(spellings[0])
		for _, name := range spellings {
			if got := key(name); got != first || seen[got] {
				t.Errorf("%.40q has the key %.40q, and %q has %q", name, got, spellings[0], first)
			}
		}
		seen[first] = true
	}
	if m, err := s.MatchKey("a", []string{" ANN "}, &Request{}); err != nil || m.Key != "ann" {
		t.Errorf("a key that is given outright: %q, %v", m.Key, err)
	}
}

func FuzzFoldKey(f *testing.F) {
	for _, text := range []string{"Ann", " Straße\u200b", "ǅ\u0345ﬃ", "\xff A", "\u00a8"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		once := foldKey(text)
		if padded := foldKey(" " + text + "\t"); padded != once {
			t.Errorf("%q folds to %q, and with spaces to %q", text, once, padded)
		}
		if len(once) > len(text)*3/2+11*longestNormalized {
			t.Errorf("%d bytes became %d", len(text), len(once))
		}
	})
}

func TestARuleCountsByItsOwnNetworks(t *testing.T) {
	s := mustParse(t, `ipv6_prefix: 56
rules:
- {name: a, rate: 1/s, key: ip}
- {name: b, rate: 1/s, key: ip, ipv4_prefix: 24}
- {name: c, rate: 1/s, key: attr.user, ipv4_prefix: 16, ipv6_prefix: 128}`)
	for ip, want := range map[string]string{
		"203.0.113.9":         "203.0.113.9|203.0.113.0/24|203.0.0.0/16 (no key)",
		"::ffff:203.0.113.9":  "203.0.113.9|203.0.113.0/24|203.0.0.0/16 (no key)",
		"2002:cb00:7109:1::1": "203.0.113.9|203.0.113.0/24|203.0.0.0/16 (no key)",
		"2001:db8:1:2ff::1":   "2001:db8:1:200::/56|2001:db8:1:200::/56|2001:db8:1:2ff::1 (no key)",
	} {
		var keys []string
		for _, m := range s.Match(&Request{IP: ParseAddr(ip)}, nil) {
			keys = append(keys, m.Rule.MaskKey(m.Key))
		}
		if got := strings.Join(keys, "|"); got != want {
			t.Errorf("%s: got %s", ip, got)
		}
	}
	for _, key := range []string{"203.0.113.77", "203.0.113.0/24"} {
		if m, err := s.MatchKey("b", []string{key}, &Request{}); err != nil || m.Key != "203.0.113.0/24" {
			t.Errorf("%s given outright: %q, %v", key, m.Key, err)
		}
	}
}

func TestLargeKeysAreSharedOnlyInOneForm(t *testing.T) {
	s := mustParse(t, `rules:
- {name: a, rate: 1/s, key: attr.user}
- {name: b, rate: 1/s, key: attr.user}
- {name: c, rate: 1/s, key: attr.user, fold_key: true}`)
	m := s.Match(&Request{Attrs: map[string]string{"user": strings.Repeat("A", manyKeyBytes)}}, nil)
	if m[1].Key[0] != 'A' || m[2].Key[0] != 'a' {
		t.Errorf("the keys start with %c and %c", m[1].Key[0], m[2].Key[0])
	}
}
