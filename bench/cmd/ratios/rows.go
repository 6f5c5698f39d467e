package main

import (
	"fmt"
	"math"
)

// row compares two figures, each a pattern whose lowest median is taken. With
// no peer, the figure itself meets the target.
type row struct {
	title      string
	ours, peer string
	// atLeast is for peer / ours; otherwise atMost is for ours / peer.
	atLeast, atMost float64
}

// noTarget is the atLeast of a row whose ratio is shown but has no target.
const noTarget = math.SmallestNonzeroFloat64

const inProcessPeers = "(go-limiter|x-time-rate|throttled|ulule|httprate)"

var keyCounts = map[string]string{"1": "1 key", "10000": "10,000 keys", "1000000": "1,000,000 keys"}

func inProcess(keys, algorithm, callers string, atLeast float64) row {
	figure := func(who string) string { return "Memory/keys=" + keys + "/" + who + "/" + callers + " ns/op" }
	return row{fmt.Sprintf("In process, %s, %s, %s (ns)", keyCounts[keys], callers, algorithm), figure(algorithm), figure(inProcessPeers), atLeast, 0}
}

func onRedis(title, load, algorithm, unit string, atLeast float64) row {
	return row{title, load + "/" + algorithm + " " + unit, load + "/redis_rate " + unit, atLeast, 0}
}

func onPostgres(title, load string, atLeast float64) row {
	return row{title, "Postgres/" + load + "/token_bucket ns/op", "Postgres/" + load + "/upsert ns/op", atLeast, 0}
}

