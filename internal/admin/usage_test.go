package admin

import (
	"encoding/csv"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/engine"
	"github.com/headgate/headgate/internal/meter"
	"github.com/headgate/headgate/internal/ops"
	"github.com/headgate/headgate/internal/redistest"
	"github.com/headgate/headgate/internal/rules"
	"github.com/headgate/headgate/internal/testenv"
	"github.com/headgate/headgate/redisstore"
)

const meteredPolicy = `
version: 1
rules:
  - name: monthly
    match: {attr.tenant: "*"}
    key: attr.tenant
    algorithm: fixed_window
    rate: 10/month
    soft: true
    meter: true
    overrides: [{match: {attr.tenant: partner}, unlimited: true}]
  - {name: by-key, match: {path: /api/*}, key: header.x-api-key, algorithm: fixed_window, rate: 10/month, meter: true}
  - {name: plain, match: {path: /none}, rate: 1/s}
`

func (n *node) charge(tenant string, cost int64) {
	n.decide(rules.Request{Attrs: map[string]string{"tenant": tenant}, Cost: &cost}, engine.Once)
}

func (n *node) flush() {
	testenv.Await(n, "the totals to be sent", func() bool { return meter.Of(n.engine.Limiter()).Flush(n.Context()) == nil })
}

func TestUsageListsEachKeysTotal(t *testing.T) {
	onBothStores(t, meteredPolicy, func(t *testing.T, worker, operator *node) {
		for tenant, cost := range map[string]int64{"Acme": 14, "bolt": 3, "partner": 99} {
			worker.charge(tenant, cost)
		}
		operator.charge("Acme", 1)
		worker.admits(withKey(secret), 10, 12)
		worker.flush()

		var table strings.Builder
		report := ask[UsageReport](operator, "GET /v1/usage?rule=monthly", "")
		WriteUsage(&table, &report)
		window := report.Totals[0].Start.Format("2006-01-02 15:04 ") + report.Totals[0].End.Format("2006-01-02 15:04")
		want := strings.ReplaceAll("KEY FROM UNTIL USED LIMIT OVERAGE partner @ 99 unlimited 0 Acme @ 15 10 5 bolt @ 3 10 0 (in all) - - 117 - 5", "@", window)
		if got := strings.Join(strings.Fields(table.String()), " "); !strings.HasPrefix(got, want) || (len(report.Notes) == 1) != (worker == operator) {
			t.Errorf("got\n%s", &table)
		}
		for query, want := range map[string]string{"top=1": "3 [partner]", "contains=aC": "1 [Acme]", "window=previous": "0 []"} {
			report, keys := ask[UsageReport](operator, "GET /v1/usage?rule=monthly&"+query, ""), []string{}
			for _, total := range report.Totals {
				keys = append(keys, total.Key)
			}
			if got := fmt.Sprint(report.Count, keys); got != want {
				t.Errorf("%s: got %s, want %s", query, got, want)
			}
		}
		if total := ask[UsageReport](operator, "GET /v1/usage?rule=by-key", "").Totals[0]; total.Key != rules.Mask(secret) || len(total.SHA256) != 64 || total.Used != 10 {
			t.Errorf("an API key's total: %+v", total)
		}
		if got := ask[Explanation](operator, "POST /v1/explain", `{"rule": "monthly", "key": "Acme"}`).under("monthly").Verdict; got != "admits, and the key is 5 over its soft limit" {
			t.Errorf("explained as %q", got)
		}
	})
}

func TestUsageNamesWhatIsWrongWithAQuery(t *testing.T) {
	n := start(t, nil, meteredPolicy, envoyConfig)
	for query, want := range map[string]string{
		"":                         "the rules with meter: true are monthly, by-key",
		"rule=montly":              "did you mean",
		"rule=plain":               "give it meter: true",
		"rule=monthly&window=last": "window: must be",
		"rule=monthly&format=xlsx": "format: must be",
		"rule=monthly&top=0":       "top: must be",
		"rule=monthly&previous=1":  "unknown parameter",
	} {
		if got := n.call("GET /v1/usage?"+query, ""); got.Code != http.StatusBadRequest || !strings.Contains(got.Body.String(), want) {
			t.Errorf("%s: %d %s", query, got.Code, got.Body)
		}
	}
}

