package rules

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/headgate/headgate/internal/testenv"
)

func TestMistakesInARulesOwnFields(t *testing.T) {
	validate := schemaValidator(t)
	for _, c := range []struct {
		fields, says string
		beyondSchema bool
	}{
		{"rate_from: attr.r", "rate: is required", false},
		{"rate: 1/s, rate_from: 100", "rate_from: must be the attribute that holds the number", false},
		{"rate: 1/s, rate_from: [attr.a, attr.b]", "found a list", false},
		{"rate: 1/s, rate_from: ip", "must be an attribute that holds a number", true},
		{"rate: 1/s, max_from: attr.r", "it belongs to algorithm: concurrency", false},
		{"rate: 1/s, algorithm: fixed_window, burst_from: attr.r", "it belongs to algorithm: token_bucket", false},
		{"max: 1, algorithm: concurrency, rate_from: attr.r", "has no effect on concurrency", false},
		{"rate: 1/s, key: ip, fold_key: true", "unless the key has some text", true},
		{"rate: 1/s, ipv4_prefix: 24", "never counts by address", true},
		{"rate: 1/s, key: attr.a, on_missing_key: skip, ipv6_prefix: 48", "never counts by address", true},
		{"rate: 1/s, key: ip, ipv4_prefix: 33", "from 1 to 32", false},
		{"rate: 1/s, block_for: []", "must not be an empty list", false},
		{"rate: 1/s, block_for: [1h, 15m]", "block_for[1]: must be at least as long", true},
		{"rate: 1/s, block_for: [1s, 2s, 3s, 4s, 5s, 6s, 7s, 8s, 9s]", "at most 8 lengths", false},
		{"rate: 1/s, block_for: 1h, forgive_after: 1d", "unless block_for is a list", false},
		{"rate: 99/s, weight_from: attr.w", "without fair_by", false},
		{"rate: 99/s, fair_by: attr.t, algorithm: sliding_log", "it belongs to token_bucket and concurrency", false},
		{"rate: 99/s, fair_by: attr.t, key: attr.t", "leave it out of the key", true},
		{"rate: 99/s, fair_by: attr.t, block_for: 1h", "would lock out every tenant", false},
		{"rate: 99/s, fair_by: attr.t, tolerance: 5%", "cannot be used with fair_by", true},
		{"rate: 1/s, refusal: 403", "must be a map", false},
		{"rate: 1/s, refusal: {status: 200}", "from 300 to 599", false},
		{"rate: 1/s, refusal: {status: 304}", "can have a body", true},
		{"rate: 1/s, refusal: {format: opnai}", `did you mean "openai"?`, false},
		{"rate: 1/s, refusal: {format: openai, body: no}", "beside a body of your own", false},
		{"rate: 1/s, refusal: {body: a, body_file: b}", "cannot be used with body", false},
		{"rate: 1/s, refusal: {body: {error: no}}", "with JSON in quotes", false},
		{"rate: 1/s, refusal: {content_type: text/html}", "without body or body_file", false},
		{"rate: 1/s, refusal: {body: a, content_type: html}", "a media type", true},
		{"rate: 1/s, refusal: {body_file: absent.html}", "cannot be read", true},
		{"rate: 1/s, refusal: {body_file: .}", "not a regular file", true},
		{"rate: 1/s, refusal: {body: " + strings.Repeat("a", maxRefusalBody+1) + "}", "at most 64 KiB", true},
		{`rate: 1/s, refusal: {headers: {X-A: "a\r\nSet-Cookie: b"}}`, "one line of ASCII text", true},
		{"rate: 1/s, refusal: {headers: {'X A': a}}", "cannot be the name of a header", true},
		{"rate: 1/s, refusal: {headers: {content-length: 5}}", "only Headgate may set", true},
		{"rate: 1/s, refusal: {headers: {content-type: text/html}}", "is set with content_type", true},
		{"rate: 1/s, refusal: {headers: {X-A: " + strings.Repeat("a", maxRefusalHeaders) + "}}", "at most 4 KiB", true},
	} {
		policy := rule(c.fields)
		if got := problemsOf(t, policy); len(got) != 1 || !strings.Contains(got[0].String(), c.says) {
			t.Errorf("%.100s\n got %v\nwant …%s…", c.fields, got, c.says)
		}
		if !c.beyondSchema && validate(policy) == nil {
			t.Errorf("the schema accepts %s", c.fields)
		}
	}
}

func TestWarningsOfARulesOwnFields(t *testing.T) {
	for fields, want := range map[string]string{
		"rate_from: header.x-quota":                    "a client could choose its own limit by sending header.x-quota",
		"burst_from: query.burst":                      "a client could choose its own limit",
		"fair_by: ip, ipv4_prefix: 24":                 "raise the burst",
		"fair_by: ip, burst: 20, mode: shadow":         "does not act in shadow",
		"fair_by: ip, burst: 20, weight_from: query.w": "a client could choose",
		"refusal: {status: 302}":                       "leads nowhere",
		`refusal: {body: '{"a": 1}'}`:                  "add content_type: application/json",
		"refusal: {body: <p>Wait</p>}":                 "add content_type: text/html",
		"rate_from: attr.quota, cost: 5":               "",
	} {
		got := mustParse(t, rule("rate: 1/s, "+fields)).Warnings
		if (want == "") != (got == nil) || got != nil && !strings.Contains(got[0].Message, want) {
			t.Errorf("%s: got %v", fields, got)
		}
	}
}

func TestABodyFileLiesBesideItsPolicy(t *testing.T) {
	dir := t.TempDir()
	load := func(body string) (*Set, error) {
		if err := os.WriteFile(filepath.Join(dir, "wait.html"), []byte(body), 0o600); err != nil {
			t.Fatal(err)
		}
		return Parse(filepath.Join(dir, "policy.yaml"), []byte("{rules: [], refusal: {body_file: wait.html}}"))
	}
	s, err := load("\ufeff<p>Wait\r\n")
	if err != nil || s.Refusal.Body != "<p>Wait\r\n" || !strings.HasPrefix(s.Refusal.ContentType, "text/html") {
		t.Fatalf("got %+v, %v", s, err)
	}
	for _, body := range []string{"\xff\xfeW\x00", "W\x00a\x00", "caf\xe9"} {
		if _, err := load(body); err == nil || !strings.Contains(err.Error(), "UTF-8") {
			t.Errorf("%q: %v", body, err)
		}
	}
}

func TestAChangeToABodyFileReloadsThePolicy(t *testing.T) {
	testenv.OnVirtualTime(t, func(t *testing.T) {
		dir := t.TempDir()
		write := func(name, text string) {
			if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
				t.Fatal(err)
			}
		}
		write("policy.yaml", "{rules: [], refusal: {body_file: wait.txt}}")
		write("wait.txt", "first")
		live, err := Open(filepath.Join(dir, "policy.yaml"))
		if err != nil {
			t.Fatal(err)
		}
		before, reloads := live.Current(), make(chan error, 9)
		go live.Watch(t.Context(), nil, func(_ *Set, err error) { reloads <- err })
		time.Sleep(2 * time.Second)
		write("wait.txt", "second")
		time.Sleep(2 * time.Second)
		if now := live.Current(); now.Refusal.Body != "second" || now.Version == before.Version || len(reloads) != 1 {
			t.Errorf("after %d reloads the body is %q, in version %s", len(reloads), now.Refusal.Body, now.Version)
		}
	})
}
