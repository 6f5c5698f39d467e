// Package agreement_test runs one table of scenarios through every front end that
// supports them, on every kind of store and through outages. All must give the
// answers that the table states, at the times that it states.
package agreement_test

import (
	"slices"
	"time"

	"github.com/headgate/headgate"
)

// A feature is something that a scenario needs, and that not every front end has.
type feature uint

const (
	severalLimits feature = 1 << iota
	deadlines
	lockouts
	statuses // the front end hears how a request ended
	liveChanges
	concurrency
	fleetShedder
	workerShedder
	failureModes
	policyFields // the front end reads a policy
)

type scenario struct {
	name   string
	needs  feature
	limits []limit
	// fleet and worker are the shedders' capacities, or 0 for none.
	fleet, worker int64
	// onFailure makes the scenario one for outages alone.
	onFailure headgate.FailureMode
	// noOutage makes it one for the other conditions alone.
	noOutage bool
	requests []request
	changes  []change
}

// A limit has a counter for each user, unless it is shared.
type limit struct {
	name, algorithm string
	// perMinute is the rate or, under concurrency, the slots.
	perMinute, queue int64
	shared           bool
	tolerance        string
	// more holds further fields of a policy's rule. $user stands for the user's attribute.
	more string
}

// A request has its times in seconds.
type request struct {
	at   int
	user string
	want answer
	// after is how long it takes to be served or refused.
	after int
	// lasts must not be a multiple of 5, when slots are renewed: the end would wait
	// for the renewal on a mutex, which stops virtual time.
	deadline, lasts int
	status          int // of the response, if not 200
	lateBy          time.Duration
}

// oneAfterAnother repeats a request a millisecond apart. On a cluster, requests at one
// instant see each other's groups half charged.
func oneAfterAnother(n int, r request) []request {
	all := slices.Repeat([]request{r}, n)
	for i := range all {
		all[i].lateBy = time.Duration(i) * time.Millisecond
	}
	return all
}

// A change is a call to the admin API, on a limit or on a user's key under it.
type change struct {
	at                        int
	route, limit, user, terms string
}

type answer string

const (
	served      answer = "served"
	limited     answer = "limited"     // 429
	unavailable answer = "unavailable" // 503
)

// pace gives each user a turn every 10 seconds.
var pace = limit{name: "pace", algorithm: "leaky_bucket", perMinute: 6, queue: 3}

func perUser(name string, perMinute int64, more string) limit {
	return limit{name: name, algorithm: "sliding_log", perMinute: perMinute, more: more}
}

func twoAMinute(algorithm string, roomAt int) scenario {
	return scenario{
		name:   algorithm + " counts each user apart",
		limits: []limit{{name: "api", algorithm: algorithm, perMinute: 2}},
		requests: []request{
			{at: 0, user: "a", want: served}, {at: 1, user: "a", want: served}, {at: 2, user: "a", want: limited},
			{at: 3, user: "b", want: served}, {at: roomAt, user: "a", want: served},
		},
	}
}

