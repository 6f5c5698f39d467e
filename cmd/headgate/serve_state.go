package main

import (
	"errors"
	"fmt"
	"log/slog"
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/headgate/headgate/filestore"
)

type stateFlags struct {
	State string `placeholder:"DIR" help:"Keep this node's counters, blocks and live changes in a directory, across restarts. Not used with --redis or --postgres."`
}

var errStateUnsaved = errors.New("--state")

// yieldTo lets a shared store win without an error, since the systemd unit always gives a directory.
func (f *stateFlags) yieldTo(flag string, log *slog.Logger) {
	if f.State != "" {
		log.Warn("--state is not used, as the counters are in the store of "+flag+"; an empty HEADGATE_STATE turns it off", "directory", f.State)
	}
}

// open returns nil without --state.
func (f *stateFlags) open(log *slog.Logger) (*openStore, error) {
	if f.State == "" {
		return nil, nil
	}
	store, err := filestore.Open(f.State, filestore.Options{Logger: log})
	if err != nil {
		return nil, fmt.Errorf("--state: %s", strings.TrimPrefix(err.Error(), "filestore: "))
	}
	closeStore := func() error {
		if err := store.Close(); err != nil {
			return fmt.Errorf("%w: %s", errStateUnsaved, strings.TrimPrefix(err.Error(), "filestore: "))
		}
		return nil
	}
	return &openStore{Store: store, close: closeStore, follow: func(s *serving) { addStateMetrics(s, store) }}, nil
}

func addStateMetrics(s *serving, store *filestore.Store) {
	gauge := func(name, help string, read func() float64) {
		s.Metrics.Registry.MustRegister(prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, read))
	}
	gauge("headgate_state_unsaved_seconds", "How far back a crash would lose changes.", func() float64 { return store.Stats().Unsaved.Seconds() })
	gauge("headgate_state_file_bytes", "The size of the state directory's file.", func() float64 { return float64(store.Stats().Bytes) })
	gauge("headgate_state_failing", "1 while the state directory cannot be written to.", func() float64 {
		if store.Stats().Err != nil {
			return 1
		}
		return 0
	})
}