func rows() (all []row) {
	for _, callers := range []string{"serial", "parallel"} {
		all = append(all, inProcess("1", "token_bucket", callers, 1))
		for _, keys := range []string{"10000", "1000000"} {
			all = append(all, inProcess(keys, "token_bucket", callers, 1.5))
			for _, algorithm := range []string{"leaky_bucket", "fixed_window", "sliding_counter"} {
				all = append(all, inProcess(keys, algorithm, callers, 1))
			}
		}
	}
	all = append(all,
		row{title: "Allocations on a known key", ours: "Memory/keys=10000/token_bucket/serial allocs/op"},
		row{title: "Heap for each of 1,000,000 keys (B)", ours: "Heap/keys=1000000/token_bucket B/key", atMost: 64},
		row{title: "Heap for 5,000,000 keys (MiB)", ours: "Heap/keys=5000000/token_bucket MiB", atMost: 256},
		onRedis("Redis, 1 caller (ns)", "Redis/callers=1/keys=10000", "token_bucket", "ns/op", 0.9),
	)
	for _, callers := range []string{"64", "256"} {
		title, load := "Redis, "+callers+" callers", "Redis/callers="+callers+"/keys=10000"
		all = append(all,
			onRedis(title+" (ns)", load, "token_bucket", "ns/op", 4),
			onRedis(title+", Redis's CPU (ns)", load, "token_bucket", "redis-ns/op", 4),
			onRedis(title+", p99 (µs)", load, "token_bucket", "p99-us", 1),
			onRedis(title+", sliding_log (ns)", load, "sliding_log", "ns/op", 2),
		)
	}
	return append(all,
		onRedis("Cluster, 64 callers (ns)", "Cluster/callers=64/keys=10000", "token_bucket", "ns/op", 2),
		onRedis("Redis, 256 callers, one key (ns)", "Redis/callers=256/keys=1", "token_bucket", "ns/op", 20),
		onRedis("Redis with tolerance, 64 callers (ns)", "Redis/callers=64/keys=10000", "tolerant", "ns/op", 20),
		onRedis("Redis with tolerance, 256 callers, one key (ns)", "Redis/callers=256/keys=1", "tolerant", "ns/op", 100),
		row{title: "Calls in 100 that wait, with tolerance and Redis 30 ms away", ours: "Regions/tolerant 30ms-waits/100", atMost: 1},
		row{title: "Scripts for 1,000 calls on a refused key", ours: "Flood scripts/1000", atMost: 1},
		onPostgres("PostgreSQL, 1 caller (ns)", "callers=1/keys=10000", 0.7),
		onPostgres("PostgreSQL, 64 callers (ns)", "callers=64/keys=10000", 3),
		onPostgres("PostgreSQL, 256 callers, one key (ns)", "callers=256/keys=1", 20),
		row{title: "Envoy's service and Redis, CPU over an idle gRPC server's", ours: "Envoy times-idle", atMost: 1.7},
		row{"Proxy, against a stock one with kept connections (ns)", "Proxy/headgate ns/op", "Proxy/stock.* ns/op", 1, 0},
		row{"Proxy with two rules, against nginx's limit_req (ns)", "Proxy/headgate ns/op", "Proxy/nginx ns/op", 0.4, 0},
		row{"Proxy with two rules, against Traefik with no limiter (ns)", "Proxy/headgate ns/op", "Proxy/traefik ns/op", 1, 0},
		row{"Proxy with two rules, against Caddy with no limiter (ns)", "Proxy/headgate ns/op", "Proxy/caddy ns/op", 1, 0},
		row{"A flood that the proxy refuses, against nginx's limit_req (ns)", "ProxyFlood/headgate ns/op", "ProxyFlood/nginx ns/op", 0.45, 0},
		row{"The decision API with two rules, against a net/http handler that does nothing (ns)", "ProxyAPI/headgate ns/op", "ProxyAPI/bare ns/op", noTarget, 0},
		row{"The decision API with --state, 1,000,000 keys, against memory alone (ns)", "State/directory ns/op", "State/memory ns/op", 0.9, 0},
		row{title: "Ready with 1,000,000 saved keys (ms)", ours: "State/directory ready-ms", atMost: 3000},
		row{"Matching 1,000 rules, against 10 (ns)", "PolicyMatch/rules=1000 ns/op", "PolicyMatch/rules=10 ns/op", 0, 3},
		row{"Matching 100,000 overrides by key, against 10 (ns)", "PolicyOverrides/overrides=100000 ns/op", "PolicyOverrides/overrides=10 ns/op", 0, 3},
		row{"A request whose JWT was seen before, against a key in a header (ns)", "PolicyJWT/token ns/op", "PolicyJWT/header ns/op", 0, 1.5},
		row{"Matching with a table of 1,000,000 rows, against 10 (ns)", "PolicyTable/rows=1000000 ns/op", "PolicyTable/rows=10 ns/op", 0, 3},
		row{title: "Replay's time over awk's", ours: "Replay times-awk", atMost: 5},
		row{"Replay's memory at 10,000,000 lines, against 1,000,000 (MiB)", "ReplayMemory/lines=10000000 peak-MiB", "ReplayMemory/lines=1000000 peak-MiB", 0, 1.1},
	)
}

func (s samples) printRows() {
	fmt.Println("\n| Work | Headgate | Best peer | Ratio | Target | Met |\n|---|---|---|---|---|---|")
	for _, r := range rows() {
		ours, measured := s.least(r.ours)
		if !measured {
			continue
		}
		value, peerText, ratioText := ours, "", ""
		if peer, compared := s.least(r.peer); compared {
			if value = ours / peer; r.atLeast > 0 {
				value = peer / ours
			}
			peerText, ratioText = fmt.Sprintf("%.0f", peer), fmt.Sprintf("%.2f", value)
		}
		target, met := fmt.Sprint("≤ ", r.atMost), value <= r.atMost
		if r.atLeast > 0 {
			target, met = fmt.Sprint("≥ ", r.atLeast), value >= r.atLeast
		}
		verdict := map[bool]string{true: "yes", false: "**no**"}[met]
		if r.atLeast == noTarget {
			target, verdict = "", ""
		}
		fmt.Printf("| %s | %.6g | %s | %s | %s | %s |\n", r.title, ours, peerText, ratioText, target, verdict)
	}
}
