package advise

import (
	"fmt"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/footprint"
)

const (
	tokenBucket    = "token_bucket"
	leakyBucket    = "leaky_bucket"
	fixedWindow    = "fixed_window"
	slidingLog     = "sliding_log"
	slidingCounter = "sliding_counter"
)

// A Purpose is what a limit is for. A limit may have several.
type Purpose string

// The purposes.
const (
	PublicAPI     Purpose = "public-api"
	Internal      Purpose = "internal"
	Vendor        Purpose = "vendor"
	UserFacing    Purpose = "user-facing"
	Audited       Purpose = "audited"
	Billed        Purpose = "billed"
	CalendarQuota Purpose = "calendar-quota"
)

// Purposes lists every purpose.
var Purposes = []Purpose{PublicAPI, Internal, Vendor, UserFacing, Audited, Billed, CalendarQuota}

// A wish is one of the user's answers, and the algorithm that would suit it.
type wish struct {
	given     bool
	answer    string
	algorithm string
	reason    string
	// strength says why this wish comes before those below it.
	strength string
}

// wishes returns what the answers ask for, strongest first: promises made to
// others, then what the protected system needs, then preferences.
func (a *Answers) wishes(rate headgate.Rate) []wish {
	has := func(p Purpose) bool { return slices.Contains(a.Purposes, p) }
	unit, _ := rate.Calendar()
	const (
		promise = "a promise to a customer comes first"
		need    = "what the protected system needs comes before a preference"
		stated  = "a stated wish comes before a rule of thumb"
		thumb   = "it says more about the traffic"
	)
	bursts, noBursts := a.Bursts != nil && *a.Bursts, a.Bursts != nil && !*a.Bursts
	all := []wish{
		{has(CalendarQuota) || unit == headgate.Month, "a quota sold by the calendar", fixedWindow,
			"A quota that is sold by the calendar is the one case where a fixed window is exact: the window is the thing sold.",
			"no other algorithm follows the calendar, and there it is exact"},
		{has(Audited), "a limit that customers can audit", slidingLog,
			"Customers can check it against their own records: a request is refused only if the last period really holds the full number.", promise},
		{has(Billed), "a billed rate", slidingLog,
			"A rate that is billed must hold in every period, wherever it starts, and only the log counts that exactly.", promise},
		{a.Steady, "steady output", leakyBucket,
			"It queues requests and lets them out evenly, so what is behind it never sees a burst.",
			"only a queue smooths traffic, and what leaves it never exceeds the rate either"},
		{has(Vendor), "calls to a paid vendor", leakyBucket,
			"It queues calls and sends them evenly, so the vendor's own limit is never tripped and short bursts lose nothing.",
			"a queue keeps within the vendor's limit, whichever way the vendor counts"},
		{a.Exact, "an exact limit", slidingLog,
			"It remembers each request, so no period, wherever it starts, holds more than the limit.", need},
		{noBursts, "no bursts above the rate", slidingCounter,
			"It saves up no allowance and has no boundary at which it doubles, and two counters keep it near exact.", need},
		{a.Simple, "the simplest limit", fixedWindow,
			"One count that starts again each period is the easiest to explain, and to check by hand.", stated},
		{bursts && !a.affordsLog(rate), "bursts on little memory", tokenBucket,
			"It lets a client spend what it saved while idle, holds the average to the rate, and costs one small entry whatever the rate.", stated},
		{has(PublicAPI), "a public API", tokenBucket,
			"Clients of a public API come in bursts. It admits those at once, and holds the average to the rate.", thumb},
		{has(Internal), "an internal service", slidingCounter,
			"Between your own services near exact is enough, and it takes two counters with no burst to tune.", thumb},
		{bursts, "bursts are fine", tokenBucket,
			"It lets a client spend what it saved while idle, and holds the average to the rate.", thumb},
		{has(UserFacing), "reads that a person waits for", tokenBucket,
			"It answers at once, and admits the burst of requests that loading a page makes.", thumb},
	}
	return slices.DeleteFunc(all, func(w wish) bool { return !w.given })
}

func (a *Answers) affordsLog(rate headgate.Rate) bool {
	return a.MemoryPerClient == 0 || footprint.Process.Of(slidingLog, 1, rate.Units()) <= a.MemoryPerClient
}

func logHolds(rate headgate.Rate) bool {
	return headgate.SlidingLog("log", headgate.Per(rate.Units(), rate.Period())).Validate() == nil
}

func hasBucket(algorithm string) bool { return algorithm == tokenBucket || algorithm == leakyBucket }

// veto returns why the wish's algorithm cannot be used, or "", and the closest alternative if
// there is one.
func (a *Answers) veto(w wish, rate headgate.Rate) (why string, instead *wish) {
	nearExact := &wish{true, w.answer, slidingCounter,
		"It is near exact on two counters: it weighs the last window's count by how much of it the sliding period still covers.", w.strength}
	switch {
	case w.algorithm == leakyBucket && slices.Contains(a.Purposes, UserFacing):
		return "a person is waiting for these reads, and a queue would turn overload into slow pages", nil
	case w.algorithm != slidingLog:
	case !logHolds(rate):
		return "a log cannot hold " + humanize.Comma(rate.Units()) + " a period", nearExact
	case !a.affordsLog(rate) && !slices.Contains(a.Purposes, Audited):
		return fmt.Sprintf("a full log takes %s a client and the budget is %s, so memory wins",
			bytesText(footprint.Process.Of(slidingLog, 1, rate.Units())), bytesText(a.MemoryPerClient)), nearExact
	}
	return "", nil
}

// choose returns the strongest wish that can be granted, and says what became of the others.
func (a *Answers) choose(rate headgate.Rate) (winner wish, conflicts []string) {
	conflicts = []string{}
	for _, w := range a.wishes(rate) {
		asks := fmt.Sprintf("%q asks for a %s", w.answer, words(w.algorithm))
		why, instead := a.veto(w, rate)
		switch {
		case winner.given && w.algorithm == winner.algorithm:
		case winner.given && w.algorithm == fixedWindow && slices.Contains(a.Purposes, Billed):
			conflicts = append(conflicts, asks+", which must never be a billed rate: it lets twice the rate through across a boundary.")
		case winner.given:
			conflicts = append(conflicts, fmt.Sprintf("%s, but %q wins: %s.", asks, winner.answer, winner.strength))
		case why != "":
			if conflicts = append(conflicts, asks+", but "+why+"."); instead != nil {
				winner = *instead
			}
		default:
			winner = w
		}
	}
	if !winner.given {
		winner = wish{algorithm: tokenBucket, reason: "Nothing calls for another, and it suits most limits: bursts pass at once, and the average holds to the rate."}
	}
	if each := footprint.Process.Of(winner.algorithm, 1, rate.Units()); a.MemoryPerClient > 0 && each > a.MemoryPerClient {
		why := "no algorithm takes less"
		if winner.algorithm == slidingLog {
			why = "an audit needs every request, so that wins"
		}
		conflicts = append(conflicts, fmt.Sprintf("A client may take %s, above the budget of %s, but %s.", bytesText(each), bytesText(a.MemoryPerClient), why))
	}
	return winner, conflicts
}

func words(algorithm string) string { return strings.ReplaceAll(algorithm, "_", " ") }

func bytesText(n int64) string { return humanize.Bytes(uint64(n)) }
