//go:build (amd64 || arm64) && !purego

package memory

// prefetch starts to bring a shard, and the first slots from an address on, into
// this core's cache for writing. No address can make it fault.
//
//go:noescape
func prefetch(s *shard, slot uintptr)
