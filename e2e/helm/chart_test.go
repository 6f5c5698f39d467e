//go:build linux

package helm

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/headgate/headgate/internal/testenv"
)

func TestTheChartPassesLint(t *testing.T) {
	sets := []string{"", testenv.Read(t, "deploy/istio/values.yaml"), everything}
	for _, values := range append(sets, testenv.Blocks(t, "docs/kubernetes.md", "yaml")...) {
		file := write(t, t.TempDir()+"/values.yaml", values)
		for _, command := range [][]string{{"lint", "--strict"}, {"template"}} { // lint passes over the chart's own checks
			if out, err := runHelm(t, os.DevNull, append(command, chart, "--values", file)...); err != nil {
				t.Errorf("%s\n%v\n%s", values, err, out)
			}
		}
	}
}

func TestMistakesInValuesAreNamed(t *testing.T) {
	const scaled = "autoscaling.enabled=true,store.redis.secret=a,"
	for values, want := range map[string]string{
		"replicas=3":                                                 "replicas",
		"proxy.upstream=app:3000":                                    "upstream",
		"store.onFailure=open":                                       "onFailure",
		"policy.version=1":                                           "policy",
		"proxy.enabled=false":                                        "nothing to serve",
		"store.redis.secret=a,store.postgres.secret=b":               "not both",
		"store.hashKey.secret=a":                                     "store.hashKey needs",
		"autoscaling.enabled=true":                                   "each new pod would raise every limit",
		scaled + "autoscaling.minReplicas=11":                        "is above",
		scaled + "resources.requests=null":                           "needs resources.requests.cpu",
		"api.enabled=true":                                           "give either api.token.secret",
		"api.enabled=true,api.open=true,api.token.secret=a":          "give either api.token.secret",
		"admin.enabled=true":                                         "needs admin.token.secret",
		"policyConfigMap=a,policyFiles.b=c":                          "put the policyFiles in",
		"envoy.enabled=true":                                         "exactly one of",
		"envoy.enabled=true,envoy.configMap=a,envoy.xds.address=a:1": "exactly one of",
		"envoy.enabled=true,envoy.configMap=a,envoy.requireClientCertificate=true": "needs envoy.tlsSecret",
	} {
		if out, err := runHelm(t, os.DevNull, "template", chart, "--set", values); err == nil || !strings.Contains(out, want) {
			t.Errorf("%s: got %v, want %q in:\n%.500s", values, err, want, out)
		}
	}
}

func TestTheManualDescribesEveryValue(t *testing.T) {
	var values map[string]any
	must(t, yaml.Unmarshal([]byte(testenv.Read(t, "deploy/helm/headgate/values.yaml")), &values))
	for name := range values {
		if !regexp.MustCompile("`" + name + "[`.]").MatchString(testenv.Read(t, "docs/kubernetes.md")) {
			t.Errorf("docs/kubernetes.md lacks %s", name)
		}
	}
}
