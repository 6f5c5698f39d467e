package main

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/headgate/headgate/internal/envoy"
	"github.com/headgate/headgate/internal/logthrottle"
)

// envoyConfigFlags are shared by serve and validate.
type envoyConfigFlags struct {
	EnvoyConfig           string `placeholder:"DIR" help:"A config directory in envoyproxy/ratelimit's format."`
	EnvoyMergeDomains     bool   `help:"Let several of its files add to one domain."`
	EnvoyFreeRefusals     bool   `help:"Make \"refusals: free\" the default of every file: a refused call uses up no limit."`
	EnvoyQuotaMode        bool   `help:"Put every limit in quota mode: a call is refused only when all of its limits are over."`
	EnvoyRatelimitMetrics bool   `help:"Serve envoyproxy/ratelimit's metrics too, and follow detailed_metric and value_to_metric."`
}

func (f envoyConfigFlags) options() envoy.LoadOptions {
	return envoy.LoadOptions{
		MergeDomains: f.EnvoyMergeDomains, FreeRefusals: f.EnvoyFreeRefusals, QuotaMode: f.EnvoyQuotaMode, RatelimitMetrics: f.EnvoyRatelimitMetrics,
	}
}

type envoyFlags struct {
	Config envoyConfigFlags `embed:""`
	XDS    xdsFlags         `embed:""`

	EnvoyShadow             bool              `help:"Count and report, but answer every call with OK."`
	EnvoyHeaders            bool              `help:"Have Envoy add RateLimit-Limit, -Remaining and -Reset to its responses."`
	EnvoyHeaderNames        envoy.HeaderNames `placeholder:"LIMIT,REMAINING,RESET" help:"Other names for those headers. It implies --envoy-headers."`
	EnvoyRequestHeaders     bool              `help:"Have Envoy add the same three headers to the requests that it forwards."`
	EnvoyRequestHeaderNames envoy.HeaderNames `placeholder:"LIMIT,REMAINING,RESET" help:"Other names for those. It implies --envoy-request-headers."`
	EnvoyMetadata           bool              `help:"Return dynamic metadata."`
	EnvoyHealthy            envoy.Healthy     `default:"always" enum:"always,with-config,with-domain" help:"When the health checks pass: always, with-config (once one has loaded) or with-domain (while it has one)."`

	EnvoyNearLimit      float64 `default:"0.8" help:"The share of a limit past which the metrics count a use as near it."`
	EnvoyMetricsMapping string  `placeholder:"FILE" help:"Name --envoy-ratelimit-metrics by this statsd_exporter mapping."`
	EnvoyMaxDetailed    int     `default:"2000" help:"The most descriptors that those metrics count by value. Each takes up to five series."`

	GRPC             address       `name:"grpc" help:"Where Envoy calls. Off unless given."`
	GRPCTLS          tlsFlags      `embed:"" prefix:"grpc-"`
	GRPCClientName   string        `name:"grpc-client-name" placeholder:"NAME" help:"The name that a client's certificate must have."`
	MaxConnectionAge time.Duration `name:"grpc-max-connection-age" default:"24h" help:"Ask Envoy to reconnect after this long, so that new nodes get traffic. 0 is never."`
	HTTP             address       `name:"envoy-http" help:"Where /json and /healthcheck are served. Off unless given."`
	HTTPTLS          tlsFlags      `embed:"" prefix:"envoy-http-"`
}

