package httpgate

import (
	"testing"

	"pgregory.net/rapid"
)

func TestAProblemIsWrittenAsEncodingJSONWould(t *testing.T) {
	text := rapid.OneOf(rapid.StringMatching(`[a-z :/#.]*`), rapid.StringMatching(`[ -~]?`), rapid.String())
	rapid.Check(t, func(t *rapid.T) {
		p := Problem{problemTypes, "Too Many Requests", rapid.IntRange(100, 599).Draw(t, "status"), text.Draw(t, "detail"), rapid.SliceOfN(text, 0, 2).Draw(t, "rules")}
		if got, want := p.text(), jsonLine(p); got != want {
			t.Fatalf("got %s, want %s", got, want)
		}
	})
}
