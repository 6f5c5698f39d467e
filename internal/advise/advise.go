// Package advise recommends an algorithm from a few answers and, given logs,
// numbers that would have spared most clients.
package advise

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/dustin/go-humanize"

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
	// WorstBurst is the most requests, or units, of one client that can go through within one period.
	WorstBurst int64  `json:"worst_burst"`
	WorstCase  string `json:"worst_case"`
	Memory     Memory `json:"memory"`
	// Policy is a whole policy file of one rule.
	Policy string `json:"policy"`
	// Next says how to put the policy to use.
	Next     []string  `json:"next"`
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

// Evidence is the logs to propose numbers from. Without any paths there is no proposal.
type Evidence struct {
	Logs    replay.Logs
	Goal    Goal
	Options replay.Options
}

// Advise recommends an algorithm and, if there are logs, numbers for it.
func Advise(ctx context.Context, a Answers, evidence Evidence) (*Advice, error) {
	rate, err := a.rate()
	if err != nil {
		return nil, err
	}
	if err := a.Selection.Validate(); err != nil {
		return nil, err
	}
	advice := &Advice{}
	a.decide(advice, rate)
	limit, err := build(advice.Algorithm, rate, cmp.Or(a.Burst, rate.Units()))
	if err != nil {
		return nil, err
	}

	var traffic *replay.Traffic
	if len(evidence.Logs.Paths) > 0 {
		recording, err := a.Selection.Record(ctx, evidence.Logs, evidence.Options)
		if err != nil {
			return nil, err
		}
		defer recording.Close()
		if limit, err = a.propose(ctx, advice, &search{recording, evidence.Goal, rate}, limit); err != nil {
			return nil, err
		}
		traffic, a.Clients = recording.Traffic, cmp.Or(a.Clients, advice.Proposal.Keys)
	}

	advice.Rate, advice.Memory = limit.Rate().String(), memoryOf(limit, cmp.Or(a.Clients, DefaultClients))
	advice.Policy, advice.Next = a.policy(limit, traffic), a.nextSteps(traffic)
	thing := "request"
	if len(a.measured(traffic).Cost) > 0 {
		thing = "unit"
	}
	advice.WorstBurst, advice.WorstCase = worstBurst(limit, thing)
	return advice, nil
}

// decide sets the advice's algorithm, as it is best at that rate.
func (a *Answers) decide(advice *Advice, rate headgate.Rate) {
	winner, conflicts := a.choose(rate)
	if a.Burst > 0 && !hasBucket(winner.algorithm) {
		conflicts = append(conflicts, fmt.Sprintf("--burst has no effect, since a %s has no bucket.", words(winner.algorithm)))
	}
	advice.Algorithm, advice.Reason, advice.Conflicts, advice.Trap = winner.algorithm, winner.reason, conflicts, traps[winner.algorithm]
}

// propose adds a proposal to the advice, and returns the limit that the advice is about: the stated one, or else the recommended.
func (a *Answers) propose(ctx context.Context, advice *Advice, s *search, stated headgate.Limit) (headgate.Limit, error) {
	algorithm := advice.Algorithm
	f, err := s.fit(ctx, algorithm)
	// Whether a log will do depends on the rate, which is only now known.
	switch tooLarge, is := errors.AsType[logTooLarge](err); {
	case is && a.Rate != nil:
		advice.Conflicts = append(advice.Conflicts, "The logs need a rate that a sliding log cannot hold, so the proposal is a sliding counter.")
		f, err = s.fit(ctx, slidingCounter)
	case is:
		a.decide(advice, tooLarge.rate)
	case err == nil && a.Rate == nil:
		a.decide(advice, f.recommended.Rate())
	}
	if advice.Algorithm != algorithm {
		f, err = s.fit(ctx, advice.Algorithm)
	}
	if err != nil {
		return stated, err
	}

	limit, others := f.recommended, []headgate.Limit(nil)
	if a.Rate != nil {
		limit, others = stated, append(others, stated)
	}
	if advice.Proposal, err = s.propose(ctx, f, others...); err == nil {
		advice.Proposal.Policy = a.policy(f.recommended, s.Traffic)
	}
	return limit, err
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

// worstBurst returns the most that can go through within one period, and how. thing is "request" or "unit".
func worstBurst(limit headgate.Limit, thing string) (int64, string) {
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
	return worst, fmt.Sprintf("%s within one period at %s: %s.", replay.Count(worst, thing), limit.Rate(), how)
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
