package httplimit_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/headgate/headgate"
)

func TestTIsTheWaitForOneMoreUnit(t *testing.T) {
	for algorithm, waits := range map[string][2]int{
		"token_bucket": {30, 10}, "fixed_window": {50, 30}, "sliding_log": {60, 40}, "sliding_counter": {110, 60},
	} {
		t.Run(algorithm, func(t *testing.T) {
			onEachStore(t, func(_ *testing.T, s *site) {
				s.serve("rules: [{name: a, rate: 2/min, algorithm: "+algorithm+"}]", answer)
				s.at(10*time.Second).send("GET /").want(200, fmt.Sprintf(`RateLimit: "a";r=1;t=%d`, waits[0]))
				s.at(30*time.Second).send("GET /").want(200, fmt.Sprintf(`RateLimit: "a";r=0;t=%d`, waits[1]))
				s.at(time.Duration(30+waits[1]-1) * time.Second).send("GET /").want(429)
				s.at(time.Duration(30+waits[1]) * time.Second).send("GET /").want(200)
			})
		})
	}
}

func TestTAfterABurst(t *testing.T) {
	const rules = "rules: [{name: a, rate: 60/min, burst: 10}]"
	s := memorySite(t, rules)
	for r := 9; r >= 0; r-- {
		s.send("GET /").want(200, fmt.Sprintf(`RateLimit: "a";r=%d;t=1`, r))
	}
	share := newSite(t, headgate.Config{Nodes: 5}).serve(rules, answer)
	share.send("GET /").want(200, `RateLimit: "a";r=1;t=5`)
	share.send("GET /").want(200, `RateLimit: "a";r=0;t=5`)
}
