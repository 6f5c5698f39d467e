package main

import (
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/headgate/headgate"
)

type storeFlags struct {
	StoreTimeout time.Duration        `default:"100ms" help:"How long Redis may take before the failure mode answers."`
	OnFailure    headgate.FailureMode `default:"local" help:"The answer while Redis fails: local (this node's share of each limit), allow or deny."`
	Nodes        int                  `placeholder:"N" help:"Split each limit N ways when there is no Redis, or it fails. Default: the nodes last seen in Redis, or 1."`
	MaxMemory    byteSize             `default:"256MiB" help:"The most memory for counters in this process."`
}

// flagOfSetting names the flag behind each field of headgate.Config.
var flagOfSetting = map[string]string{"timeout": "--store-timeout", "nodes": "--nodes", "max_memory": "--max-memory"}

func (f *storeFlags) open(log *slog.Logger) (limiter *headgate.Limiter, closeAll func(), err error) {
	config := headgate.Config{Timeout: f.StoreTimeout, OnFailure: f.OnFailure, Nodes: f.Nodes, MaxMemory: int64(f.MaxMemory)}
	if invalid, ok := errors.AsType[*headgate.InvalidError](config.Validate()); ok {
		return nil, nil, fmt.Errorf("%s %s", flagOfSetting[invalid.Field], invalid.Problem)
	}
	limiter = headgate.New(config)
	return limiter, func() { limiter.Close() }, nil
}
