package envoy_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/headgate/headgate/internal/envoy"
	"github.com/headgate/headgate/internal/rules"
)

func withLimit(limit string) string {
	return "domain: d\nrefusals: free\ndescriptors:\n  - key: k\n    rate_limit: {" + limit + "}\n"
}

func TestConfigErrors(t *testing.T) {
	bomb := "domain: d\ndescriptors:\n- &n0 {key: k}\n"
	for i := range 40 {
		bomb += fmt.Sprintf("- &n%d {<<: [*n%d, *n%[2]d], key: k%[1]d}\n", i+1, i)
	}
	for _, test := range [][2]string{
		{"", "0.yaml: is empty"},
		{"domain: [", "not valid YAML"},
		{"domain: d\ndescriptors:\n\t- key: k", ":3: not valid YAML: found character that cannot start any token (indent with spaces"},
		{"- domain: d", "0.yaml:1: must be a mapping"},
		{"descriptors: []", "0.yaml:1: domain: is required"},
		{"domain: d\nrefusals: no", `:2: refusals: must be free or charged, not "no"`},
		{"domain: d\ndescriptor: []", ":2: descriptor: is not a known key; did you mean descriptors?"},
		{"domain: d\ndescriptors: {key: k}", "descriptors: must be a list"},
		{"domain: d\ndescriptors: [{value: v}]", "key: is required"},
		{"domain: d\ndescriptors:\n- {key: k, value: v}\n- {key: k, value: v}", `:4: key: the descriptor "d.k_v" is given twice`},
		{"domain: d\ndescriptors: [{key: k, value: v, share_threshold: true}]", "share_threshold: needs a value with a *"},
		{"domain: d\ndescriptors: [{key: k, shadow_mode: maybe}]", `shadow_mode: must be true or false, not "maybe"`},
		{"domain: d\ndescriptors: [{key: k, burst: 5}]", "burst: belongs under rate_limit"},
		{"domain: d\ndescriptors: [{key: k, metadata: [1]}]", "metadata: must be a mapping"},
		{"domain: d\ndescriptors: &a [{key: k, descriptors: *a}]", "is nested more than 64 deep"},
		{"domain: d\ndescriptors: [{key: k, metadata: &a {a: *a}}]", "is nested more than 64 deep"},
		{bomb, "aliases expand"},
		{"domain: d\ndescriptors: [{key: k, metadata: {a: " + strings.Repeat("[", 20_000), "exceeded max depth"},
		{"domain: d\n#" + strings.Repeat("x", 8<<20), "past its limit of 8 MiB"},
		{withLimit("unit: minutes"), `:5: unit: "minutes" is not a unit; did you mean minute?`},
		{withLimit("unit: fortnight"), "use one of second, minute"},
		{withLimit("requests_per_unit: 1"), "unit: is required"},
		{withLimit("unit: day, requests_per_unit: -1"), "requests_per_unit: must be a whole number"},
		{withLimit("unit: day, requests_per_unit: 1.7"), "requests_per_unit: must be a whole number"},
		{withLimit("unit: day, requests_per_unit: 4294967296"), "requests_per_unit: must be a whole number"},
		{withLimit("unit: day, unlimited: true"), "unit: cannot be given with unlimited"},
		{withLimit("unit: day, name: a, replaces: [{name: a}]"), "cannot replace itself"},
		{withLimit("unit: day, replaces: [{}]"), "name: is required"},
		{withLimit("unit: day, period: 1h"), "period: cannot be given with unit"},
		{withLimit("period: 0s"), "period: must be"},
		{withLimit("period: month, algorithm: sliding_log"), "30d"},
		{withLimit("unit: day, algorithm: token_buckt"), "did you mean token_bucket?"},
		{withLimit("unit: day, burst: 5"), "burst: applies to token_bucket only"},
		{withLimit("unit: day, algorithm: leaky_bucket"), "queue: is required"},
		{withLimit("unit: day, requests_per_unit: 1, algorithm: token_bucket, burst: 0"), "burst: "},
		{withLimit("unit: day, requests_per_unit: 20000000, algorithm: sliding_log"), "requests_per_unit: "},
		{withLimit("period: day, timezone: Mars/Olympus"), "timezone: must be a name"},
		{withLimit("unit: day, timezone: Europe/Berlin"), "timezone: applies only"},
		{strings.Replace(withLimit("unit: day, algorithm: sliding_log"), "free", "charged", 1), `algorithm: sliding_log needs "refusals: free"`},
		{strings.Replace(withLimit("unit: day, overdraft: true"), "free", "charged", 1), `overdraft: needs "refusals: free"`},
	} {
		_, err := envoy.Load(configDir(t, test[0]), envoy.LoadOptions{})
		if err == nil || !strings.Contains(err.Error(), test[1]) || strings.Contains(err.Error(), "\n") {
			t.Errorf("%.200s\ngot %v, want one error with %q", test[0], err, test[1])
		}
	}
}

func TestAllErrorsAreReportedAtOnce(t *testing.T) {
	_, err := envoy.Load(configDir(t, withLimit("unit: x, requests_per_unit: y"), "domain: d"), envoy.LoadOptions{})
	if all, ok := errors.AsType[*rules.Error](err); !ok || len(all.Problems) != 3 || !strings.Contains(all.Problems[2].Message, "already in") {
		t.Errorf("got %v, want two errors in one file and the domain twice", err)
	}
}

