// Package footprint estimates what counters cost in memory. Its test holds
// the sizes to measurements of the in-process store and of a real Redis.
package footprint

// A Size is what one store spends, in bytes.
type Size struct {
	Key    int64 // on a key, under any algorithm but the sliding log
	LogKey int64 // on a sliding log's key, before its entries
	Entry  int64 // on each request that a sliding log remembers, with the room it keeps spare
}

// The stores. Neither keeps a key's text, so its length does not matter.
var (
	Process = Size{Key: 53, LogKey: 155, Entry: 21}
	Redis   = Size{Key: 200, LogKey: 230, Entry: 20}
)

// Of returns the bytes for keys that are all in use. Entries counts for the sliding log alone.
func (s Size) Of(algorithm string, keys, entries int64) int64 {
	if algorithm == "sliding_log" {
		return keys*s.LogKey + entries*s.Entry
	}
	return keys * s.Key
}
