package e2e

import (
	"net/http"
	"strings"
	"testing"
)

func TestAPolicysRefusalPassesThroughEachProxy(t *testing.T) {
	const policy = `
rules:
  - {name: page, match: {path: /page}, rate: 0/s, refusal: {status: 403, body: <p>Go away</p>, content_type: text/html}}
  - {name: llm, match: {path: /llm}, rate: 1/day, refusal: {format: openai}}
  - {name: empty, match: {path: /empty}, rate: 0/s, refusal: {status: 404, body: ""}}
  - {name: moved, match: {path: /moved}, rate: 0/s, refusal: {status: 303, headers: {Location: "https://shop.example/wait"}}}
`
	for _, proxy := range frontProxies {
		t.Run(proxy.name, func(t *testing.T) {
			t.Parallel()
			url := proxy.start(t, startNode(t, "--policy", tempFile(t, "policy.yaml", policy)), echoApplication(t))
			if got := wantStatus(t, fetch("GET", url+"/page", ""), 403); got.body != "<p>Go away</p>" || strings.Join(got.header["Content-Type"], "|") != "text/html" {
				t.Errorf("got %+v", got)
			}
			if got := wantStatus(t, fetch("GET", url+"/llm", ""), 200); len(got.header["Content-Type"]) != 1 {
				t.Errorf("admitted with %+v", got)
			}
			got := wantStatus(t, fetch("GET", url+"/llm", ""), 429)
			if got.header.Get("X-Should-Retry") != "false" || got.header.Get("Content-Type") != "application/json" || !strings.HasPrefix(got.body, `{"error":{"message":`) {
				t.Errorf("got %+v", got)
			}
			if got := wantStatus(t, fetch("GET", url+"/empty", ""), 404); got.body != "" {
				t.Errorf("got %+v", got)
			}
			request, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, url+"/moved", nil)
			moved, err := http.DefaultTransport.RoundTrip(request) // a client would follow it
			if err != nil {
				t.Fatal(err)
			}
			defer moved.Body.Close()
			if moved.StatusCode != http.StatusSeeOther || moved.Header.Get("Location") != "https://shop.example/wait" || len(moved.Header["Content-Type"]) != 1 {
				t.Errorf("got %+v", moved)
			}
		})
	}
}
