package httplimit_test

import (
	"testing"

	"github.com/headgate/headgate"
)

// onEachStore runs test on a site that starts empty, once for each store.
func onEachStore(t *testing.T, test func(*testing.T, *site)) {
	t.Run("memory", func(t *testing.T) { test(t, newSite(t, headgate.Config{})) })
}
