package redisstore_test

import (
	"testing"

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
