package redisstore_test

import (
	"encoding/hex"
	"encoding/json"
	"flag"
	"os"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/limits"
	"github.com/headgate/headgate/internal/redistest"
	"github.com/headgate/headgate/internal/storetest"
	"github.com/headgate/headgate/redisstore"
)

// The samples of a released format never change: a new format gets a new file.
var newSamples = flag.String("write-samples", "", "write samples of the present format to this new file")

// sampleCommand stores one Redis key. Its arguments are in hexadecimal.
type sampleCommand struct {
	Command, Key string
	Arguments    []string
}

var (
	sampleSlots = headgate.Concurrency("slots", 10).WithLease(time.Hour)
	sampleQuota = headgate.FixedWindow("quota", headgate.PerCalendar(100, headgate.Month, time.UTC))
)

func sampleLimit(algorithm string) headgate.Limit {
	return storetest.Limit(algorithm, "api", 100, time.Minute)
}

func TestFormat1Opens(t *testing.T) {
	t.Parallel()
	if *newSamples != "" {
		writeSamples(t, *newSamples)
	}
	server := redistest.Start(t)
	var samples struct {
		Token    string
		Commands []sampleCommand
	}
	text, err := os.ReadFile("testdata/format-1.json")
	must(t, err)
	must(t, json.Unmarshal(text, &samples))
	for _, sample := range samples.Commands {
		command := []any{sample.Command, sample.Key}
		for _, argument := range sample.Arguments {
			decoded, err := hex.DecodeString(argument)
			must(t, err)
			command = append(command, decoded)
		}
		server.Do(command...)
	}
	limiter, clock := storetest.NewLimiter(t, open(t, server.URL(), redisstore.Options{}))
	clock.Set(70 * time.Second)
	// 9 units were charged at each of 55, 56, ... 64 s.
	for algorithm, remaining := range map[string]int64{"token_bucket": 35, "leaky_bucket": 35, "fixed_window": 55, "sliding_log": 10, "sliding_counter": 17} {
		expect(t, algorithm, limiter.Peek(t.Context(), sampleLimit(algorithm), "customer", 1).Remaining, remaining)
	}
	expect(t, "the log's pages", limiter.Peek(t.Context(), sampleLimit("sliding_log"), "customer", 60).RetryAfter, 50*time.Second)
	expect(t, "the block", limiter.Peek(t.Context(), sampleLimit("token_bucket"), "blocked", 1).RetryAfter, 54*time.Second)
	left := func() [2]int64 {
		return [2]int64{limiter.Peek(t.Context(), sampleQuota, "customer", 1).Remaining, limiter.Peek(t.Context(), sampleSlots, "customer", 1).Remaining}
	}
	expect(t, "reserved", left(), [2]int64{40, 7})
	r, err := limiter.Resume(samples.Token)
	must(t, err)
	must(t, r.Settle(t.Context(), sampleQuota.For("customer").WithCost(5)))
	expect(t, "settled", left(), [2]int64{95, 10})

	keyed, clock := storetest.NewLimiter(t, open(t, server.URL(), redisstore.Options{Secret: "sample"}))
	clock.Set(70 * time.Second)
	expect(t, "under a secret", keyed.Peek(t.Context(), sampleQuota, "customer", 1).Remaining, 99)
}

func writeSamples(t *testing.T, file string) {
	server := redistest.Start(t)
	limiter, clock := storetest.NewLimiter(t, open(t, server.URL(), redisstore.Options{}))
	for second := range 10 {
		clock.Set(time.Duration(55+second) * time.Second)
		for _, algorithm := range limits.Algorithms {
			must(t, limiter.Charge(t.Context(), sampleLimit(algorithm), "customer", 9))
		}
	}
	must(t, limiter.Block(t.Context(), sampleLimit("token_bucket"), "blocked", time.Minute))
	r, _, _ := limiter.Reserve(t.Context(), sampleQuota.For("customer").WithCost(60), sampleSlots.For("customer").WithCost(3))
	token, err := r.Handoff(t.Context(), time.Hour)
	must(t, err)
	keyed, _ := storetest.NewLimiter(t, open(t, server.URL(), redisstore.Options{Secret: "sample"}))
	must(t, keyed.Charge(t.Context(), sampleQuota, "customer", 1))

	var commands []sampleCommand
	for _, key := range slices.Sorted(slices.Values(counterKeys(t, server))) {
		sample := sampleCommand{Key: key}
		add := func(command string, arguments ...string) {
			sample.Command = command
			for _, argument := range arguments {
				sample.Arguments = append(sample.Arguments, hex.EncodeToString([]byte(argument)))
			}
		}
		switch server.Do("type", key) {
		case "string":
			add("SET", server.Client.Get(t.Context(), key).Val())
		case "hash":
			for field, value := range server.Client.HGetAll(t.Context(), key).Val() {
				add("HSET", field, value)
			}
		default:
			for _, z := range server.Client.ZRangeWithScores(t.Context(), key, 0, -1).Val() {
				add("ZADD", strconv.FormatFloat(z.Score, 'f', -1, 64), z.Member.(string))
			}
		}
		commands = append(commands, sample)
	}
	text, err := json.MarshalIndent(map[string]any{"Token": token, "Commands": commands}, "", "  ")
	must(t, err)
	must(t, os.WriteFile(file, append(text, '\n'), 0o644))
}