func (f *envoyFlags) check() error {
	switch listening := f.GRPC != "" || f.HTTP != ""; {
	case f.Config.EnvoyConfig != "" && f.XDS.Address != "":
		return errors.New("give --envoy-config or --envoy-xds, not both")
	case !listening && f.XDS.Address != "":
		return errors.New("--envoy-xds needs --grpc or --envoy-http to serve it on")
	case !listening && f.Config.EnvoyConfig != "":
		return errors.New("--envoy-config needs --grpc or --envoy-http to serve it on")
	case listening && f.Config.EnvoyConfig == "" && f.XDS.Address == "":
		return errors.New("--grpc and --envoy-http need --envoy-config or --envoy-xds")
	case f.MaxConnectionAge < 0 || f.EnvoyMaxDetailed < 0:
		return errors.New("--grpc-max-connection-age and --envoy-max-detailed cannot be negative")
	case !(f.EnvoyNearLimit > 0 && f.EnvoyNearLimit <= 1):
		return errors.New("--envoy-near-limit must be above 0, and at most 1")
	case f.GRPCClientName != "" && f.GRPCTLS.ClientCA == "":
		return errors.New("--grpc-client-name needs --grpc-tls-client-ca")
	case f.EnvoyMetricsMapping != "" && !f.Config.EnvoyRatelimitMetrics:
		return errors.New("--envoy-metrics-mapping needs --envoy-ratelimit-metrics")
	}
	return nil
}

func (f *envoyFlags) options(log *slog.Logger) (envoy.Options, error) {
	options := envoy.Options{
		LoadOptions: f.Config.options(), Shadow: f.EnvoyShadow, Metadata: f.EnvoyMetadata, Healthy: f.EnvoyHealthy, Log: log,
		Headers: f.EnvoyHeaders || f.EnvoyHeaderNames[0] != "", HeaderNames: f.EnvoyHeaderNames,
		RequestHeaders: f.EnvoyRequestHeaders || f.EnvoyRequestHeaderNames[0] != "", RequestHeaderNames: f.EnvoyRequestHeaderNames,
		AwaitConfig: f.XDS.Address != "", NearLimit: f.EnvoyNearLimit, Stats: envoy.StatsOptions{MaxDetailed: f.EnvoyMaxDetailed},
	}
	if f.EnvoyMetricsMapping == "" {
		return options, nil
	}
	var err error
	if options.Stats.Mapping, err = envoy.LoadStatMapping(f.EnvoyMetricsMapping); err != nil {
		return options, fmt.Errorf("--envoy-metrics-mapping: %w", err)
	}
	return options, nil
}

func (f *envoyFlags) add(s *serving) error {
	if err := f.check(); err != nil {
		return err
	}
	xds, err := f.XDS.server(s.Log)
	if err != nil || (f.GRPC == "" && f.HTTP == "") {
		return err
	}
	options, err := f.options(s.Log)
	if err != nil {
		return err
	}
	service, err := envoy.New(s.Engine, f.Config.EnvoyConfig, options)
	if err != nil {
		return fmt.Errorf("cannot use the Envoy config:\n%w", err)
	}
	s.Metrics.Registry.MustRegister(service.Metrics()...)
	s.locateEnvoy, s.envoyHealthy = service.Locate, service.Healthy
	if xds != nil {
		go service.Subscribe(s.ctx, *xds)
	} else {
		go service.Watch(s.ctx, s.hangups())
	}

	if f.GRPC != "" {
		secure, err := f.GRPCTLS.load("grpc", s.Log)
		if err != nil {
			return err
		}
		if f.GRPCClientName != "" {
			requireClientName(secure, f.GRPCClientName, logthrottle.New(s.Log))
		}
		server := envoy.NewGRPCServer(service, secure, f.MaxConnectionAge)
		context.AfterFunc(s.stopping, server.Drain)
		s.listeners.Add("grpc", string(f.GRPC), server)
	}
	return s.addHTTP("envoy-http", f.HTTP, f.HTTPTLS, service.Handler(s.listeners.Ready))
}

// requireClientName narrows a config that already requires a client's certificate.
func requireClientName(config *tls.Config, name string, log *slog.Logger) {
	forClient := config.GetConfigForClient
	config.GetConfigForClient = func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		current, err := forClient(hello)
		if err != nil {
			return nil, err
		}
		current.VerifyConnection = func(state tls.ConnectionState) error {
			err := state.PeerCertificates[0].VerifyHostname(name)
			if err != nil {
				log.Warn("refused a client whose certificate lacks --grpc-client-name", "error", err)
			}
			return err
		}
		return current, nil
	}
}
