package redisstore_test

import (
	"fmt"
	"log/slog"
	"sync/atomic"
	"testing"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/redistest"
	"github.com/headgate/headgate/internal/storetest"
	"github.com/headgate/headgate/redisstore"
)

var prefixes atomic.Int64

func newPrefix() string { return fmt.Sprint("test", prefixes.Add(1)) }

func open(t testing.TB, url string, options redisstore.Options) *redisstore.Store {
	t.Helper()
	if options.Logger == nil {
		options.Logger = slog.New(slog.DiscardHandler)
	}
	store, err := redisstore.Open(url, options)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { store.Close() })
	return store
}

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
