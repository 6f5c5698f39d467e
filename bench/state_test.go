package bench

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/headgate/headgate/internal/testenv"
)

// The 1,000,000 counters are 20,000 keys under 50 rules, so that 20,000 requests make them all.
const stateRules, stateKeys = 50, 20_000

var stateScript = fmt.Sprintf(`request = function()
  return wrk.format("POST", nil, nil, '{"rule": "r' .. math.random(0, %d) .. '", "key": "k' .. math.random(0, %d) .. '"}')
end`, stateRules-1, stateKeys-1)

// BenchmarkState sends 10 s of wrk's load, on 64 connections, to the decision API of a
// node that holds 1,000,000 counters. Each call charges one of them, at random. The node
// with a state directory is restarted first, and ready-ms is the time until it listens.
func BenchmarkState(b *testing.B) {
	dir := b.TempDir()
	headgate, policy, script := filepath.Join(dir, "headgate"), filepath.Join(dir, "policy.yaml"), filepath.Join(dir, "load.lua")
	if out, err := exec.Command("go", "build", "-C", "..", "-o", headgate, "./cmd/headgate").CombinedOutput(); err != nil {
		b.Fatalf("%v\n%s", err, out)
	}
	rules := "version: 1\nrules:\n"
	for i := range stateRules {
		rules += fmt.Sprintf("  - {name: r%d, key: attr.k, algorithm: sliding_counter, rate: 1000000/30d}\n", i)
	}
	for path, text := range map[string]string{policy: rules, script: stateScript} {
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			b.Fatal(err)
		}
	}

	for _, name := range []string{"memory", "directory"} {
		b.Run(name, func(b *testing.B) {
			api, state := testenv.FreeAddr(b), map[string]string{"directory": b.TempDir()}[name]
			serve := func() (stop func()) {
				return runProxy(b, api, exec.Command(headgate, "serve", "--policy", policy, "--listen=off", "--api", api, "--state="+state))
			}
			stop := serve()
			defer func() { stop() }()
			for key := range stateKeys {
				callAPI(b, "POST", api+"/v1/check", fmt.Sprintf(`{"attrs": {"k": "k%d"}}`, key))
			}
			if state != "" {
				stop()
				started := time.Now()
				stop = serve()
				b.ReportMetric(float64(time.Since(started).Milliseconds()), "ready-ms")
				b.ReportMetric(metric(b, api, "headgate_state_file_bytes")/(stateRules*stateKeys), "B/key")
			}
			before := metric(b, api, "process_cpu_seconds_total")
			requests, perSecond := runWrk(b, "-d10s", "-s", script, "http://"+api+"/v1/check")
			b.ReportMetric(1e9/perSecond, "ns/op")
			b.ReportMetric((metric(b, api, "process_cpu_seconds_total")-before)*1e9/requests, "cpu-ns/op")
			if keys := metric(b, api, "headgate_keys"); keys != stateRules*stateKeys {
				b.Fatalf("the node holds %v counters", keys)
			}
			if state != "" && metric(b, api, "headgate_state_failing") != 0 {
				b.Fatal("the node is not saving")
			}
		})
	}
}

func callAPI(b *testing.B, method, target, body string) []byte {
	request, _ := http.NewRequestWithContext(b.Context(), method, "http://"+target, strings.NewReader(body))
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		b.Fatal(err)
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode != http.StatusOK {
		b.Fatalf("%s: %v %s", target, err, text)
	}
	return text
}

func metric(b *testing.B, api, name string) float64 {
	match := regexp.MustCompile(`(?m)^` + name + ` (.*)`).FindSubmatch(callAPI(b, "GET", api+"/metrics", ""))
	if match == nil {
		b.Fatalf("no metric %s", name)
	}
	value, _ := strconv.ParseFloat(string(match[1]), 64)
	return value
}