var scenarios = []scenario{
	twoAMinute("token_bucket", 31), twoAMinute("fixed_window", 61), twoAMinute("sliding_log", 62), twoAMinute("sliding_counter", 91),
	{
		name: "a refusal under one limit uses up no other", needs: severalLimits,
		limits: []limit{perUser("user", 1, ""), {name: "site", algorithm: "fixed_window", perMinute: 2, shared: true}},
		requests: []request{
			{at: 0, user: "a", want: served}, {at: 1, user: "a", want: limited}, {at: 2, user: "a", want: limited},
			{at: 3, user: "b", want: served}, {at: 4, user: "c", want: limited},
		},
	},
	{
		name: "a tolerance changes no answer of one node", needs: severalLimits, noOutage: true,
		limits: []limit{
			{name: "user", algorithm: "fixed_window", perMinute: 3, tolerance: "50%"},
			{name: "site", algorithm: "sliding_counter", perMinute: 4, shared: true, tolerance: "50%"},
		},
		requests: []request{
			{at: 1, user: "a", want: served}, {at: 3, user: "a", want: served}, {at: 5, user: "a", want: served}, {at: 7, user: "a", want: limited},
			{at: 9, user: "b", want: served}, {at: 11, user: "b", want: limited},
		},
	},
	{
		name: "a soft limit admits until an operator blocks the key", needs: lockouts | liveChanges | severalLimits,
		limits: []limit{{name: "quota", algorithm: "fixed_window", perMinute: 1, more: "soft: true"}, perUser("api", 3, "")},
		requests: []request{
			{at: 1, user: "a", want: served}, {at: 2, user: "a", want: served}, {at: 3, user: "a", want: served}, {at: 4, user: "a", want: limited},
			{at: 5, user: "b", want: served}, {at: 12, user: "b", want: limited},
		},
		changes: []change{{at: 7, route: "block", limit: "quota", user: "b", terms: `"duration_ms": 60000`}},
	},
	{
		name: "deny refuses everything", needs: failureModes, onFailure: headgate.FailClosed,
		limits:   []limit{perUser("api", 5, "")},
		requests: []request{{at: 0, user: "a", want: unavailable}, {at: 1, user: "b", want: unavailable}},
	},
	{
		name: "allow admits everything", needs: failureModes, onFailure: headgate.FailOpen,
		limits:   []limit{perUser("api", 1, "")},
		requests: []request{{at: 0, user: "a", want: served}, {at: 1, user: "a", want: served}},
	},
	{
		name: "allow locks nobody out", needs: failureModes | lockouts, onFailure: headgate.FailOpen,
		limits:   []limit{perUser("login", 1, "count_status: 401, block_for: 1h")},
		requests: []request{{at: 0, user: "a", status: 401, want: served}, {at: 1, user: "a", status: 401, want: served}},
	},

	// Queues.
	{
		name:   "a queue paces, and refuses its overflow",
		limits: []limit{{name: "pace", algorithm: "leaky_bucket", perMinute: 6, queue: 2}},
		requests: []request{
			{at: 0, user: "a", want: served}, {at: 1, user: "a", want: served, after: 9}, {at: 2, user: "a", want: served, after: 18},
			{at: 3, user: "a", want: limited}, {at: 4, user: "b", want: served},
		},
	},
	{
		name: "a turn past the deadline is refused at once and not taken", needs: deadlines,
		limits: []limit{pace},
		requests: []request{
			{at: 0, user: "a", deadline: 15, want: served}, {at: 1, user: "a", deadline: 15, want: served, after: 9},
			{at: 2, user: "a", deadline: 15, want: limited}, {at: 3, user: "a", deadline: 15, want: limited},
			{at: 7, user: "a", deadline: 15, want: served, after: 13},
		},
	},
	{
		name: "a turn past the deadline uses no quota", needs: deadlines | severalLimits,
		limits: []limit{pace, perUser("quota", 2, "")},
		requests: []request{
			{at: 0, user: "a", want: served}, {at: 1, user: "a", deadline: 2, want: limited}, {at: 2, user: "a", deadline: 2, want: limited},
			{at: 3, user: "a", want: served, after: 7}, {at: 25, user: "a", want: limited},
		},
	},

	// Lockouts.
	{
		name: "a refusal starts a lockout", needs: lockouts,
		limits: []limit{perUser("api", 1, "block_for: 65s")},
		requests: []request{
			{at: 0, user: "a", want: served}, {at: 1, user: "a", want: limited}, {at: 2, user: "b", want: served},
			{at: 63, user: "a", want: limited}, {at: 64, user: "b", want: served}, {at: 68, user: "a", want: served},
		},
	},
	{
		name: "wrong passwords start a lockout", needs: lockouts,
		limits: []limit{perUser("login", 2, "count_status: 401, block_for: 65s")},
		requests: []request{
			{at: 0, user: "a", status: 401, want: served}, {at: 1, user: "a", status: 401, want: served}, {at: 2, user: "b", status: 401, want: served},
			{at: 63, user: "a", want: limited}, {at: 64, user: "b", want: served}, {at: 68, user: "a", want: served},
		},
	},
	{
		name: "right passwords do not count", needs: lockouts | statuses,
		limits: []limit{perUser("login", 2, "count_status: 401, block_for: 65s")},
		requests: []request{
			{at: 0, user: "a", want: served}, {at: 1, user: "a", want: served}, {at: 2, user: "a", status: 401, want: served},
			{at: 3, user: "a", want: served}, {at: 4, user: "a", status: 401, want: served}, {at: 63, user: "a", want: limited},
		},
	},
	{
		name: "lockouts rise, and are forgiven", needs: lockouts,
		limits: []limit{perUser("api", 1, "block_for: [65s, 130s], forgive_after: 30s")},
		requests: []request{
			{at: 0, user: "a", want: served}, {at: 1, user: "a", want: limited}, {at: 68, user: "a", want: served}, {at: 69, user: "a", want: limited},
			{at: 190, user: "a", want: limited}, {at: 240, user: "a", want: served}, {at: 241, user: "a", want: limited}, {at: 309, user: "a", want: served},
		},
	},
	{
		name: "wrong passwords earn rising lockouts", needs: lockouts,
		limits: []limit{perUser("login", 1, "count_status: 401, block_for: [65s, 130s]")},
		requests: []request{
			{at: 0, user: "a", status: 401, want: served}, {at: 68, user: "a", status: 401, want: served},
			{at: 190, user: "a", want: limited}, {at: 201, user: "a", want: served},
		},
	},
	{
		name: "an attribute gives the rate", needs: policyFields,
		limits: []limit{perUser("api", 1, "rate_from: !!str $user")},
		requests: []request{
			{at: 0, user: "2", want: served}, {at: 1, user: "2", want: served}, {at: 2, user: "2", want: limited}, {at: 3, user: "0", want: limited},
			{at: 4, user: "x", want: served}, {at: 5, user: "x", want: limited}, {at: 6, user: "unlimited", want: served}, {at: 7, user: "unlimited", want: served},
		},
	},
	{
		name: "a flood leaves a shared limit's last request to another user", needs: policyFields,
		limits: []limit{{name: "vendor", algorithm: "token_bucket", perMinute: 20, shared: true, more: "fair_by: $user"}},
		requests: append(oneAfterAnother(19, request{at: 0, user: "a", want: served}),
			request{at: 1, user: "a", want: limited}, request{at: 2, user: "b", want: served}),
	},
	{
		name: "a folded key has one counter", needs: policyFields,
		limits:   []limit{perUser("api", 1, "fold_key: true")},
		requests: []request{{at: 0, user: "Ann", want: served}, {at: 1, user: "aNN", want: limited}, {at: 2, user: "b", want: served}},
	},
	{
		name: "a short deadline starts no lockout", needs: lockouts | deadlines,
		limits: []limit{{name: "pace", algorithm: "leaky_bucket", perMinute: 6, queue: 3, more: "block_for: 65s"}},
		requests: []request{
			{at: 0, user: "a", want: served}, {at: 1, user: "a", deadline: 2, want: limited}, {at: 2, user: "a", want: served, after: 8},
		},
	},
	{
		name: "a lockout spares those who were queued before it", needs: lockouts,
		limits: []limit{{name: "pace", algorithm: "leaky_bucket", perMinute: 6, queue: 1, more: "block_for: 65s"}},
		requests: []request{
			{at: 0, user: "a", want: served}, {at: 1, user: "a", want: served, after: 9}, {at: 2, user: "a", want: limited},
			{at: 40, user: "a", want: limited},
		},
	},

	// Live changes.
	{
		name: "a block refuses, charges nothing and ends", needs: liveChanges | severalLimits,
		limits:  []limit{perUser("api", 9, ""), perUser("quota", 1, "")},
		changes: []change{{at: 0, route: "block", limit: "api", user: "a", terms: `"duration_ms": 15000`}},
		requests: []request{
			{at: 6, user: "a", want: limited}, {at: 7, user: "b", want: served}, {at: 25, user: "a", want: served},
		},
	},
	{
		name: "an override keeps the count", needs: liveChanges,
		limits:  []limit{perUser("api", 1, "")},
		changes: []change{{at: 2, route: "override", limit: "api", user: "a", terms: `"rate": "2/min"`}},
		requests: []request{
			{at: 0, user: "a", want: served}, {at: 1, user: "a", want: limited}, {at: 10, user: "a", want: served}, {at: 11, user: "a", want: limited},
		},
	},
	{
		name: "a rule in shadow neither refuses nor delays", needs: liveChanges,
		limits:  []limit{{name: "pace", algorithm: "leaky_bucket", perMinute: 6, queue: 1}},
		changes: []change{{at: 0, route: "rule", limit: "pace", terms: `"mode": "shadow"`}},
		requests: []request{
			{at: 6, user: "a", want: served}, {at: 7, user: "a", want: served}, {at: 8, user: "a", want: served},
		},
	},
	{
		name: "a key that is blocked while it waits is refused and refunded", needs: liveChanges | severalLimits,
		limits:  []limit{pace, perUser("quota", 2, "")},
		changes: []change{{at: 2, route: "block", limit: "pace", user: "a", terms: `"duration_ms": 15000`}},
		requests: []request{
			{at: 0, user: "a", want: served}, {at: 1, user: "a", want: limited, after: 9}, {at: 25, user: "a", want: served},
			{at: 40, user: "a", want: limited},
		},
	},
	{
		name: "a block under another rule reaches the queue too", needs: liveChanges | severalLimits,
		limits:   []limit{pace, perUser("quota", 9, "")},
		changes:  []change{{at: 2, route: "block", limit: "quota", user: "a", terms: `"duration_ms": 60000`}},
		requests: []request{{at: 0, user: "a", want: served}, {at: 1, user: "a", want: limited, after: 9}},
	},

	// Shedders and slots.
	{
		name: "a full fleet sheds, uncharged", needs: fleetShedder, fleet: 1,
		limits: []limit{perUser("api", 1, "")},
		requests: []request{
			{at: 0, user: "a", lasts: 4, want: served}, {at: 1, user: "b", want: unavailable}, {at: 7, user: "b", want: served},
		},
	},
	{
		name: "waiting holds no slot of the fleet", needs: fleetShedder, fleet: 2,
		limits: []limit{pace},
		requests: []request{
			{at: 0, user: "a", want: served}, {at: 1, user: "a", want: served, after: 9}, {at: 2, user: "a", want: served, after: 18},
			{at: 3, user: "a", want: served, after: 27}, {at: 4, user: "b", want: served},
		},
	},
	{
		name: "a request holds a slot of the fleet from its turn to its end", needs: fleetShedder, fleet: 1,
		limits: []limit{pace},
		requests: []request{
			{at: 0, user: "a", want: served}, {at: 1, user: "a", lasts: 39, want: served, after: 9},
			{at: 12, user: "b", want: unavailable}, {at: 48, user: "b", want: unavailable}, {at: 52, user: "b", want: served},
		},
	},
	{
		name: "a fleet that is full at the turn sheds, and the quota comes back", needs: fleetShedder | severalLimits, fleet: 1,
		limits: []limit{pace, perUser("quota", 2, "")},
		requests: []request{
			{at: 0, user: "a", want: served}, {at: 1, user: "a", want: unavailable, after: 9}, {at: 5, user: "b", lasts: 9, want: served},
			{at: 25, user: "a", want: served}, {at: 40, user: "a", want: limited},
		},
	},
	{
		name: "waiting holds no slot of a concurrency rule", needs: concurrency | severalLimits,
		limits: []limit{pace, {name: "slots", algorithm: "concurrency", perMinute: 1, shared: true}},
		requests: []request{
			{at: 0, user: "a", want: served}, {at: 1, user: "a", lasts: 14, want: served, after: 9}, {at: 2, user: "a", want: limited, after: 18},
			{at: 4, user: "b", want: served}, {at: 15, user: "c", want: limited}, {at: 27, user: "c", want: served},
		},
	},
	{
		name: "a busy worker sheds", needs: workerShedder, worker: 1,
		limits: []limit{perUser("api", 9, "")},
		requests: []request{
			{at: 0, user: "a", lasts: 9, want: served}, {at: 5, user: "b", want: unavailable}, {at: 20, user: "b", want: served},
		},
	},
	{
		name: "waiting does not keep a worker busy", needs: workerShedder, worker: 1,
		limits: []limit{pace},
		requests: []request{
			{at: 0, user: "a", want: served}, {at: 1, user: "a", lasts: 8, want: served, after: 9},
			{at: 7, user: "b", want: served}, {at: 15, user: "c", want: unavailable},
		},
	},
	{
		name: "a worker that is shedding at the turn sheds", needs: workerShedder, worker: 1,
		limits: []limit{pace},
		requests: []request{
			{at: 0, user: "a", want: served}, {at: 1, user: "a", want: unavailable, after: 9}, {at: 2, user: "b", lasts: 14, want: served},
		},
	},
}
