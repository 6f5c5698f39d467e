package glob

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestASetMatchesAsRegexpsDo(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var set Set
		var oracles []*regexp.Regexp
		for _, text := range rapid.SliceOfN(rapid.StringMatching(`[ab*]{0,4}\*[abc*]{0,4}`), 1, 6*Few).Draw(t, "patterns") {
			for _, variant := range []string{text, text + "c", "b" + text} {
				if p, _ := Compile(variant); set.Add(p) == len(oracles) {
					oracles = append(oracles, regexp.MustCompile("^"+strings.ReplaceAll(variant, "*", ".*")+"$"))
				}
			}
		}
		for range 5 {
			part := rapid.StringMatching(`[abc]{0,6}`)
			text := part.Draw(t, "start") + strings.Repeat("x", shortText*rapid.IntRange(0, 1).Draw(t, "long")) + part.Draw(t, "end")
			var want []int
			for id, oracle := range oracles {
				if oracle.MatchString(text) {
					want = append(want, id)
				}
			}
			if got := set.AppendMatches(nil, text); !slices.Equal(got, want) || set.First(text) != append(want, -1)[0] {
				t.Fatalf("%q matches %v, and first %d; want %v", text, got, set.First(text), want)
			}
		}
	})
}
