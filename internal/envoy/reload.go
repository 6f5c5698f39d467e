package envoy

import (
	"context"
	"os"

	"github.com/headgate/headgate/internal/watch"
)

// open loads the config at path, and keeps the means to read it again.
func (s *Service) open(path string) error {
	s.watcher = watch.New(func() ([]watch.File, error) { return readFiles(path) }, func(files []watch.File) error {
		config, err := Parse(path, files, s.options.LoadOptions)
		if err == nil {
			s.SetConfig(config)
		}
		return err
	})
	return s.watcher.Reload()
}

// Watch reloads the config when its files change and at each signal, until ctx
// ends. One bad file keeps the whole of the old config in force.
func (s *Service) Watch(ctx context.Context, signals <-chan os.Signal) {
	s.watcher.Run(ctx, signals, func(err error) { s.reloaded(s.Config().source, err) })
}

// reloaded reports what became of a new config.
func (s *Service) reloaded(source string, err error) {
	result, current := "success", 1.0
	if err != nil {
		result, current = "failure", 0
		message := "keeping the last good Envoy config"
		if s.Config() == noConfig {
			message = "the Envoy config is bad, and there is no earlier one"
		}
		s.log.Error(message, "path", source, "error", err)
		s.stats.count(loadErrors)
	}
	s.metrics.reloads.WithLabelValues(result).Inc()
	s.metrics.current.Set(current)
}

// SetConfig puts config in force. Counts survive. The Service takes config over:
// do not set it twice, or on another Service.
func (s *Service) SetConfig(config *Config) {
	s.setting.Lock()
	defer s.setting.Unlock()
	for _, rule := range config.everyRule() {
		rule.common = rule.forEngine()
	}
	carryCounts(s.Config(), config)
	s.config.Store(config)
	s.updateHealth()
	s.stats.count(loads)
	for _, warning := range config.Warnings {
		s.log.Warn("Envoy config", "warning", warning.String())
	}
	s.log.Info("Envoy config loaded", "path", config.source, "domains", len(config.domains), "rules", len(config.rules))
}
