package main

import (
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/redis/go-redis/v9/logging"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/memory"
	"github.com/headgate/headgate/redisstore"
)

// The store logs each change of state; go-redis would add an unstructured line
// for every failed dial.
func init() { logging.Disable() }

type storeFlags struct {
	Redis           string `placeholder:"URL" help:"Share counters through Redis or Valkey: redis://, rediss://, redis+sentinel://, redis+cluster://, redis+proxy:// or unix://. Without it they are in memory."`
	RedisFile       string `placeholder:"FILE" help:"Read --redis from a file, and follow its changes."`
	RedisPrefix     string `default:"headgate" help:"What every Redis key starts with. Fleets with different prefixes share nothing."`
	RedisSecret     string `placeholder:"SECRET" help:"Key the hashes that stand for keys in Redis. The same on every node."`
	RedisSecretFile string `placeholder:"FILE" help:"Read --redis-secret from a file."`

	StoreTimeout time.Duration        `default:"100ms" help:"How long Redis may take before the failure mode answers."`
	OnFailure    headgate.FailureMode `default:"local" help:"The answer while Redis fails: local (this node's share of each limit), allow or deny."`
	Nodes        int                  `placeholder:"N" help:"Split each limit N ways when there is no Redis, or it fails. Default: the nodes last seen in Redis, or 1."`
	MaxMemory    byteSize             `default:"256MiB" help:"The most memory for counters in this process."`

	url, secret string // as they were read at the start
}

// flagOfSetting names the flag behind each field of headgate.Config.
var flagOfSetting = map[string]string{
	"timeout": "--store-timeout", "on_failure": "--on-failure", "nodes": "--nodes", "max_memory": "--max-memory",
}

// open does not need Redis to be up. The store is nil without --redis.
func (f *storeFlags) open(log *slog.Logger) (*headgate.Limiter, *redisstore.Store, error) {
	config := headgate.Config{Timeout: f.StoreTimeout, OnFailure: f.OnFailure, Nodes: f.Nodes, MaxMemory: int64(f.MaxMemory)}
	if invalid, ok := errors.AsType[*headgate.InvalidError](config.Validate()); ok {
		return nil, nil, fmt.Errorf("%s %s", flagOfSetting[invalid.Field], invalid.Problem)
	}
	if f.MaxMemory > 0 && f.MaxMemory < memory.MinBytes {
		log.Warn("--max-memory is too small to hold counters, so 64KiB is used; write a unit, as in 256MiB", "bytes", int64(f.MaxMemory))
	}
	store, err := f.openRedis(log)
	if err != nil {
		return nil, nil, err
	}
	if store != nil {
		config.Store = store
	}
	return headgate.New(config), store, nil
}

func (f *storeFlags) openRedis(log *slog.Logger) (*redisstore.Store, error) {
	var urlErr, secretErr error
	f.url, urlErr = readSecret("redis", f.Redis, f.RedisFile)
	f.secret, secretErr = readSecret("redis-secret", f.RedisSecret, f.RedisSecretFile)
	if err := errors.Join(urlErr, secretErr); err != nil || f.url == "" {
		return nil, err
	}
	store, err := redisstore.Open(f.url, redisstore.Options{Prefix: f.RedisPrefix, Secret: f.secret, Logger: log})
	if err != nil {
		return nil, fmt.Errorf("--redis: %s", strings.TrimPrefix(err.Error(), "redisstore: "))
	}
	return store, nil
}

var errSecretChanged = errors.New("a new secret starts fresh counters, and nodes with different ones share nothing: restart every node to use it")

// follow keeps the store on the URL in --redis-file.
func (f *storeFlags) follow(s *serving, store *redisstore.Store) {
	s.follow(secretFile("redis", f.RedisFile, f.url), store.SetURL)
	s.follow(secretFile("redis-secret", f.RedisSecretFile, f.secret), func(string) error { return errSecretChanged })
}
