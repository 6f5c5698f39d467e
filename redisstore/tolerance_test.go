package redisstore_test

import (
	"testing"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/redistest"
	"github.com/headgate/headgate/internal/store"
	"github.com/headgate/headgate/internal/testenv"
	"github.com/headgate/headgate/redisstore"
)

var tolerantQuota = headgate.FixedWindow("quota", headgate.Per(100, forever)).WithTolerance(0.1)

// tolerantNode returns once the node knows that one server holds every key.
func tolerantNode(t *testing.T, server *redistest.Server) (*headgate.Limiter, *redisstore.Store) {
	redis := open(t, server.URL(), redisstore.Options{})
	limiter := newLimiter(t, headgate.Config{Store: redis, Timeout: time.Minute})
	shared := store.SharedOf(limiter)
	testenv.Await(t, "the survey", func() bool { return shared.KnowsFleet() && shared.SpansKeys() })
	return limiter, redis
}

func awaitUnreported(t *testing.T, limiter *headgate.Limiter, units int64) {
	t.Helper()
	testenv.Await(t, "the reports", func() bool { return limiter.Stats().Unreported == units })
}

func TestAFullServerTakesTheReportsOfTheKeysThatItHas(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	limiter, _ := tolerantNode(t, server)
	admittedOf(t, limiter, tolerantQuota, "customer", 1)
	awaitUnreported(t, limiter, 0)

	server.Do("config", "set", "maxmemory", 1)
	admittedOf(t, limiter, tolerantQuota, "customer", 3)
	admittedOf(t, limiter, tolerantQuota, "invented", 1)
	testenv.Await(t, "the customer's report", func() bool {
		return limiter.Peek(t.Context(), tolerantQuota.WithTolerance(0), "customer", 0).Remaining == 96
	})
	awaitUnreported(t, limiter, 1)

	server.Do("config", "set", "maxmemory", 0)
	awaitUnreported(t, limiter, 0)
	expect(t, "left for the new key", limiter.Peek(t.Context(), tolerantQuota, "invented", 0).Remaining, 99)
}

func TestReportsThatWaitedReachAStoreThatIsNowSharded(t *testing.T) {
	t.Parallel()
	server, cluster := redistest.Start(t), redistest.StartCluster(t)
	limiter, redis := tolerantNode(t, server)
	server.Kill()
	awaitDegraded(t, limiter)
	expect(t, "admitted", admittedOf(t, limiter, tolerantQuota, "a", 2)+admittedOf(t, limiter, tolerantQuota, "b", 2), 4)

	must(t, redis.SetURL(cluster.URL()))
	awaitUnreported(t, limiter, 0)
	other := newNode(t, cluster.URL())
	for _, key := range []string{"a", "b"} {
		expect(t, "left for "+key, other.Peek(t.Context(), tolerantQuota, key, 0).Remaining, 98)
	}
}
