package proxy

import (
	"strings"
	"testing"
)

func TestBadUpstreamURLs(t *testing.T) {
	for text, want := range map[string]string{
		"127.0.0.1:3000":               "like http://",
		"localhost:3000":               "like http://",
		"ftp://app":                    "like http://",
		"http://":                      "like http://",
		"http://app/base":              "no user, path or query",
		"http://user:canary-123@app":   "no user, path or query",
		"http://user:canary-123@app:x": "like http://",
	} {
		if _, err := parseUpstream(text); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "canary") {
			t.Errorf("%s: got %v", text, err)
		}
	}
}
