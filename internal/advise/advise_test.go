package advise

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/accesslog"
	"github.com/headgate/headgate/internal/limits"
	"github.com/headgate/headgate/internal/replay"
	"github.com/headgate/headgate/internal/rules"
)

func rateOf(t *testing.T, text string) *headgate.Rate {
	t.Helper()
	rate, err := headgate.ParseRate(text)
	if err != nil {
		t.Fatal(err)
	}
	return &rate
}

func logsOf(text string) replay.Logs {
	return replay.Logs{Paths: []string{accesslog.Stdin}, Options: accesslog.Options{Stdin: strings.NewReader(text)}}
}

func evidenceOf(text string) Evidence {
	return Evidence{Logs: logsOf(text), Goal: Goal{Share: 99, Headroom: 50}, Options: replay.Options{ShowKeys: true}}
}

func TestAnswersLeadToAnAlgorithmAndARuleThatLoads(t *testing.T) {
	of := func(purposes ...Purpose) []Purpose { return purposes }
	for _, c := range []struct {
		answers        Answers
		want, conflict string
	}{
		{Answers{}, tokenBucket, ""},
		{Answers{Bursts: new(true), MemoryPerClient: 100}, tokenBucket, ""},
		{Answers{Steady: true}, leakyBucket, ""},
		{Answers{Steady: true, Burst: 1}, leakyBucket, ""},
		{Answers{Exact: true}, slidingLog, ""},
		{Answers{Bursts: new(false)}, slidingCounter, ""},
		{Answers{Simple: true}, fixedWindow, ""},
		{Answers{Purposes: of(PublicAPI)}, tokenBucket, ""},
		{Answers{Purposes: of(Internal)}, slidingCounter, ""},
		{Answers{Purposes: of(Vendor)}, leakyBucket, ""},
		{Answers{Purposes: of(Audited)}, slidingLog, ""},
		{Answers{Purposes: of(CalendarQuota)}, fixedWindow, ""},
		{Answers{Purposes: of(Billed), Rate: rateOf(t, "1000/month")}, fixedWindow, "there it is exact"},
		{Answers{Purposes: of(Billed), Simple: true}, slidingLog, "must never be a billed rate"},
		{Answers{Purposes: of(Billed), Simple: true, MemoryPerClient: 100}, slidingCounter, "must never be a billed rate"},
		{Answers{Purposes: of(Vendor, UserFacing), Steady: true}, tokenBucket, "a queue would turn overload into slow pages"},
		{Answers{Exact: true, MemoryPerClient: 100}, slidingCounter, "memory wins"},
		{Answers{Exact: true, Rate: rateOf(t, "20000000/hour")}, slidingCounter, "a log cannot hold 20,000,000"},
		{Answers{Exact: true, Steady: true}, leakyBucket, `"steady output" wins: only a queue`},
		{Answers{Purposes: of(Audited), MemoryPerClient: 100}, slidingLog, "an audit needs every request"},
		{Answers{MemoryPerClient: 8}, tokenBucket, "no algorithm takes less"},
	} {
		c.answers.Selection = replay.Selection{Key: []string{"ip", "user"}, Paths: []string{"/a/{id}/b: *"}, TrustedProxies: []string{"::1"}}
		advice, err := Advise(t.Context(), c.answers, Evidence{})
		if err != nil {
			t.Fatalf("%+v: %v", c.answers, err)
		}
		conflicts := strings.Join(advice.Conflicts, "\n")
		if advice.Algorithm != c.want || (c.conflict == "") != (conflicts == "") || !strings.Contains(conflicts, c.conflict) || advice.Trap == "" {
			t.Errorf("%+v: got %s, %q; want %s, %q", c.answers, advice.Algorithm, conflicts, c.want, c.conflict)
		}
		if policy, err := rules.Parse("advice", []byte(advice.Policy)); err != nil || policy.Rules[0].Limit.Algorithm() != c.want {
			t.Errorf("%v in\n%s", err, advice.Policy)
		}
	}
}

