package testenv

import (
	"testing"
	"time"
)

// patience is far more than any wait needs, so that a busy machine fails no test.
const patience = 60 * time.Second

// Poll reports whether a condition on another process came true in time.
func Poll(condition func() bool) bool {
	for deadline := time.Now().Add(patience); !condition(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
	}
	return true
}

// Await fails the test unless the condition comes true in time.
func Await(t testing.TB, what string, condition func() bool) {
	t.Helper()
	if !Poll(condition) {
		t.Fatalf("waited %v for %s", patience, what)
	}
}