func TestWhatLoadsAndDoesNothingIsAWarning(t *testing.T) {
	f := start(t, nil, configDir(t, `name: listener
domain: d
descriptors:
  - key: a
    unit: day
    detailed_metric: true
    rate_limit: {unit: day, requests_per_unit: 1, requests_per_unit: 0, shadow_mode: true}
  - {key: b, rate_limit: null, shadow_mode: yes}
---
domain: e
`), envoy.Options{})
	var got []string
	for _, warning := range f.Config().Warnings {
		got = append(got, fmt.Sprint(warning.Line, " ", warning.Field))
	}
	if want := []string{"5 unit", "6 detailed_metric", "7 requests_per_unit", "7 shadow_mode", "8 shadow_mode", "10 "}; !slices.Equal(got, want) {
		t.Errorf("got warnings %q, want %q", got, want)
	}
	f.expect("a b -> OVER_LIMIT over -")
}

func TestMergeDomains(t *testing.T) {
	merge := envoy.LoadOptions{MergeDomains: true}
	other := "{domain: d, descriptors: [{key: other, rate_limit: {unit: day, requests_per_unit: 5}}]}"
	start(t, nil, configDir(t, chargedConfig, other), envoy.Options{LoadOptions: merge}).expect("user other -> OK 1 4")
	for second, want := range map[string]string{chargedConfig: "given twice", withLimit("unit: day"): "refusals: differs"} {
		if _, err := envoy.Load(configDir(t, chargedConfig, second), merge); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestRuleNamesAreUnique(t *testing.T) {
	config, err := envoy.Load(configDir(t, `{domain: d, descriptors: [
		{key: a.b, rate_limit: {unit: day}},
		{key: a, descriptors: [{key: b, rate_limit: {unit: day}}, {key: b, value: /x/*, rate_limit: {unlimited: true}}]}]}`), envoy.LoadOptions{})
	must(t, err)
	var got []string
	for _, rule := range config.Rules() {
		got = append(got, rule.Name)
	}
	if want := []string{"d.a.b", "d.a.b#2", "d.a.b_/x/*"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestDirectoriesAsPeopleKeepThem(t *testing.T) {
	dir := t.TempDir()
	write(t, filepath.Join(dir, "windows.yml"), "\ufeffdomain: a\r\ndescriptors:\r\n\r\n")
	write(t, filepath.Join(dir, "team", "no-extension"), `{"domain": "b"}`)
	write(t, filepath.Join(dir, ".windows.yml.swp"), "\x00")
	config, err := envoy.Load(dir, envoy.LoadOptions{})
	if must(t, err); !slices.Equal(config.Domains(), []string{"a", "b"}) {
		t.Errorf("got domains %q", config.Domains())
	}
	must(t, os.Symlink(dir, filepath.Join(dir, "team", "loop")))
	if _, err := envoy.Load(dir, envoy.LoadOptions{}); err == nil || !strings.Contains(err.Error(), "contains it") {
		t.Errorf("a loop gave %v", err)
	}
}

func FuzzConfig(f *testing.F) {
	for _, text := range []string{chargedConfig, freeConfig, withLimit("period: 1500ms, requests_per_unit: 3, algorithm: token_bucket"),
		"{domain: d, descriptors: [&a {key: k, value: '*', metadata: {a: [1], <<: {b: 2}}, rate_limit: {unit: day}}, {<<: *a, key: user}]}"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		dir := configDir(t, text)
		if _, err := envoy.Load(dir, envoy.LoadOptions{}); err != nil {
			return
		}
		// Whatever loads must be able to answer.
		service := start(t, nil, dir, envoy.Options{Headers: true, Metadata: true})
		service.send(request(service.Config().Domains()[0], "k=v user user site#-1 small large tokens#500"))
	})
}

func TestALargeWrongFileIsRefusedFromItsBeginning(t *testing.T) {
	list := strings.Repeat("- a\n", 1_990_000)
	for text, isConfig := range map[string]bool{list: false, "rules:\n" + list: false, "descriptors:\n" + list: true} {
		path := filepath.Join(configDir(t, text), "0.yaml")
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := envoy.Load(path, envoy.LoadOptions{})
		got := envoy.IsConfig(path)
		runtime.ReadMemStats(&after)
		if allocated := (after.TotalAlloc - before.TotalAlloc) >> 20; got != isConfig || err == nil || allocated > 150 {
			t.Errorf("%.20q: IsConfig is %v, after %d MiB and %.200v", text, got, allocated, err)
		}
	}
}

func TestManyWildcardsKeepTheirOrder(t *testing.T) {
	config := "domain: d\ndescriptors:\n"
	for i := range 100 {
		config += fmt.Sprintf("- {key: k, value: '*.%d.*', rate_limit: {unit: day, requests_per_unit: %d}}\n", i, i+1)
	}
	long := strings.Repeat("x", 1000)
	start(t, nil, configDir(t, config), envoy.Options{}).expect("k=.70.9.80. k=" + long + ".99.50." + long + " k=.100. -> OK 9 50 -")
}
