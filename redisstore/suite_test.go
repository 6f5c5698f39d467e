package redisstore_test

import (
	"testing"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/redistest"
	"github.com/headgate/headgate/internal/storetest"
	"github.com/headgate/headgate/redisstore"
)

// emptyStores gives stores that share a server and nothing else.
func emptyStores(url string) storetest.NewStore {
	return func(t testing.TB) headgate.Store { return open(t, url, redisstore.Options{Prefix: newPrefix()}) }
}

func TestOneServer(t *testing.T) {
	t.Parallel()
	storetest.Run(t, emptyStores(redistest.Start(t).URL()))
}

func TestCluster(t *testing.T) {
	t.Parallel()
	storetest.Run(t, emptyStores(redistest.StartCluster(t).URL()))
}

func TestHistoriesAreLinearizable(t *testing.T) {
	t.Parallel()
	url := redistest.Start(t).URL()
	storetest.RunLinearizable(t, func(t testing.TB) headgate.Store { return open(t, url, redisstore.Options{}) })
}

func TestARememberedRefusalLastsUnder250ms(t *testing.T) {
	t.Parallel()
	url, limit := redistest.Start(t).URL(), storetest.Limit("fixed_window", "a", 1, time.Hour)
	node, clock := storetest.NewLimiter(t, open(t, url, redisstore.Options{}))
	other, _ := storetest.NewLimiter(t, open(t, url, redisstore.Options{}))
	expect(t, "before", verdicts(t, node, limit, "k", 2), "+-")
	must(t, other.Reset(t.Context(), limit, "k"))
	clock.Set(250 * time.Millisecond)
	expect(t, "after another node's reset", verdicts(t, node, limit, "k", 1), "+")
}
