//go:build !unix

package proxy

// Without a read that does not wait, every request takes ReverseProxy.
const canTellQuiet = false

func isQuiet(uintptr) bool { return false }
