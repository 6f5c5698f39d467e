package replay

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/headgate/headgate/internal/accesslog"
	"github.com/headgate/headgate/internal/rules"
	"github.com/headgate/headgate/internal/testenv"
)

func policyOf(t *testing.T, top string, ruleLines ...string) *rules.Set {
	t.Helper()
	policy, err := rules.Parse("policy.yaml", []byte("version: 1\n"+top+"\nrules:\n- "+strings.Join(ruleLines, "\n- ")))
	if err != nil {
		t.Fatal(err)
	}
	return policy
}

func logsAt(t *testing.T, path string, fields ...string) Logs {
	t.Helper()
	parsed, err := accesslog.ParseFields(fields)
	if err != nil {
		t.Fatal(err)
	}
	return Logs{[]string{path}, accesslog.Options{Fields: parsed, Window: accesslog.DefaultWindow}}
}

func logsOf(t *testing.T, text string, fields ...string) Logs {
	t.Helper()
	logs := logsAt(t, accesslog.Stdin, fields...)
	logs.Options.Stdin = strings.NewReader(text)
	return logs
}

func mustRun(t *testing.T, logs Logs, policy, old *rules.Set) *Result {
	t.Helper()
	result, err := Run(t.Context(), logs, policy, old, Options{Charts: true})
	if err != nil {
		t.Fatal(err)
	}
	return result
}

// requests writes n lines of a common log, a number of seconds after 10:00.
func requests(n, second int, address, request string, status int) string {
	at := time.Date(2025, 3, 4, 10, 0, second, 0, time.UTC).Format("02/Jan/2006:15:04:05 -0700")
	return strings.Repeat(fmt.Sprintf("%s - - [%s] \"%s HTTP/1.1\" %d 0\n", address, at, request, status), n)
}

func summarise(clients []Client) (lines []string) {
	for _, c := range clients {
		lines = append(lines, fmt.Sprintf("%s %d/%d %s-%s", c.Key, c.Refused, c.Requests, c.First.Format("04:05"), c.Last.Format("04:05")))
	}
	return lines
}

func TestPublicLogs(t *testing.T) {
	for _, c := range []struct {
		log, rule         string
		fields            []string
		requests, refused int64
	}{
		{"wordpress.log", "key: ip, rate: 60/min", nil, 4775, 93},
		{"wordpress.log", "key: ip, rate: 60/min, algorithm: leaky_bucket, queue: 59, max_delay: 1m", nil, 4775, 93},
		{"wordpress.log", "key: ip, rate: 60/min, algorithm: fixed_window", nil, 4775, 198},
		{"wordpress.log", "key: ip, rate: 60/min, algorithm: sliding_log", nil, 4775, 297},
		{"wordpress.log", "key: ip, rate: 60/min, algorithm: sliding_counter", nil, 4775, 235},
		{"blog-unordered.log", "key: ip, rate: 10/min, algorithm: fixed_window", nil, 10000, 1729},
		{"llm-code.csv", "rate: 500000/min, algorithm: fixed_window", []string{"cost=ContextTokens+GeneratedTokens"}, 8819, 1932},
		{"llm-code.csv", "rate: 500000/min, algorithm: fixed_window, cost: [attr.ContextTokens, attr.GeneratedTokens]", nil, 8819, 1932},
	} {
		logs := logsAt(t, testenv.Sample(t, "traffic/"+c.log), c.fields...)
		r := mustRun(t, logs, policyOf(t, "", "{name: r, "+c.rule+"}"), nil)
		if r.Requests != c.requests || r.Refused != c.refused || r.Rules[0].Refused != c.refused || r.Skipped+r.Late != 0 {
			t.Errorf("%s under %s: %d requests, %d refused, %d skipped, %d late", c.log, c.rule, r.Requests, r.Refused, r.Skipped, r.Late)
		}
	}
}

