// Package advise recommends an algorithm from a few answers and, given logs,
// the lowest numbers that would have spared most clients.
package advise

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"go.yaml.in/yaml/v3"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/footprint"
	"github.com/headgate/headgate/internal/limits"
	"github.com/headgate/headgate/internal/replay"
)

// Answers is what the user knows. The zero value of each field means no preference.
type Answers struct {
	Purposes []Purpose
	// Bursts says whether bursts above the rate are fine.
	Bursts                *bool
	Steady, Exact, Simple bool
	Clients               int64
	// MemoryPerClient is in bytes, in process.
	MemoryPerClient int64
	// Rate is proposed from the logs if it is nil, and is an example without them.
	Rate *headgate.Rate
	// Burst is a bucket's capacity; the default is the rate's number.
	Burst     int64
	Selection replay.Selection
}

// Advice is a recommendation.
type Advice struct {
	Algorithm string `json:"algorithm"`
	Reason    string `json:"reason"`
	// Conflicts says which answers lost, and why.
	Conflicts []string `json:"conflicts"`
	Trap      string   `json:"trap"`
	Rate      string   `json:"rate"`
	// WorstBurst is the most requests of one client that can go through within one period.
	WorstBurst int64  `json:"worst_burst"`
	WorstCase  string `json:"worst_case"`
	Memory     Memory `json:"memory"`
	// Policy is a whole policy file of one rule.
	Policy   string    `json:"policy"`
	Proposal *Proposal `json:"proposal,omitempty"`
}

// Memory is what the clients cost, in bytes, when all are at their limit.
type Memory struct {
	Clients     int64 `json:"clients"`
	Process     int64 `json:"process_bytes"`
	ProcessEach int64 `json:"process_bytes_each"`
	Redis       int64 `json:"redis_bytes"`
	RedisEach   int64 `json:"redis_bytes_each"`
}

// The defaults of Answers.
const (
	DefaultClients = 10_000
	exampleUnits   = 100
	exampleQuota   = 100_000
)

// MaxClients keeps the sums of bytes within range.
const MaxClients = 10_000_000_000

var traps = map[string]string{
	tokenBucket: "The burst comes on top of the rate, and every idle client has a full one: after a quiet spell or a restart they can all spend it at once.",
	leakyBucket: "The queue turns overload into waiting. Requests hold connections while they wait, and a long queue serves callers that have already given up.",
	fixedWindow: "A client can spend one allowance as a window ends and another as the next begins, and all refused clients come back at the same instant.",
	slidingLog:  "Memory grows with the rate as well as with the clients, so a high limit on many clients is costly.",
	slidingCounter: "It assumes that the last window's requests were evenly spread. If they came late in it, it admits too many; " +
		"if early, it refuses a client that is within the limit.",
}

// Advise recommends an algorithm. If there are logs it also proposes the lowest
// numbers that would have spared share percent of their clients.
func Advise(ctx context.Context, a Answers, logs replay.Logs, share float64) (*Advice, error) {
	rate, err := a.rate()
	if err != nil {
		return nil, err
	}
	if err := a.Selection.Validate(); err != nil {
		return nil, err
	}
	winner, conflicts := a.choose(rate)
	limit, err := build(winner.algorithm, rate, cmp.Or(a.Burst, rate.Units()))
	if err != nil {
		return nil, err
	}

	var proposal *Proposal
	if len(logs.Paths) > 0 {
		h, err := record(ctx, a.Selection, logs)
		if err != nil {
			return nil, err
		}
		defer h.close()
		proposed, err := h.lowest(ctx, winner.algorithm, rate, share)
		if err == nil && a.Rate == nil {
			// Whether a log is affordable depends on the rate, which is only now known.
			if again, lost := a.choose(proposed.Rate()); again.algorithm != winner.algorithm {
				winner, conflicts = again, lost
				proposed, err = h.lowest(ctx, winner.algorithm, rate, share)
			} else {
				conflicts = lost
			}
			limit = proposed
		}
		if err != nil {
			return nil, err
		}
		if proposal, err = h.propose(ctx, proposed, share); err != nil {
			return nil, err
		}
		proposal.Policy = a.policy(proposed)
		a.Clients = cmp.Or(a.Clients, proposal.Keys)
	}

	advice := &Advice{
		Algorithm: winner.algorithm, Reason: winner.reason, Conflicts: conflicts, Trap: traps[winner.algorithm],
		Rate: limit.Rate().String(), Memory: memoryOf(limit, cmp.Or(a.Clients, DefaultClients)), Policy: a.policy(limit), Proposal: proposal,
	}
	advice.WorstBurst, advice.WorstCase = worstBurst(limit)
	return advice, nil
}

