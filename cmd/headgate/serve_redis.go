package main

import (
	"fmt"
	"log/slog"
	"strings"

	"github.com/redis/go-redis/v9/logging"

	"github.com/headgate/headgate/redisstore"
)

// The store logs each change of state; go-redis would add an unstructured line
// for every failed dial.
func init() { logging.Disable() }

type redisFlags struct {
	Redis           string `placeholder:"URL" help:"Share counters through Redis or Valkey: redis://, rediss://, redis+sentinel://, redis+cluster://, redis+proxy:// or unix://."`
	RedisFile       string `placeholder:"FILE" help:"Read --redis from a file, and follow its changes."`
	RedisPrefix     string `default:"headgate" help:"What every Redis key starts with. Fleets with different prefixes share nothing."`
	RedisSecret     string `placeholder:"SECRET" help:"Key the hashes that stand for keys in Redis. The same on every node."`
	RedisSecretFile string `placeholder:"FILE" help:"Read --redis-secret from a file."`

	access storeAccess
}

func (f *redisFlags) read(log *slog.Logger) (string, error) {
	return f.access.read("redis", f.Redis, f.RedisFile, f.RedisSecret, f.RedisSecretFile, log)
}

func (f *redisFlags) open(log *slog.Logger) (*openStore, error) {
	store, err := redisstore.Open(f.access.url.value, redisstore.Options{Prefix: f.RedisPrefix, Secret: f.access.secret.value, Logger: log})
	if err != nil {
		return nil, fmt.Errorf("--redis: %s", strings.TrimPrefix(err.Error(), "redisstore: "))
	}
	return &openStore{store, store.Close, func(s *serving) { f.access.follow(s, store.SetURL) }}, nil
}