// A client that tries at every millisecond, starting in a window's last one, does as well as any can.
func TestTheWorstBurstIsWhatAGreedyClientGets(t *testing.T) {
	for _, algorithm := range limits.Algorithms {
		limit, err := build(algorithm, headgate.Per(10, time.Second), 25)
		if err != nil {
			t.Fatal(err)
		}
		var clock replay.Clock
		limiter := clock.NewLimiter()
		defer limiter.Close()
		var through int64
		for at := int64(999_000); at < 1_999_000; at += 1000 {
			clock.Set(at)
			for d := limiter.Allow(t.Context(), limit, ""); d.Allowed; d = limiter.Allow(t.Context(), limit, "") {
				if at+d.Delay.Microseconds() < 1_999_000 {
					through++
				}
			}
		}
		if stated, _ := worstBurst(limit, "request"); stated != through {
			t.Errorf("%s: stated %d, yet %d went through", algorithm, stated, through)
		}
	}
}

// The proposal is checked by replaying the rule that it prints, and that rule with one unit less.
func TestTheProposalIsTheLowestThatSparesTheShare(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		log, at := "time,key,cost\n", int64(1_741_083_600_000)
		for range rapid.IntRange(1, 60).Draw(rt, "requests") {
			at += rapid.Int64Range(0, 20_000).Draw(rt, "gap")
			log += fmt.Sprintf("%d,k%d,%d\n", at, rapid.IntRange(0, 4).Draw(rt, "key"), rapid.IntRange(1, 3).Draw(rt, "cost"))
		}
		answers := rapid.SampledFrom([]Answers{{}, {Steady: true}, {Simple: true}, {Exact: true}, {Bursts: new(false)}}).Draw(rt, "answers")
		answers.Selection.Key = []string{"key"}
		share := rapid.SampledFrom([]float64{50, 80, 100}).Draw(rt, "share")
		advice, err := Advise(t.Context(), answers, Evidence{Logs: logsOf(log), Goal: Goal{Share: share}})
		if err != nil {
			rt.Fatal(err)
		}
		p := advice.Proposal
		replayed := func(text string) (spares bool, refused int64) {
			policy, err := rules.Parse("advice", []byte(text))
			if err != nil {
				rt.Fatal(err)
			}
			r, err := replay.Run(t.Context(), logsOf(log), policy, nil, replay.Options{})
			if err != nil {
				rt.Fatal(err)
			}
			return float64(100*(r.Rules[0].Keys-r.Rules[0].KeysRefused)) >= share*float64(p.Keys), r.Rules[0].Refused
		}
		if spares, refused := replayed(advice.Policy); !spares || refused != p.Refused {
			rt.Fatalf("%+v: a replay refuses %d", p, refused)
		}
		units := rateOf(t, p.Rate).Units()
		for _, lower := range [][2]int64{{units - 1, units - 1}, {units, p.Burst - 1}} {
			limit, err := build(advice.Algorithm, headgate.Per(lower[0], time.Minute), lower[1])
			if err != nil || limit.Capacity() != lower[1] || lower[1] == 0 {
				continue // not a bucket, or nothing is lower
			}
			if spares, _ := replayed(answers.policy(limit, &p.Traffic)); spares {
				rt.Fatalf("%+v: %v would do", p, lower)
			}
		}
	})
}

func TestAProposalLeavesAStatedRateAlone(t *testing.T) {
	log := "time\n" + strings.Repeat("1741083600.5\n", 7)
	advice, err := Advise(t.Context(), Answers{Rate: rateOf(t, "2/s")}, evidenceOf(log))
	if err != nil || advice.Rate != "2/s" || advice.Proposal.Rate != "7/s" || advice.Memory.Clients != 1 {
		t.Errorf("got %+v, %v", advice, err)
	}
}

func TestAskRepeatsAQuestionUntilItsAnswerCanBeRead(t *testing.T) {
	var a Answers
	var out strings.Builder
	if err := a.Ask(strings.NewReader("maybe\n\n No \r\nYES\nmany\n2.5M\n1 kB\nPublic API, audit\n"), &out); err != nil {
		t.Fatal(err)
	}
	got := fmt.Sprint(a.Bursts, a.Steady, a.Exact, a.Clients, a.MemoryPerClient, a.Purposes, a.Rate == nil)
	if got != "<nil> false true 2500000 1000 [public-api audited] true" || strings.Count(out.String(), "How many clients") != 2 {
		t.Errorf("got %s after\n%s", got, out.String())
	}
}
