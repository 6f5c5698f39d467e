package main

import (
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/memory"
)

type storeFlags struct {
	State    stateFlags    `embed:""`
	Redis    redisFlags    `embed:""`
	Postgres postgresFlags `embed:""`

	StoreTimeout time.Duration        `default:"100ms" help:"How long the store may take before the failure mode answers."`
	OnFailure    headgate.FailureMode `default:"local" help:"The answer while the store fails: local (this node's share of each limit), allow or deny."`
	Nodes        int                  `placeholder:"N" help:"Split each limit N ways when there is no shared store, or it fails. Default: the nodes last seen in the store, or 1."`
	MaxMemory    byteSize             `default:"256MiB" help:"The most memory for counters in this process."`
}

// flagOfSetting names the flag behind each field of headgate.Config.
var flagOfSetting = map[string]string{
	"timeout": "--store-timeout", "on_failure": "--on-failure", "nodes": "--nodes", "max_memory": "--max-memory",
}

// A storeChoice is the flags of one kind of store.
type storeChoice interface {
	// read checks the flags, and names the one that asks for this store, if any does.
	read(log *slog.Logger) (flag string, err error)
	open(log *slog.Logger) (*openStore, error)
}

func (f *storeFlags) choices() []storeChoice { return []storeChoice{&f.Redis, &f.Postgres} }

type openStore struct {
	headgate.Store
	close func() error
	// follow, unless nil, starts the store's part in the server: its metrics, or following the files that its flags name.
	follow func(*serving)
}

// open does not need the store to be up. The store is nil if counters are only in memory.
func (f *storeFlags) open(log *slog.Logger) (*headgate.Limiter, *openStore, error) {
	config := headgate.Config{Timeout: f.StoreTimeout, OnFailure: f.OnFailure, Nodes: f.Nodes, MaxMemory: int64(f.MaxMemory)}
	if invalid, ok := errors.AsType[*headgate.InvalidError](config.Validate()); ok {
		return nil, nil, fmt.Errorf("%s %s", flagOfSetting[invalid.Field], invalid.Problem)
	}
	if f.MaxMemory > 0 && f.MaxMemory < memory.MinBytes {
		log.Warn("--max-memory is too small to hold counters, so 64KiB is used; write a unit, as in 256MiB", "bytes", int64(f.MaxMemory))
	}
	store, err := f.openChosen(log)
	if err != nil {
		return nil, nil, err
	}
	if store != nil {
		config.Store = store.Store
	}
	return headgate.New(config), store, nil
}

func (f *storeFlags) openChosen(log *slog.Logger) (*openStore, error) {
	var (
		chosen storeChoice
		flags  []string
	)
	for _, choice := range f.choices() {
		flag, err := choice.read(log)
		if err != nil {
			return nil, err
		}
		if flag != "" {
			chosen, flags = choice, append(flags, flag)
		}
	}
	switch len(flags) {
	case 0:
		return f.State.open(log)
	case 1:
		f.State.yieldTo(flags[0], log)
		return chosen.open(log)
	}
	return nil, fmt.Errorf("%s each name a store, and a node keeps its counters in one: give only one, whether as a flag or as a HEADGATE_ variable", strings.Join(flags, " and "))
}

// storeAccess is the URL and the secret of a store that a fleet shares.
type storeAccess struct{ url, secret followedFile }

func (a *storeAccess) read(name, url, urlPath, secret, secretPath string, log *slog.Logger) (flag string, err error) {
	url, urlErr := readSecret(name, url, urlPath)
	secret, secretErr := readSecret(name+"-secret", secret, secretPath)
	a.url, a.secret = secretFile(name, urlPath, url), secretFile(name+"-secret", secretPath, secret)
	switch {
	case urlPath != "":
		flag = a.url.flag
	case url != "":
		flag = "--" + name
	case secret != "":
		log.Warn(fmt.Sprintf("--%s-secret has no effect without --%[1]s", name))
	}
	return flag, errors.Join(urlErr, secretErr)
}

var errSecretChanged = errors.New("a new secret starts fresh counters, and nodes with different ones share nothing: restart every node to use it")

func (a *storeAccess) follow(s *serving, setURL func(string) error) {
	s.follow(a.url, setURL)
	s.follow(a.secret, func(string) error { return errSecretChanged })
}

// closeLimiter says what a node that stops during an outage takes with it.
func closeLimiter(limiter *headgate.Limiter, log *slog.Logger) {
	limiter.Close()
	if pending := limiter.Stats().WriteBackPending; pending > 0 {
		log.Warn("stopping before the store has heard of an outage's charges and blocks, so they are lost", "count", pending)
	}
	if units := limiter.Stats().Unreported; units > 0 {
		log.Warn("stopping before the store has acknowledged what a tolerance admitted, so it may be lost", "units", units)
	}
}
