package envoy_test

import (
	"context"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/headgate/headgate/internal/envoy"
	"github.com/headgate/headgate/internal/testenv"
)

func TestTheManualsConfigsAndMetricsAreReal(t *testing.T) {
	f := start(t, nil, configDir(t, testenv.Blocks(t, "docs/envoy.md", "yaml")...), envoy.Options{LoadOptions: envoy.LoadOptions{RatelimitMetrics: true}})
	stopped, stop := context.WithCancel(t.Context())
	stop()
	f.Subscribe(stopped, envoy.XDSServer{Address: testenv.FreeAddr(t)})
	if warnings := f.Config().Warnings; len(warnings) > 0 {
		t.Errorf("warnings: %v", warnings)
	}
	f.expect("user login tokens#7 -> OK 99 4 4999993")

	testenv.Quotes(t, "docs/envoy-migration.md", "yaml", "deploy/envoy-gateway/values.yaml")

	histogramSeries := regexp.MustCompile(`_seconds_(bucket|sum|count)\b`)
	names := func(text string) []string {
		found := regexp.MustCompile(`headgate_envoy_\w+`).FindAllString(histogramSeries.ReplaceAllString(text, "_seconds"), -1)
		return slices.Compact(slices.Sorted(slices.Values(found)))
	}
	served := names(scrape(f.Service))
	if documented := names(testenv.Read(t, "docs/envoy.md")); !slices.Equal(documented, served) {
		t.Errorf("the manual has %v, the service %v", documented, served)
	}
	for _, name := range names(testenv.Read(t, "docs/envoy-migration.md")) {
		if !slices.Contains(served, name) {
			t.Errorf("the migration page names %s, which is not served", name)
		}
	}
	for _, name := range regexp.MustCompile(`ratelimit_service_\w+`).FindAllString(testenv.Read(t, "docs/envoy-migration.md"), -1) {
		if !strings.Contains(scrape(f.Service), "# TYPE "+name+" ") {
			t.Errorf("the migration page names %s, which is not served", name)
		}
	}
}
