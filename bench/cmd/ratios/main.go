// Command ratios runs the benchmarks in rounds, so that Headgate and its peers
// meet the same drift in the machine's speed, and prints the ratios of their
// medians beside the targets. Run it in the folder bench.
package main

import (
	"errors"
	"flag"
	"fmt"
	"log"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// suite is benchmarks that run for the same time.
type suite struct {
	name, pattern, time string
	once                bool // it repeats by itself, or does not vary
}

var suites = []suite{
	{"memory", "Memory", "150ms", false},
	{"heap", "Heap", "1x", true},
	{"redis", "Redis|Cluster|Flood", "1500ms", false},
	{"regions", "Regions", "1x", true},
	{"sizes", "RedisMemory", "1x", true},
	{"postgres", "Postgres", "1500ms", false},
	{"envoy", "Envoy", "1x", true},
	{"proxy", "Proxy|ProxyFlood|ProxyAPI", "1x", false},
	{"state", "State", "1x", false},
	{"policy", "PolicyMatch|PolicyOverrides|PolicyTable|PolicyJWT|PolicyMiddleware", "300ms", false},
	{"replay", "Replay|ReplayMemory", "1x", true},
}

// samples holds each figure's values, under its benchmark's name and its unit.
type samples map[string][]float64

func main() {
	rounds := flag.Int("rounds", 9, "how often to run each benchmark")
	only := flag.String("only", "", "run only the suites that match: memory, heap, redis, regions, sizes, postgres, envoy, proxy, state, policy, replay")
	flag.Parse()
	if err := run(*rounds, *only); err != nil {
		log.Fatal(err)
	}
}

func run(rounds int, only string) error {
	wanted, err := regexp.Compile(only)
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "bench")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	binary := filepath.Join(dir, "bench.test")
	if output, err := exec.Command("go", "test", "-c", "-o", binary, ".").CombinedOutput(); err != nil {
		return fmt.Errorf("%w\n%s", err, output)
	}
	all := samples{}
	var failures error
	for _, s := range suites {
		for round := 0; wanted.MatchString(s.name) && round < rounds && (round == 0 || !s.once); round++ {
			log.Printf("%s, round %d", s.name, round+1)
			benchmarks := exec.Command(binary, "-test.run=^$", "-test.bench=^Benchmark("+s.pattern+")$", "-test.benchtime="+s.time)
			benchmarks.Stderr = os.Stderr // a log line within a result's line would hide the result
			output, err := benchmarks.Output()
			if err != nil {
				log.Printf("%s", output)
				failures = errors.Join(failures, fmt.Errorf("%s, round %d: %w", s.name, round+1, err))
			}
			all.read(string(output))
		}
	}
	all.printMedians()
	all.printRows()
	return failures
}

var resultLine = regexp.MustCompile(`(?m)^Benchmark(\S+?)(?:-\d+)?\s+\d+\s+(.+)$`)

func (s samples) read(output string) {
	for _, line := range resultLine.FindAllStringSubmatch(output, -1) {
		for figure := range slices.Chunk(strings.Fields(line[2]), 2) {
			if value, err := strconv.ParseFloat(figure[0], 64); err == nil && len(figure) == 2 {
				name := line[1] + " " + figure[1]
				s[name] = append(s[name], value)
			}
		}
	}
}

// least is the lowest median of the figures that match a pattern.
func (s samples) least(pattern string) (value float64, found bool) {
	matches := regexp.MustCompile("^(?:" + pattern + ")$")
	for name, values := range s {
		if matches.MatchString(name) && (!found || median(values) < value) {
			value, found = median(values), true
		}
	}
	return value, found
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

func (s samples) printMedians() {
	for _, name := range slices.Sorted(maps.Keys(s)) {
		fmt.Printf("%-80s %12.2f   (%.6g to %.6g)\n", name, median(s[name]), slices.Min(s[name]), slices.Max(s[name]))
	}
}
