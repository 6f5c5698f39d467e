package accesslog

import (
	"strings"
	"testing"
)

func TestW3CQuotesAreNotFollowedFarPastTheLastField(t *testing.T) {
	const header, whole = "#Fields: date time c-ip cs(User-Agent)\n", `2025-01-01 00:00:00 192.0.2.1 "a b"` + "\n"
	for line, want := range map[string]string{
		strings.Repeat(`"a b" `, 5):   "5 fields,",
		strings.Repeat(`"a b" `, 100): "over 8 fields,",
	} {
		lines, summary, err := readText(t, header+line+"\n"+whole, Options{})
		if err != nil || len(lines) != 1 {
			t.Fatalf("got %q, %v", lines, err)
		}
		if got := summary.Skipped.First[0].Reason; !strings.HasPrefix(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}

	p := w3cParser{fields: make([]w3cField, 4)}
	if p.split(strings.Repeat(`"a b" `, 100)); len(p.cells) != 8+2*92 {
		t.Errorf("got %d cells, want 8 in quotes and then 2 words for each of the rest", len(p.cells))
	}
}