func TestAKeyStaysTextInASpreadsheet(t *testing.T) {
	n, want := start(t, nil, meteredPolicy, envoyConfig), map[string]bool{}
	for _, key := range []string{"acme", "42", "192.0.2.1", `a "b", c`, "a;=1+1", "Müller", "3f2a", "7-eleven", "march"} {
		n.charge(key, 1)
		want[key] = true
	}
	for _, key := range []string{"=1+1", "+cmd", "-2+3", "@SUM(A1)", " =1", "'quoted", "007", "1e5", "123456789012345678", "1.50", "1-2", "10:30", "TRUE", "MAR1", "5%"} {
		n.charge(key, 1)
		want["'"+key] = true
	}
	n.charge("\t=1\r\n=2", 1)
	want[`"\t=1\r\n=2"`] = true

	body := n.call("GET /v1/usage?rule=monthly&format=csv", "").Body.String()
	rows, err := csv.NewReader(strings.NewReader(body)).ReadAll()
	must(t, err)
	for _, row := range rows[1:] {
		if !want[row[0]] || strings.Join(row[4:], " ") != "1 10 0" {
			t.Errorf("got the row %q", row)
		}
	}
	if len(rows) != len(want)+1 || !strings.Contains(body, `"a;=1+1",`) {
		t.Errorf("got\n%s", body)
	}
}

// pacedWriter lets a test act in the middle of an answer.
type pacedWriter struct {
	http.ResponseWriter
	before func()
}

func (w pacedWriter) Write(p []byte) (int, error) {
	w.before()
	return w.ResponseWriter.Write(p)
}

func TestALargeExportStreamsAndIsNeverTakenForWholeIfItIsCutShort(t *testing.T) {
	t.Parallel()
	const keys = 100_000
	redis := redistest.Start(t)
	store, err := redisstore.Open(redis.URL(), redisstore.Options{Logger: slog.New(slog.DiscardHandler)})
	must(t, err)
	t.Cleanup(func() { store.Close() })
	limiter := headgate.New(headgate.Config{Store: store, Timeout: time.Minute})
	t.Cleanup(func() { limiter.Close() })
	// With scope: node, making the totals takes no call to Redis for each key.
	set, err := rules.Parse("policy", []byte("rules: [{name: monthly, key: attr.tenant, algorithm: fixed_window, rate: 10/month, meter: true, scope: node}]"))
	must(t, err)
	n := &node{T: t, engine: engine.New(engine.Config{Limiter: limiter, Policy: rules.Fixed(set)})}
	for i := range keys {
		n.charge(fmt.Sprint("tenant-", i), 1)
	}
	n.flush()

	export := func(atFirstWrite func()) (body []byte, err error) {
		handler := Handler(Config{Token: token, Engine: n.engine, Agent: ops.Of(limiter), Log: slog.New(slog.DiscardHandler)})
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			handler.ServeHTTP(pacedWriter{w, sync.OnceFunc(atFirstWrite)}, r)
		}))
		defer server.Close()
		client, err := NewClient(server.URL, token, nil)
		must(t, err)
		defer client.Close()
		_, err = client.Stream(t.Context(), "usage", url.Values{"rule": {"monthly"}, "format": {"csv"}}, func(r io.Reader) (err error) {
			body, err = io.ReadAll(r)
			return err
		})
		return body, err
	}
	var body []byte
	testenv.Await(t, "an export", func() bool { body, err = export(func() {}); return err == nil })
	seen := map[string]bool{}
	for line := range strings.Lines(string(body)) {
		key, _, _ := strings.Cut(line, ",")
		seen[key] = true
	}
	if lines := strings.Count(string(body), "\n"); lines != keys+1 || len(seen) != lines {
		t.Errorf("%d lines, of which %d differ", lines, len(seen))
	}

	// The first rows leave before the rest are read, so Redis can end in between.
	if body, err = export(redis.Kill); err == nil || len(body) > keys {
		t.Errorf("after %d bytes: %v", len(body), err)
	}
	if _, err = export(func() {}); err == nil || !strings.Contains(err.Error(), "Redis did not give the totals") {
		t.Errorf("while Redis is down: %v", err)
	}
}
