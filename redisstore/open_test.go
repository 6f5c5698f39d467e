package redisstore_test

import (
	"strings"
	"testing"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/limits"
	"github.com/headgate/headgate/internal/redistest"
	"github.com/headgate/headgate/internal/storetest"
	"github.com/headgate/headgate/internal/testenv"
	"github.com/headgate/headgate/redisstore"
)

func TestBadURLsGetAnErrorWithoutThePassword(t *testing.T) {
	for url, want := range map[string]string{
		"127.0.0.1:6379":                                     "must be like",
		"http://:hunter2@127.0.0.1":                          "must be like",
		"redis://:hunter2%zz@127.0.0.1":                      "percent-encoded",
		"redis://u:hunter2/x@127.0.0.1":                      "percent-encoded",
		"redis://u:1/hunter2@127.0.0.1":                      "percent-encoded",
		"redis://u:1?hunter2@127.0.0.1":                      "percent-encoded",
		"redis://u:hunter2#x@127.0.0.1":                      "percent-encoded",
		"redis://:hunter2@127.0.0.1:1,127.0.0.1:2":           "redis+cluster",
		"redis://:hunter2@127.0.0.1/first":                   "database",
		"redis://:hunter2@127.0.0.1?colour=red":              "colour",
		"redis://:hunter2@127.0.0.1?ca_file=ca.pem":          "rediss",
		"rediss://:hunter2@127.0.0.1?ca_file=absent.pem":     "absent.pem",
		"redis+sentinel://:hunter2@127.0.0.1:1,127.0.0.1:2":  "names its primary",
		"redis+proxy://:hunter2@127.0.0.1:1,127.0.0.1:2":     "one address",
		"redis+proxy://:hunter2@127.0.0.1:1/3":               "redis_db",
		"redis://:hunter2@127.0.0.1?server_name=a":           "rediss",
		"rediss://:hunter2@127.0.0.1?skip_verify=perhaps":    "true or false",
		"rediss://:hunter2@127.0.0.1?skip_verify_name=true":  "needs ca_file",
		"redis+cluster://:hunter2@127.0.0.1:1,127.0.0.1:2/3": "database 0",
	} {
		if _, err := redisstore.Open(url, redisstore.Options{}); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: %v; want an error with %q", url, err, want)
		}
	}
	if _, err := redisstore.Open("redis://127.0.0.1:1", redisstore.Options{Prefix: "a{b}"}); err == nil {
		t.Error("a prefix with braces was accepted")
	}
}

// documentedACL is the rule that the manual gives, as a line of redis.conf.
func documentedACL(t *testing.T) string {
	rule := strings.TrimPrefix(testenv.Example(t, "docs/redis.md", "acl"), "ACL SETUSER ")
	return "user " + strings.Join(strings.Fields(rule), " ")
}

func TestTheDocumentedACLUserIsEnough(t *testing.T) {
	t.Parallel()
	server, cluster := redistest.Start(t, documentedACL(t)), redistest.StartCluster(t, documentedACL(t))
	for _, url := range []string{server.URL(), cluster.URL()} {
		limiter, clock := storetest.NewLimiter(t, open(t, strings.Replace(url, "://", "://headgate:PASSWORD@", 1), redisstore.Options{}))
		for _, algorithm := range limits.Algorithms {
			limit := storetest.Limit(algorithm, "a", 100, time.Minute)
			for range 20 {
				clock.Advance(5 * time.Second)
				r, d, _ := limiter.Reserve(t.Context(), limit.For("k"), headgate.Concurrency("slots", 1).For("k"))
				must(t, d.Err)
				must(t, r.Settle(t.Context()))
			}
			must(t, limiter.Reset(t.Context(), limit, "k"))
		}
	}
	for _, s := range append(cluster.Nodes(), server) {
		if denied := s.Do("acl", "log").([]any); len(denied) > 0 {
			t.Errorf("denied: %v", denied)
		}
	}
	wrong := newNode(t, "redis://headgate:hunter2@"+server.Addr).Allow(t.Context(), roomy, "k")
	expect(t, "a wrong password", wrong.Degraded() && !strings.Contains(wrong.Err.Error(), "hunter2"), true)
}
