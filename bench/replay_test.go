package bench

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/headgate/headgate/internal/testenv"
)

const replayLines = 1_000_000

// writeAccessLog writes a combined log of 100 requests a second from 10,000
// clients, a few of which are heavy. A tenth of the lines are up to 2 s out of order.
func writeAccessLog(w io.Writer, lines int) error {
	random := rand.New(rand.NewPCG(1, 2))
	clients := rand.NewZipf(random, 1.1, 10, 9_999)
	start := time.Date(2025, 3, 4, 0, 0, 0, 0, time.UTC)
	out := bufio.NewWriterSize(w, 1<<16)
	for i := range lines {
		second, client := i/100, clients.Uint64()
		if random.IntN(10) == 0 {
			second -= random.IntN(3)
		}
		fmt.Fprintf(out, `198.18.%d.%d - - [%s] "GET /api/items/%d?page=%d HTTP/1.1" 200 %d "https://shop.example/" `+
			`"Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/130.0 Safari/537.36"`+"\n",
			client/256, client%256, start.Add(time.Duration(second)*time.Second).Format("02/Jan/2006:15:04:05 -0700"),
			random.IntN(5000), random.IntN(9), random.IntN(90_000))
	}
	return out.Flush()
}

// replayCommand builds headgate, and returns a maker of commands that replay a log at 60/min for each address.
func replayCommand(b *testing.B) func(log string) *exec.Cmd {
	dir := b.TempDir()
	binary, policy := filepath.Join(dir, "headgate"), filepath.Join(dir, "policy.yaml")
	build := exec.Command("go", "build", "-o", binary, "./cmd/headgate")
	build.Dir = testenv.Root()
	if out, err := build.CombinedOutput(); err != nil {
		b.Fatalf("%v\n%s", err, out)
	}
	if err := os.WriteFile(policy, []byte("version: 1\nrules: [{name: api, key: ip, rate: 60/min}]"), 0o600); err != nil {
		b.Fatal(err)
	}
	return func(log string) *exec.Cmd {
		cmd := exec.Command(binary, "replay", "--json", "--policy", policy, log)
		cmd.Stdout = new(bytes.Buffer)
		return cmd
	}
}

func checkReplayed(b *testing.B, cmd *exec.Cmd, lines int) {
	var result struct{ Requests, Refused, Late int }
	if err := json.Unmarshal(cmd.Stdout.(*bytes.Buffer).Bytes(), &result); err != nil || result.Requests != lines || result.Refused == 0 || result.Late > 0 {
		b.Fatalf("replayed %+v of %d lines: %v", result, lines, err)
	}
}

// BenchmarkReplay runs the whole command and awk '{n[$1]++}' in turn on one
// file, and reports the medians of their wall-clock times.
func BenchmarkReplay(b *testing.B) {
	awk, replay := testenv.Program(b, "awk"), replayCommand(b)
	log, err := os.Create(filepath.Join(b.TempDir(), "access.log"))
	if err != nil {
		b.Fatal(err)
	}
	defer log.Close()
	if err := writeAccessLog(log, replayLines); err != nil {
		b.Fatal(err)
	}
	seconds := func(cmd *exec.Cmd) float64 {
		started := time.Now()
		if err := cmd.Run(); err != nil {
			b.Fatal(err)
		}
		return time.Since(started).Seconds()
	}
	const rounds = 5
	var ours, theirs []float64
	for b.Loop() {
		for range rounds {
			cmd := replay(log.Name())
			ours, theirs = append(ours, seconds(cmd)), append(theirs, seconds(exec.Command(awk, "{n[$1]++}", log.Name())))
			checkReplayed(b, cmd, replayLines)
		}
	}
	slices.Sort(ours)
	slices.Sort(theirs)
	middle := len(ours) / 2
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(ours[middle], "replay-s")
	b.ReportMetric(theirs[middle], "awk-s")
	b.ReportMetric(ours[middle]/theirs[middle], "times-awk")
}

// BenchmarkReplayMemory reports the peak resident memory of a replay that is fed through a pipe.
func BenchmarkReplayMemory(b *testing.B) {
	// A child's rusage would count the memory of this process too.
	if _, err := os.Stat("/proc/self/status"); err != nil {
		b.Skip("needs /proc")
	}
	replay, highWater := replayCommand(b), regexp.MustCompile(`VmHWM:\s*(\d+) kB`)
	for _, lines := range []int{replayLines, 10 * replayLines} {
		b.Run(fmt.Sprint("lines=", lines), func(b *testing.B) {
			var peak float64
			for b.Loop() {
				cmd := replay("-")
				in, err := cmd.StdinPipe()
				if err == nil {
					err = cmd.Start()
				}
				if err == nil {
					err = writeAccessLog(in, lines)
				}
				if err != nil {
					b.Fatal(err)
				}
				status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", cmd.Process.Pid))
				in.Close()
				if err := cmd.Wait(); err != nil {
					b.Fatal(err)
				}
				checkReplayed(b, cmd, lines)
				peak, _ = strconv.ParseFloat(string(highWater.FindSubmatch(status)[1]), 64)
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(peak/1024, "peak-MiB")
		})
	}
}
