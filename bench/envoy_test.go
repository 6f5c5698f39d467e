package bench

import (
	"encoding/json"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/procfs"

	"github.com/headgate/headgate/internal/redistest"
	"github.com/headgate/headgate/internal/testenv"
)

const (
	envoyRounds    = 9
	envoyRoundTime = 1500 * time.Millisecond
	envoyConfig    = "{domain: bench, descriptors: [{key: key, rate_limit: {unit: minute, requests_per_unit: 1000000000}}]}"
)

// BenchmarkEnvoy compares the CPU that a call costs Headgate and Redis together
// with what it costs a gRPC server that does nothing. The load is rlsload's
// default: 64 callers and 10,000 keys. Short rounds alternate, because a shared
// machine's speed drifts, and each figure is their median. A first
// round, which warms the servers up, is not counted.
func BenchmarkEnvoy(b *testing.B) {
	dir := b.TempDir()
	rlsload, headgate := filepath.Join(dir, "rlsload"), filepath.Join(dir, "headgate")
	for _, build := range [][]string{{"build", "-o", rlsload, "./cmd/rlsload"}, {"build", "-C", "..", "-o", headgate, "./cmd/headgate"}} {
		if output, err := exec.Command("go", build...).CombinedOutput(); err != nil {
			b.Fatalf("%v\n%s", err, output)
		}
	}
	config := filepath.Join(dir, "bench.yaml")
	if err := os.WriteFile(config, []byte(envoyConfig), 0o600); err != nil {
		b.Fatal(err)
	}
	redis, idleAddress, address, api := redistest.Start(b), testenv.FreeAddr(b), testenv.FreeAddr(b), testenv.FreeAddr(b)
	idlePID := startEnvoyService(b, rlsload, "-idle", idleAddress)
	pid := startEnvoyService(b, headgate, "serve", "--listen=off", "--api", api, "--grpc", address, "--envoy-config", config, "--redis", redis.URL())
	loadEnvoyService(b, rlsload, idleAddress)
	loadEnvoyService(b, rlsload, address)

	figures := map[string][]float64{}
	note := func(unit string, value float64) { figures[unit] = append(figures[unit], value) }
	for b.Loop() {
		for range envoyRounds {
			idle, ours := loadEnvoyService(b, rlsload, idleAddress, idlePID), loadEnvoyService(b, rlsload, address, pid, redis.PID())
			total := ours.microsPerCall[0] + ours.microsPerCall[1]
			note("idle-µs/call", idle.microsPerCall[0])
			note("idle-calls/s", idle.PerSecond)
			note("server-µs/call", ours.microsPerCall[0])
			note("redis-µs/call", ours.microsPerCall[1])
			note("total-µs/call", total)
			note("times-idle", total/idle.microsPerCall[0])
			note("calls/s", ours.PerSecond)
			note("p99-ms", ours.P99/1e6)
		}
	}
	wantEveryCallOnRedis(b, api)
	for unit, values := range figures {
		slices.Sort(values)
		b.ReportMetric(values[len(values)/2], unit)
	}
	b.Logf("times-idle, from best to worst: %.2f", figures["times-idle"])
	b.ReportMetric(0, "ns/op")
}

type envoyLoad struct {
	OK, Failed float64
	OverLimit  float64 `json:"over_limit"`
	PerSecond  float64 `json:"per_second"`
	P99        float64 `json:"p99_ns"`

	microsPerCall []float64 // of CPU, for each process
}

func startEnvoyService(b *testing.B, program string, args ...string) (pid int) {
	server := exec.CommandContext(b.Context(), program, args...)
	testenv.EndWithParent(server)
	if err := server.Start(); err != nil {
		b.Fatal(err)
	}
	b.Cleanup(func() { _ = server.Wait() }) // the context has killed it
	return server.Process.Pid
}

// loadEnvoyService runs one round, and measures the processes that serve it.
func loadEnvoyService(b *testing.B, rlsload, address string, pids ...int) (load envoyLoad) {
	var before []float64
	for _, pid := range pids {
		before = append(before, processMicros(b, pid))
	}
	output, err := exec.Command(rlsload, "-json", "-duration", envoyRoundTime.String(), address).CombinedOutput()
	if err != nil || json.Unmarshal(output, &load) != nil || load.Failed+load.OverLimit > 0 {
		b.Fatalf("rlsload: %v\n%s", err, output)
	}
	for i, pid := range pids {
		load.microsPerCall = append(load.microsPerCall, (processMicros(b, pid)-before[i])/load.OK)
	}
	return load
}

// wantEveryCallOnRedis rules out calls that the cheaper failure mode answered.
func wantEveryCallOnRedis(b *testing.B, api string) {
	response, err := http.Get("http://" + api + "/metrics")
	if err != nil {
		b.Fatal(err)
	}
	defer response.Body.Close()
	if page, err := io.ReadAll(response.Body); err != nil || !strings.Contains(string(page), "\nheadgate_envoy_degraded_calls_total 0\n") {
		b.Fatalf("Redis did not answer every call in time; the machine is too busy to measure (%v)", err)
	}
}

// processMicros is the CPU time that a process has used so far.
func processMicros(b *testing.B, pid int) float64 {
	process, err := procfs.NewProc(pid)
	if err != nil {
		b.Skipf("CPU time is read from Linux's /proc: %v", err)
	}
	stat, err := process.Stat()
	if err != nil {
		b.Fatal(err)
	}
	return stat.CPUTime() * 1e6
}