func (a *Answers) rate() (headgate.Rate, error) {
	quota := slices.Contains(a.Purposes, CalendarQuota)
	switch {
	case a.Rate == nil && quota:
		return headgate.PerCalendar(exampleQuota, headgate.Month, time.UTC), nil
	case a.Rate == nil:
		return headgate.Per(exampleUnits, time.Minute), nil
	case a.Rate.Units() == 0:
		return *a.Rate, fmt.Errorf("a rate of %s refuses everything, under any algorithm", a.Rate)
	}
	if unit, _ := a.Rate.Calendar(); quota && unit == 0 {
		return *a.Rate, fmt.Errorf("a calendar quota is per day, week or month, found %s", a.Rate)
	}
	return *a.Rate, nil
}

// build makes a limit whose bucket, if it has one, holds burst.
func build(algorithm string, rate headgate.Rate, burst int64) (headgate.Limit, error) {
	return limits.Build(algorithm, "api", rate, burst, burst-1)
}

func memoryOf(limit headgate.Limit, clients int64) Memory {
	process := footprint.Process.Of(limit.Algorithm(), 1, limit.Capacity())
	redis := footprint.Redis.Of(limit.Algorithm(), 1, limit.Capacity())
	return Memory{clients, clients * process, process, clients * redis, redis}
}

// worstBurst returns the most requests of cost 1 that can go through within one period, and how.
func worstBurst(limit headgate.Limit) (int64, string) {
	n, capacity := limit.Rate().Units(), limit.Capacity()
	worst, how := n, "never more, though all of them may come at once"
	switch limit.Algorithm() {
	case tokenBucket:
		worst, how = capacity+n-1, fmt.Sprintf("%s at once after idling, then the refill", humanize.Comma(capacity))
	case leakyBucket:
		how = fmt.Sprintf("one at a time; it accepts %s at once, and the last of them waits %s", humanize.Comma(capacity), longestWait(limit))
	case fixedWindow:
		worst, how = 2*n, fmt.Sprintf("%[1]s as one window ends and %[1]s as the next begins, an instant apart", humanize.Comma(n))
	case slidingCounter:
		worst, how = 2*n-1, fmt.Sprintf("%s as one window ends, then the rest as their weight fades through the next", humanize.Comma(n))
	}
	return worst, fmt.Sprintf("%s within one period at %s: %s.", humanize.Comma(worst), limit.Rate(), how)
}

// longestWait is the time that a full queue takes to drain, rounded up to a round unit.
func longestWait(limit headgate.Limit) time.Duration {
	wait := float64(limit.Rate().Period()) * float64(limit.Capacity()-1) / float64(limit.Rate().Units())
	unit := time.Second
	if wait < float64(unit) {
		unit = time.Millisecond
	}
	return time.Duration(math.Ceil(wait/float64(unit))) * unit
}

func (a *Answers) policy(limit headgate.Limit) string {
	var out strings.Builder
	line := func(format string, args ...any) { fmt.Fprintf(&out, format+"\n", args...) }
	line("version: 1")
	if proxies := a.Selection.TrustedProxies; len(proxies) > 0 {
		line("trusted_proxies: %s", flow(proxies))
	}
	line("rules:\n  - name: %s", limit.Name())
	if paths := a.Selection.Paths; len(paths) > 0 {
		line("    match:\n      path: %s", flow(paths))
	}
	if key := a.Selection.KeyAttributes(); len(key) > 0 {
		line("    key: %s", flow(key))
	}
	line("    algorithm: %s\n    rate: %s", limit.Algorithm(), limit.Rate())
	switch limit.Algorithm() {
	case tokenBucket:
		line("    burst: %d", limit.Capacity())
	case leakyBucket:
		if line("    queue: %d", limit.Capacity()-1); limit.Capacity() > 1 {
			line("    max_delay: %s", longestWait(limit))
		}
	}
	return out.String()
}

// flow writes a value, or a list of several, as one line of YAML.
func flow(values []string) string {
	list := &yaml.Node{Kind: yaml.SequenceNode, Style: yaml.FlowStyle}
	for _, value := range values {
		list.Content = append(list.Content, &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: value})
	}
	if len(values) == 1 {
		list = list.Content[0]
	}
	text, _ := yaml.Marshal(list) // strings always can be
	return strings.TrimSpace(string(text))
}
