package e2e

import (
	"encoding/json"
	"regexp"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/headgate/headgate/internal/testenv"
)

func TestTheDashboardAndAlertsNameSeriesThatExist(t *testing.T) {
	var dashboard struct {
		Panels     []struct{ Targets []struct{ Expr string } }
		Templating struct{ List []struct{ Query string } }
	}
	var alerts struct {
		Groups []struct {
			Rules []struct{ Alert, Record, Expr string }
		}
	}
	if err := json.Unmarshal([]byte(testenv.Read(t, "deploy/grafana-dashboard.json")), &dashboard); err != nil {
		t.Fatal(err)
	}
	if err := yaml.Unmarshal([]byte(testenv.Read(t, "deploy/prometheus-alerts.yaml")), &alerts); err != nil {
		t.Fatal(err)
	}
	var queries []string
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			queries = append(queries, target.Expr)
		}
	}
	for _, variable := range dashboard.Templating.List[1:] {
		queries = append(queries, variable.Query)
	}

	n, _ := startEnvoyNode(t, tempFile(t, "shop.yaml", envoyUserLimit(1)), "--state", t.TempDir(), "--events-url=http://127.0.0.1:1", "--events-secret", eventsSecret("a"), "--policy", "testdata/table/policy.yaml")
	fetch("POST", n.url("envoy-http", "/json"), envoyUserJSON)
	served := fetch("GET", n.url("api", "/metrics"), "").body
	withJWT := "jwt: {secret_file: " + tempFile(t, "secret", strings.Repeat("s", 32)) + "}\nrules: [{name: a, key: jwt.sub, rate: 1/s, rate_from: jwt.rate}]"
	served += fetch("GET", startFleet(t, 1, withJWT)[0].url("api", "/metrics"), "").body
	served += fetch("GET", startFleet(t, 1, meteredPolicy)[0].url("api", "/metrics"), "").body
	served += fetch("GET", startNode(t, "--grpc=127.0.0.1:0", "--envoy-xds", testenv.FreeAddr(t)).url("api", "/metrics"), "").body
	for _, rule := range alerts.Groups[0].Rules {
		if queries = append(queries, rule.Expr); rule.Record != "" {
			served += "\n" + rule.Record + `{outcome="refused"} 0`
		} else if !strings.Contains(testenv.Read(t, "docs/operating.md"), "| `"+rule.Alert+"` |") {
			t.Errorf("the runbook does not cover %s", rule.Alert)
		}
	}

	selector, exactLabel := regexp.MustCompile(`([\w:]*headgate_[\w:]+)(\{[^}]*\})?`), regexp.MustCompile(`\w+="[^"]*"`)
	for _, query := range queries {
		selectors := selector.FindAllStringSubmatch(query, -1)
		if len(selectors) == 0 {
			t.Errorf("no metric in %q", query)
		}
		for _, s := range selectors {
			for _, label := range append(exactLabel.FindAllString(s[2], -1), "") {
				if !regexp.MustCompile(`(?m)^` + s[1] + `[{ ].*` + regexp.QuoteMeta(label)).MatchString(served) {
					t.Errorf("no series %s %s, for %q", s[1], label, query)
				}
			}
		}
	}
}
