package main

import (
	"os"
	"runtime"
)

// heapFloor is how much garbage may gather before the collector runs. A
// server's live heap is often a few MiB, which Go would collect many times a
// second; a higher GOGC would multiply a large table of counters too.
const heapFloor = 32 << 20

// raiseHeapFloor holds an array that is never touched, and so takes no memory
// itself, until release is called. It defers to an operator's own settings.
func raiseHeapFloor() (release func()) {
	if os.Getenv("GOGC") != "" || os.Getenv("GOMEMLIMIT") != "" {
		return func() {}
	}
	ballast := make([]byte, heapFloor)
	return func() { runtime.KeepAlive(ballast) }
}