func TestNamesWhomEachRuleRefusesAndWhen(t *testing.T) {
	log := requests(3, 0, "203.0.113.1", "GET /API/a", 200) + requests(2, 9, "203.0.113.1", "HEAD //api/b/", 200) +
		requests(2, 5, "2001:db8::1", "GET /api", 200) + requests(1, 6, "2001:db8::2", "GET /api", 200) +
		requests(4, 7, "192.0.2.1", "GET /api", 200) + requests(3, 8, "203.0.113.2", "GET /home", 200)
	r := mustRun(t, logsOf(t, log), policyOf(t, "",
		"{name: api, match: {method: GET, path: /api/*}, except: {ip: 192.0.2.0/24}, key: ip, rate: 2/hour}",
		"{name: trial, match: {path: /home}, rate: 1/hour, mode: shadow}",
		"{name: paced, match: {path: /home}, algorithm: leaky_bucket, rate: 1/10s, queue: 5}",
		"{name: unused, rate: 0/s, mode: off}"), nil)

	if r.Requests != 15 || r.Refused != 4 || r.Admitted != 11 {
		t.Errorf("got %d requests, %d refused, %d admitted", r.Requests, r.Refused, r.Admitted)
	}
	api, trial, paced, unused := r.Rules[0], r.Rules[1], r.Rules[2], r.Rules[3]
	want := []string{"203.0.113.1 3/5 00:00-00:09", "2001:db8::/64 1/3 00:06-00:06"}
	if got := summarise(api.Clients); api.Matched != 8 || api.KeysRefused != 2 || !slices.Equal(got, want) {
		t.Errorf("api: %d matched, clients %q", api.Matched, got)
	}
	if trial.Refused != 2 || paced.Delays != (Delays{2, 15_000, 20_000}) || unused.Judged || unused.Matched != 15 {
		t.Errorf("got %+v\n%+v\n%+v", trial, paced, unused)
	}
	var drawn Bin
	for _, bin := range r.Chart.Series[0] {
		drawn.Add(bin)
	}
	if drawn != (Bin{Admitted: 11, Refused: 4}) {
		t.Errorf("the chart holds %+v", drawn)
	}
}

func TestLoggedStatusesDriveALockout(t *testing.T) {
	log := requests(9, 0, "203.0.113.1", "POST /login", 200) + requests(2, 1, "203.0.113.2", "POST /login", 401) +
		requests(1, 500, "203.0.113.2", "POST /login", 200) + requests(1, 602, "203.0.113.2", "POST /login", 200)
	r := mustRun(t, logsOf(t, log), policyOf(t, "",
		"{name: login, key: ip, algorithm: sliding_log, rate: 2/min, count_status: 401, block_for: 10m}"), nil)
	if got := summarise(r.Rules[0].Clients); !slices.Equal(got, []string{"203.0.113.2 1/4 08:20-08:20"}) {
		t.Errorf("got %q", got)
	}
}

func TestAgainstShowsWhoIsNewlyRefused(t *testing.T) {
	log := requests(5, 0, "203.0.113.1", "GET /a", 200) + requests(5, 1, "203.0.113.2", "GET /b", 200)
	r := mustRun(t, logsOf(t, log),
		policyOf(t, "", "{name: r, match: {path: /a}, key: ip, rate: 1/hour}"),
		policyOf(t, "", "{name: r, key: ip, rate: 3/hour}"))
	c := r.Against
	if r.Refused != 4 || c.Refused != 4 || c.NewlyRefused != 2 || c.NewlyAdmitted != 2 || len(c.Rules) != 1 ||
		!slices.Equal(summarise(c.Rules[0].Clients), []string{"203.0.113.1 2/5 00:00-00:00"}) {
		t.Errorf("got %+v", c)
	}
}

