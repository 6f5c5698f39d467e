package rules

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/headgate/headgate/internal/reqbody"
	"github.com/headgate/headgate/internal/testenv"
	"github.com/headgate/headgate/internal/yamlfile"
)

// writeFiles takes name, text, name, text... and returns the path of the first.
func writeFiles(t *testing.T, dir string, files ...string) string {
	t.Helper()
	for i := 0; i < len(files); i += 2 {
		if err := os.WriteFile(filepath.Join(dir, files[i]), []byte(files[i+1]), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return filepath.Join(dir, files[0])
}

func withTables(t *testing.T, policy string, files ...string) *Set {
	t.Helper()
	live, err := Open(writeFiles(t, t.TempDir(), append([]string{"policy.yaml", policy}, files...)...))
	if err != nil {
		t.Fatal(err)
	}
	return live.Current()
}

// outline gives each match's rule, standing, key and override.
func outline(matches ...Match) string {
	var lines []string
	for _, m := range matches {
		if m.Standing == Counted {
			lines = append(lines, fmt.Sprintf("%s %s %d", m.Rule.Name, m.Rule.FormatKey(m.Key, yamlfile.Printable), m.Override))
		} else {
			lines = append(lines, m.Rule.Name+" "+m.Standing.String())
		}
	}
	return strings.Join(lines, "; ")
}

const chainedPolicy = `
tables:
  tenant: {file: tenants.csv, by: table.Key.tenant, column: id}
  key: {file: keys.csv, by: header.x-api-key, column: key}
rules:
  - name: api
    key: table.key.tenant
    on_missing_key: refuse
    rate: 10/s
    cost: table.tenant.Unit_Cost
    overrides: [{match: {table.tenant.plan: pro}, rate: 100/s}]
  - {name: strangers, match: {table.key: false}, rate: 1/s}
`

var chainedFiles = []string{
	"keys.csv", "key,tenant\nk1,acme\nk2,acme\nk3,globex\nk4,gone\n",
	"tenants.csv", "id,plan,unit cost\nacme,pro,3\nglobex,free,\n",
}

func TestAKeyLeadsToATenantAndTheTenantToAPlan(t *testing.T) {
	s := withTables(t, chainedPolicy, chainedFiles...)
	for keys, want := range map[string]string{
		"k1": "api acme 1", "k2": "api acme 1", "k3": "api globex 0", "k4": "api gone 0",
		"": "api keyless; strangers (everybody) 0", "K1": "api keyless; strangers (everybody) 0",
		"k1 k2": "api acme 1", "k1 k3": "api malformed", "k1 k9": "api malformed; strangers (everybody) 0",
	} {
		r := request("GET /")
		r.Header["X-Api-Key"] = strings.Fields(keys)
		if got := outline(s.Match(r, nil)...); got != want {
			t.Errorf("%q: got %s, want %s", keys, got, want)
		}
	}
	if m := matchOne(t, s, request("GET /", "X-Api-Key: k1")); m.Cost != 3 || strings.Contains(m.Rule.MaskKey(m.Key), "acme") {
		t.Errorf("the cost is %d, and the key is shown as %s", m.Cost, m.Rule.MaskKey(m.Key))
	}
	if m, err := s.MatchKey("api", []string{"acme"}, &Request{}); err != nil || outline(m) != "api acme 1" {
		t.Errorf("by its key alone: %s, %v", outline(m), err)
	}
	if m, _ := s.MatchKey("api", []string{"globex"}, &Request{}); s.OtherPlans(&m, []string{"globex"}, &Request{}) != nil {
		t.Error("a plan that follows from the key is said to be unknown")
	}
	v := s.Attributes(request("GET /", "X-Api-Key: k4"))
	v.Match(nil)
	if notes := strings.Join(v.TableNotes(), "\n"); !strings.Contains(notes, "key has a row for the request's header.x-api-key") ||
		!strings.Contains(notes, "tenant has no row for the request's table.key.tenant") || strings.Contains(notes, "gone") {
		t.Errorf("notes:\n%s", notes)
	}
}

func TestTablesByAddressHostAndPath(t *testing.T) {
	s := withTables(t, `
tables:
  net: {file: networks.csv, by: ip, column: network}
  site: {file: sites.txt, by: host}
  shop: {file: shops.txt, by: path.shop}
rules:
  - {name: denied, match: {table.net.kind: bad}, rate: 0/s}
  - {name: public, match: {table.site: "*"}, except: {table.net.kind: office}, rate: 1/s}
  - {name: first, match: {path: "/{shop}/*", table.shop: true}, rate: 1/s}
  - {name: second, match: {path: "/{x}/{shop}", table.shop: true}, rate: 1/s}
`, "networks.csv", "network,kind\n192.0.2.0/24,bad\n192.0.2.7,office\n", "sites.txt", "Shop.Example\n", "shops.txt", "Acme\n")
	for line, want := range map[string]string{
		"192.0.2.1 /":                           "denied",
		"192.0.2.7 http://shop.example/":        "",
		"198.51.100.1 http://SHOP.example:80/":  "public",
		"2002:c000:201::1 /":                    "denied",
		"2002:c000:207::1 http://shop.example/": "public",
		"::1 /acme/other":                       "first",
		"::1 /other/ACME":                       "second",
	} {
		ip, target, _ := strings.Cut(line, " ")
		r := request("GET " + target)
		r.IP = ParseAddr(ip)
		if got := strings.ReplaceAll(strings.TrimSuffix(outline(s.Match(r, nil)...), " (everybody) 0"), " (everybody) 0", ""); got != want {
			t.Errorf("%s: got %q, want %q", line, got, want)
		}
	}
}

func TestOnlyTheRulesThatMustLookInATableWaitForIt(t *testing.T) {
	s := withTables(t, `
tables:
  key: {url: "http://127.0.0.1:1/keys", by: header.x-api-key, column: key}
  tenant: {file: tenants.csv, by: table.key.tenant, column: id}
rules:
  - {name: plain, key: ip, rate: 1/s}
  - {name: api, match: {path: /api}, key: table.key.tenant, rate: 1/s}
  - {name: pro, match: {path: /api, table.tenant.plan: pro}, rate: 1/s}
  - {name: free, match: {path: /api}, except: {table.tenant.plan: pro}, rate: 1/s}
`, chainedFiles...)
	for r, want := range map[*Request]string{
		request("GET /", "X-Api-Key: k1"):    "plain 203.0.113.9 0",
		request("GET /api"):                  "plain 203.0.113.9 0; api 203.0.113.9 (no key) 0; free (everybody) 0",
		request("GET /api", "X-Api-Key: k1"): "plain 203.0.113.9 0; api needs a table; pro needs a table; free needs a table",
	} {
		if got := outline(s.Match(r, nil)...); got != want {
			t.Errorf("%+v: got %s, want %s", r, got, want)
		}
	}
	if got := fmt.Sprint(s.UnloadedTables()); got != "[key]" {
		t.Errorf("unloaded: %s", got)
	}
}

func TestMistakesInTables(t *testing.T) {
	for _, c := range []struct{ tables, key, want string }{
		{"t: {by: ip}", "table.t", "tables.t: needs exactly one of file, url and query"},
		{"t: {file: a, url: b, by: ip}", "table.t", "needs exactly one"},
		{"t: {file: a}", "table.t", "tables.t.by: is required"},
		{"a.b: {file: a, by: ip}", "ip", "a name of its own"},
		{"t: {file: a, by: ip}, T: {file: a, by: ip}", "table.t", "a name of its own"},
		{"plans: {file: a, by: ip}", "table.plan", `no table "plan"; did you mean "plans"?`},
		{"t: {file: a, by: ip}", "table.t.x", "is a plain list, which has no columns"},
		{"t: {file: a, by: ip, column: a}", "table.t.", "lacks the name of a column"},
		{"t: {file: a, by: ip, hash: sha256}", "table.t", "cannot be used with by: ip"},
		{"t: {file: a, by: host, hash: md5}", "table.t", `unknown value "md5"`},
		{"t: {file: a, by: path.id}", "table.t", `"path.id" needs a segment`},
		{"t: {file: a, by: table.t}", "table.t", "leads back to this table"},
		{"t: {file: a, by: table.u}, u: {file: a, by: table.v}, v: {file: a, by: table.u}", "table.t", "tables.u.by: leads back"},
		{"t: {file: 'https://u:SECRET@h/', by: ip}", "table.t", "is a URL"},
		{"t: {url: 'https://u:SECRET@h/', by: ip}", "table.t", "must hold no user or password"},
		{"t: {url: 'postgres://u:SECRET@h/', by: ip}", "table.t", "must be an http or https URL"},
		{"t: {url: 'http://h/', by: ip, refresh: 10ms}", "table.t", "must be at least 1s"},
		{"t: {url: 'http://h/', by: ip, token_env: A, token_file: b}", "table.t", "cannot be used beside token_file"},
		{"t: {file: a, by: ip, token_env: A}", "table.t", "has no effect on a file"},
		{"t: {query: SELECT, by: ip, column: a}", "table.t", "needs database_env or database_file"},
		{"t: {query: SELECT, by: ip, database_env: A}", "table.t", "tables.t.column: is required"},
		{"t: {query: SELECT, by: ip, column: a, database_env: 'postgres://u:SECRET@h'}", "table.t", "not the secret itself"},
		{"t: {file: a, by: ip}", "ip", "warning p:1: tables.t: is loaded, and nothing reads it"},
		{"t: {file: a, by: ip, refresh: 1m}", "table.t", "warning p:1: tables.t.refresh: does nothing"},
		{"t: {file: a, by: header.authorization, hash: sha256}", "table.t", "warning p:1: tables.t.by: is hashed whole"},
	} {
		s, err := Parse("p", fmt.Appendf(nil, "tables: {%s}\nrules: [{name: r, key: %s, rate: 1/s}]", c.tables, c.key))
		got := fmt.Sprint(err)
		if err == nil && len(s.Warnings) == 1 {
			got = "warning " + s.Warnings[0].String()
		}
		if !strings.Contains(got, c.want) || strings.Contains(got, "SECRET") {
			t.Errorf("%s: got %s, want %s", c.tables, got, c.want)
		}
	}
}

func TestTablesAcrossReloadsOfThePolicy(t *testing.T) {
	testenv.OnVirtualTime(t, func(t *testing.T) {
		dir := t.TempDir()
		path := writeFiles(t, dir, "policy.yaml", chainedPolicy, "keys.csv", "key,tenant\nk1\n")
		if _, err := Open(path); err == nil || !strings.Contains(err.Error(), "policy.yaml:4: tables.key: "+filepath.Join(dir, "keys.csv: line 2")) {
			t.Fatalf("a bad file gave %v", err)
		}
		writeFiles(t, dir, chainedFiles...)
		live, err := Open(path)
		if err != nil {
			t.Fatal(err)
		}
		live.FollowTables(t.Context(), slog.New(slog.DiscardHandler))
		go live.Watch(t.Context(), nil, func(*Set, error) {})
		after := func(d time.Duration, want string, files ...string) {
			t.Helper()
			writeFiles(t, dir, files...)
			time.Sleep(d)
			synctest.Wait()
			if got := outline(live.Current().Match(request("GET /", "X-Api-Key: k1"), nil)...); got != want {
				t.Fatalf("got %s, want %s", got, want)
			}
		}
		renamed := strings.Replace(chainedPolicy, "name: api", "name: v2", 1)
		after(2*time.Second, "v2 acme 1", "policy.yaml", renamed, "keys.csv", "broken")
		after(2*time.Second, "v2 globex 0", "keys.csv", "key,tenant\nk1,globex\n")
		// The policy names a column that the file has yet to get.
		after(2*time.Second, "v2 globex 0", "policy.yaml", strings.Replace(renamed, "tenant.plan", "tenant.tier", 1))
		after(5*time.Second, "v2 globex 1", "tenants.csv", "id,tier,unit cost\nglobex,pro,1\n")
		after(2*time.Second, "v2 globex 0", "tenants.csv", "id,tier,unit cost\nglobex,free,1\n")
	})
}

func TestAReloadWaitsForANewQuery(t *testing.T) {
	const queried = "tables: {t: {query: SELECT, by: ip, column: network, database_file: url}}\nrules: [{name: r, match: {table.t: '*'}, rate: 1/s}]"
	dir, failure := t.TempDir(), os.ErrDeadlineExceeded
	path := writeFiles(t, dir, "policy.yaml", queried, "url", "postgres://")
	if _, err := Open(path); err == nil || !strings.Contains(err.Error(), "only the headgate binary can run a query") {
		t.Errorf("without a querier: %v", err)
	}
	live, err := OpenWith(writeFiles(t, dir, "policy.yaml", "rules: []"), func(_ context.Context, _, _ string, each func([]string) error) error {
		if failure != nil {
			return failure
		}
		return each([]string{"network"})
	})
	if err != nil {
		t.Fatal(err)
	}
	writeFiles(t, dir, "policy.yaml", queried)
	if err := live.Reload(); err == nil || len(live.Current().Rules) != 0 {
		t.Errorf("with the database down: %v", err)
	}
	if failure = nil; live.Reload() != nil || len(live.Current().Rules) != 1 || live.Current().UnloadedTables() != nil {
		t.Error("with the database up, the policy did not take over with its table")
	}
}

func TestATableThatIsLookedUpByTheBody(t *testing.T) {
	s := withTables(t, `
max_body: 100B
tables:
  price: {file: prices.csv, by: json.model, column: model}
rules:
  - {name: spend, rate: 100/s, cost: table.price.cents}
  - {name: unpriced, match: {table.price: ""}, rate: 0/s}
`, "prices.csv", "model,cents\nsmall,2\nlarge,30\n")
	for body, want := range map[string]string{
		`{"model": "large"}`:                   "spend (everybody) 0",
		`{"model": "other"}`:                   "spend (everybody) 0; unpriced (everybody) 0",
		`{"model": "small", "model": "large"}`: "spend malformed; unpriced malformed",
		`{"model": "large", "padding": "` + strings.Repeat("x", 100) + `"}`: "spend malformed; unpriced malformed",
	} {
		r := request("POST /")
		r.Body = reqbody.Of(body)
		if got := outline(s.Match(r, nil)...); got != want {
			t.Errorf("%s: got %s, want %s", body, got, want)
		}
	}
}

func TestCostsInATableAreCheckedWhenItLoads(t *testing.T) {
	const whole, weighted = "table.price.n", `{"100": table.price.n}`
	for _, c := range []struct {
		cost, cell string
		want       int64 // 0 for an error
	}{
		{whole, "1500", 1500}, {whole, "1,500", 1500}, {whole, "1\u00a0500", 1500}, {whole, "1500.0", 1500}, {whole, "1.5E+03", 1500}, {whole, "", 1},
		{whole, "1.500", 0}, {whole, "2.5", 0}, {whole, "-1", 0}, {whole, "#N/A", 0},
		{weighted, "2.5", 250}, {weighted, "2,5", 250}, {weighted, "0,125", 13}, {weighted, "1,500,000", 150_000_000},
		{weighted, "1,500", 0}, {weighted, "$2.50", 0},
	} {
		policy := "tables: {price: {file: prices.csv, by: query.model, column: model}}\nrules: [{name: spend, rate: 1/s, cost: " + c.cost + "}]"
		live, err := Open(writeFiles(t, t.TempDir(), "policy.yaml", policy, "prices.csv", "model;n\nlarge;"+c.cell))
		switch {
		case c.want == 0 && (err == nil || !strings.Contains(err.Error(), "line 2: n must be a")), c.want > 0 && err != nil:
			t.Errorf("%+v: %v", c, err)
		case c.want > 0:
			if got := matchOne(t, live.Current(), request("GET /?model=large")).Cost; got != c.want {
				t.Errorf("%+v: the cost is %d", c, got)
			}
		}
	}
}
