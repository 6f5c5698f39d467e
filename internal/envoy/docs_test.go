package envoy_test

import (
	"regexp"
	"slices"
	"testing"

	"github.com/headgate/headgate/internal/envoy"
	"github.com/headgate/headgate/internal/testenv"
)

func TestTheManualsConfigsAndMetricsAreReal(t *testing.T) {
	f := start(t, nil, configDir(t, testenv.Blocks(t, "docs/envoy.md", "yaml")...), envoy.Options{})
	if warnings := f.Config().Warnings; len(warnings) > 0 {
		t.Errorf("warnings: %v", warnings)
	}
	f.expect("user login tokens#7 -> OK 99 4 4999993")

	names := func(text string) []string {
		found := regexp.MustCompile(`headgate_envoy_\w+?_(total|seconds|successful)`).FindAllString(text, -1)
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
}
