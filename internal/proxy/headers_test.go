package proxy

import (
	"net/http"
	"reflect"
	"strings"
	"testing"

	"golang.org/x/net/http/httpguts"
)

func TestAHeaderFileMayBeSavedByAnyEditor(t *testing.T) {
	want := http.Header{"X-Api-Key": {"a:b#c"}, "Authorization": nil}
	for _, text := range []string{
		"X-Api-Key: a:b#c\nAuthorization:",
		"\ufeff# keys\r\n\r\nx-api-key:a:b#c \r\nAUTHORIZATION: \r\n",
		"  X-Api-Key :\ta:b#c\rAuthorization:\r",
	} {
		if got, err := ParseHeaders(text); !reflect.DeepEqual(got, want) {
			t.Errorf("%q: got %v, %v", text, got, err)
		}
	}
}

func TestABadHeaderFileIsNotRepeated(t *testing.T) {
	for text, want := range map[string]string{
		"# nothing\n":                      "has no header",
		"canary-123":                       "line 1: want a name",
		"A: b\r\nBearer canary-123: x":     "line 2: want a name",
		"A: Bearer\u00a0canary-123":        "no-break space",
		"A\x00:\x00 \x00canary-123":        "UTF-8",
		"Host: canary-123":                 "--upstream-host",
		"transfer-encoding: canary-123":    "Transfer-Encoding belongs to the connection",
		"Content-Length:":                  "belongs to the connection",
		"canary-123: old\ncanary-123: new": "line 2: an earlier line",
	} {
		if _, err := ParseHeaders(text); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(strings.ToLower(err.Error()), "canary") {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func FuzzParseHeaders(f *testing.F) {
	f.Add("# a\nAuthorization: Bearer k\r\nX-Gone:\n")
	f.Fuzz(func(t *testing.T, text string) {
		headers, _ := ParseHeaders(text)
		for name, values := range headers {
			if !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(strings.Join(values, "")) {
				t.Fatalf("%q: %q", name, values)
			}
		}
	})
}