func TestKeysComeFromWhereverTheLogHasThem(t *testing.T) {
	for _, c := range []struct{ top, key, columns, cells, field, want string }{
		{"", "header.x-api-key", "http_x_api_key", "k1", "", "k1"},
		{"", "header.x-api-key", "ip,account", "203.0.113.1,k1", "key=account", "k1"},
		{"", "header.x-api-key", "ip,account", "203.0.113.1,k1", "header.X-Api-Key=account", "k1"},
		{"", "header.x-api-key", "ip", "203.0.113.1", "", "203.0.113.1 (no key)"},
		{"", "ip", "ip,account", "203.0.113.1,k1", "key=account", "k1"},
		{"", "ip", "ip,key", "203.0.113.1:80,k1", "", "203.0.113.1"},
		{"", "ip", "key", "k1", "", "k1"},
		{"", "[ip, attr.User]", "ip,user", "203.0.113.1,ann", "", "203.0.113.1, ann"},
		{"", "query.token", "path,key", "/a?token=k%31,other", "", "k1"},
		{"", "query.token", "path,arg_token", "/a?b=1,k1", "", "k1"},
		{"", "cookie.sid", "cookie", "a=b; sid=k1", "", "k1"},
		{"", "cookie.sid", "cookie_sid", "k1", "", "k1"},
		{"", "ip", "ip,x_forwarded_for", "10.0.0.1,203.0.113.1", "", "10.0.0.1"},
		{"trusted_proxies: [10.0.0.0/8]", "ip", "ip,x_forwarded_for", `10.0.0.1,"192.0.2.1, 203.0.113.1, 10.0.0.2"`, "", "203.0.113.1"},
	} {
		logs := logsOf(t, "time,"+c.columns+"\n1741083630,"+c.cells, strings.Fields(c.field)...)
		r, err := Run(t.Context(), logs, policyOf(t, c.top, "{name: r, rate: 0/s, key: "+c.key+"}"), nil, Options{ShowKeys: true})
		if err != nil || r.Rules[0].Clients[0].Key != c.want {
			t.Errorf("key %s from %s: got %+v, %v; want %q", c.key, c.columns, r, err, c.want)
		}
	}
}

func TestSaysWhatALogCannotTell(t *testing.T) {
	common := requests(2, 0, "203.0.113.1", "GET /a?k=1&k=2", 200)
	for _, c := range []struct{ top, rule, log, want string }{
		{"", "key: ip, rate: 60/min, burst: 10", common, ""},
		{"", "rate: 10/s, algorithm: fixed_window", common, ""},
		{"", "rate: 10/s", "time\n1741083630.001", ""},
		{"", "rate: 10/s", common, `one-second timestamps are too coarse for rule "r"`},
		{"", "rate: 60/min", "time\n2025-03-04 10:00", "one-minute timestamps"},
		{"", "key: header.x-api-key, rate: 1/min", common, "(header.x-api-key) is not in the log, so all requests were counted by address"},
		{"", "key: header.x-api-key, rate: 1/min, on_missing_key: skip", common, "let through uncounted"},
		{"", "key: ip, rate: 1/min", "time,ip\n1741083630,\n1741083630,::1", "missing from 1 of 2 requests, which were counted as one client"},
		{"", "algorithm: concurrency, max: 0", common, "cannot be judged: it limits requests in flight"},
		{"", "rate: 1/min, match: {header.x-plan: pro}", common, "header.x-plan, which is not in the log"},
		{"", "rate: 1/min, cost: attr.tokens", common, "its cost comes from attr.tokens"},
		{"", "rate: 1/min, cost_from_response: x-tokens", common, "stays at its estimate"},
		{"", "rate: 1/min, count_status: 401", "time\n1741083630", "the log has no statuses"},
		{"", "rate: 1/min, key: query.k", common, "2 requests would get a 400"},
		{"trusted_proxies: [10.0.0.1]", "rate: 1/min", common, "the log has no X-Forwarded-For"},
		{"", "rate: 1/min", requests(1, 400, "::1", "GET /", 200) + common, "2 lines came too far out of order"},
		{"", "rate: 1/min", "time,cost\n1741083630,lots", `cost is not a whole number of units: "lots"`},
	} {
		notes := mustRun(t, logsOf(t, c.log), policyOf(t, c.top, "{name: r, "+c.rule+"}"), nil).Notes
		others := notes[:len(notes)-1]
		if notes[len(others)] != noRetries || (c.want == "") != (len(others) == 0) || !strings.Contains(strings.Join(others, "\n"), c.want) {
			t.Errorf("%s: got %q, want %q", c.rule, notes, c.want)
		}
	}
}
