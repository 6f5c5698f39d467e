package ops

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/headgate/headgate/internal/redistest"
	"github.com/headgate/headgate/internal/testenv"
)

const formatPage = "docs/redis-format-operations.md"

// samples are values that a release stored in a list. They must stay readable
// for good: add to them, and never change them.
func samples(t *testing.T, list string) []string {
	return strings.Split(strings.TrimSpace(testenv.Read(t, "internal/ops/testdata/"+list+".jsonl")), "\n")
}

func rewritten[T any](t *testing.T, list string) {
	for shown := range strings.Lines(testenv.Example(t, formatPage, list)) {
		if !slices.Contains(samples(t, list), strings.TrimSpace(shown)) {
			t.Errorf("%s shows what is not a sample of %s: %s", formatPage, list, shown)
		}
	}
	for _, sample := range samples(t, list) {
		var value T
		if err := json.Unmarshal([]byte(sample), &value); err != nil || encode(value) != sample {
			t.Errorf("%s: %v\nread  %s\nwrote %s", list, err, sample, encode(value))
		}
	}
}

func TestValuesAreWrittenAsTheManualShows(t *testing.T) {
	rewritten[Change](t, "changes")
	rewritten[Action](t, "audit")
	rewritten[Node](t, "nodes")
	rewritten[History](t, "traffic")
	rewritten[topReport](t, "top")
}

func TestStoredSamplesOpenWithTheListedCommands(t *testing.T) {
	t.Parallel()
	commands := strings.TrimSpace(testenv.Example(t, formatPage, "acl"))
	server := redistest.Start(t, "user lists on >secret ~headgate:* "+commands)
	now := time.Now()
	dated := strings.NewReplacer("2026-03-03T09", "2126-03-03T09", "354471120", fmt.Sprint(now.Unix()/5), "29539260", fmt.Sprint(now.Unix()/60))
	put := func(list, name, value string) {
		server.Do("hset", "headgate:1:{list:"+list+"}", "", "a revision", name, "1772355600000 4928202000000 "+dated.Replace(value))
		server.Do("zadd", "headgate:1:{list:"+list+"}:expiry", 4928202000000, name)
	}
	const digest = "arnx6499M4j0-dWG9m6Z_Q"
	for i, name := range []string{"override api " + digest, "block monthly " + digest, "mode *", "block * 203.0.113.0/24"} {
		put("changes", name, samples(t, "changes")[i])
	}
	put("changes", "mode undone", "")
	put("changes", "mode later", `{"kind":"mode","rule":"later","mode":"off","ends":"2126-01-01T00:00:00Z","added":1}`)
	put("changes", "throttle api", `{"kind":"throttle","rule":"api"}`)
	for _, list := range []string{"audit", "nodes", "traffic", "top"} {
		put(list, "n1", samples(t, list)[0])
	}

	a, _ := onRedis(t, "redis://lists:secret@"+server.Addr)
	mustSync(t, a)
	var effects []string
	for _, c := range a.Changes() {
		effects = append(effects, c.Rule+": "+c.Effect())
	}
	if want := []string{"*: blocked", "monthly: blocked", "*: shadow", "api: 50/s, burst 500", "later: off"}; !slices.Equal(effects, want) {
		t.Errorf("in force: %q, want %q", effects, want)
	}
	if got := a.Snapshot().OnKey("api", "k1", apiLimit).Limit.Capacity(); got != 500 {
		t.Errorf("k1 has a burst of %d", got)
	}
	testenv.Await(t, "the reports to be read", func() bool {
		actions, _ := a.Actions(t.Context())
		nodes, _ := a.Nodes(t.Context())
		traffic, _ := a.Traffic(t.Context())
		keys, _ := a.Top(t.Context())
		return len(actions) == 1 && len(RulesOf(nodes)) == 1 && slices.Contains(traffic.Rules["api"]["refused"], 7) &&
			len(keys) == 1 && keys[0].Refusals() == 9 && keys[0].Is(a.Subject(counter("api", "k1")))
	})

	// An expired record and a full list take a post through every command.
	server.Do("zadd", "headgate:1:{list:audit}:expiry", 1, "expired")
	for range auditList.Most {
		a.Audit(Action{Action: "reset"})
	}
	testenv.Await(t, "the audit to be stored, and bounded", func() bool {
		return server.Do("hlen", "headgate:1:{list:audit}") == int64(auditList.Most+1) && server.Do("pttl", "headgate:1:{list:audit}:expiry").(int64) > 0
	})
}
