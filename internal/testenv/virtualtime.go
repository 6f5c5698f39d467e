//go:build !race

package testenv

import (
	"testing"
	"testing/synctest"
)

// OnVirtualTime is [synctest.Test]. Under the race detector it also limits the process to one processor.
func OnVirtualTime(t *testing.T, test func(*testing.T)) {
	t.Helper()
	synctest.Test(t, test)
}
