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
		"http://app/?key=canary-123":   "no user, query or fragment",
		"http://app/a/%2e%2e/b":        "must not hold",
		"http://app//a":                "must not hold",
		"http://user:canary-123@app":   "no user, query or fragment",
		"http://user:canary-123@app:x": "like http://",
	} {
		if _, err := parseUpstream(text); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "canary") {
			t.Errorf("%s: got %v", text, err)
		}
	}
}
