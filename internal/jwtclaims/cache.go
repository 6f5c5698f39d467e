package jwtclaims

import (
	"hash/maphash"
	"strings"
	"sync"
)

const (
	cacheBytes  = 64 << 20
	cacheShards = 64
	// evictionSample is how many entries are looked at to choose one to forget.
	evictionSample = 8
)

// cache holds verified tokens under their whole text, so a hit proves that every byte was signed.
type cache[T any] struct {
	shards [cacheShards]cacheShard[T]
}

type cacheShard[T any] struct {
	mu      sync.RWMutex
	entries map[string]entry[T]
	bytes   int
	_       [24]byte // a cache line for each
}

// An entry holds only while keys is the set in force, so a removed key takes its tokens with it.
type entry[T any] struct {
	claims T
	keys   *keySet
	expiry int64 // in seconds since 1970
}

// sizeOf allows as much again for the claims as for the token that holds them.
func sizeOf(token string) int { return 2*len(token) + 128 }

var shardSeed = maphash.MakeSeed()

// shard goes by the end of the signature, which is as good as random.
func (c *cache[T]) shard(token string) *cacheShard[T] {
	return &c.shards[maphash.String(shardSeed, token[max(len(token)-16, 0):])%cacheShards]
}

func (c *cache[T]) get(token string) (entry[T], bool) {
	s := c.shard(token)
	s.mu.RLock()
	e, ok := s.entries[token]
	s.mu.RUnlock()
	return e, ok
}

func (c *cache[T]) put(token string, e entry[T], now int64) {
	s := c.shard(token)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.entries == nil {
		s.entries = map[string]entry[T]{}
	}
	s.remove(token)
	if first, expiry := s.expiresFirst(); expiry <= now {
		s.remove(first)
	}
	for s.bytes+sizeOf(token) > cacheBytes/cacheShards {
		first, _ := s.expiresFirst()
		s.remove(first)
	}
	s.entries[strings.Clone(token)] = e
	s.bytes += sizeOf(token)
}

// expiresFirst returns the token that expires first among a random few.
func (s *cacheShard[T]) expiresFirst() (first string, expiry int64) {
	seen := 0
	for token, e := range s.entries {
		if seen == 0 || e.expiry < expiry {
			first, expiry = token, e.expiry
		}
		if seen++; seen == evictionSample {
			break
		}
	}
	return first, expiry
}

func (s *cacheShard[T]) remove(token string) {
	if _, ok := s.entries[token]; ok {
		delete(s.entries, token)
		s.bytes -= sizeOf(token)
	}
}
