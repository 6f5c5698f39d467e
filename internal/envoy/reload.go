package envoy

import (
	"context"
	"fmt"
	"os"
	"slices"
	"time"
)

// pollInterval is how often the files are read. Reading sees every way of changing
// them, a swap of a symbolic link included.
const pollInterval = 500 * time.Millisecond

// A snapshot is one reading of the config's files.
type snapshot struct {
	files []file
	err   error
}

func (a snapshot) equal(b snapshot) bool {
	return slices.Equal(a.files, b.files) && fmt.Sprint(a.err) == fmt.Sprint(b.err)
}

func (s *Service) read() snapshot {
	files, err := readFiles(s.path)
	return snapshot{files, err}
}

// Watch reloads the config when its files change and at each signal, until ctx
// ends. Counts survive, and one bad file keeps the whole of the old config in
// force. A change must read the same twice, so that files being written are not
// taken for a config. A Service has at most one Watch.
func (s *Service) Watch(ctx context.Context, signals <-chan os.Signal) {
	ticker := time.NewTicker(pollInterval)
	defer ticker.Stop()
	for previous := s.tried; ; {
		select {
		case <-ctx.Done():
			return
		case <-signals:
			s.reload(s.read())
		case <-ticker.C:
			current := s.read()
			if current.equal(previous) && !current.equal(s.tried) {
				s.reload(current)
			}
			previous = current
		}
	}
}

func (s *Service) reload(from snapshot) {
	result, current := "success", 1.0
	if err := s.load(from); err != nil {
		result, current = "failure", 0
		s.log.Error("keeping the last good Envoy config", "path", s.path, "error", err)
	}
	s.metrics.reloads.WithLabelValues(result).Inc()
	s.metrics.current.Set(current)
}

func (s *Service) load(from snapshot) error {
	s.tried = from
	if from.err != nil {
		return from.err
	}
	config, err := parse(s.path, from.files, s.options.LoadOptions)
	if err != nil {
		return err
	}
	config.version = versionOf(from.files)
	carryCounts(s.Config(), config)
	s.config.Store(config)
	for _, warning := range config.Warnings {
		s.log.Warn("Envoy config", "warning", warning.String())
	}
	s.log.Info("Envoy config loaded", "path", s.path, "domains", len(config.domains), "rules", len(config.rules))
	return nil
}
