package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/headgate/headgate/internal/envoy"
)

// envoyConfigFlags are shared by serve and validate.
type envoyConfigFlags struct {
	EnvoyConfig       string `placeholder:"DIR" help:"A config directory in envoyproxy/ratelimit's format."`
	EnvoyMergeDomains bool   `help:"Let several of its files add to one domain."`
	EnvoyFreeRefusals bool   `help:"Make \"refusals: free\" the default of every file: a refused call uses up no limit."`
}

func (f envoyConfigFlags) options() envoy.LoadOptions {
	return envoy.LoadOptions{MergeDomains: f.EnvoyMergeDomains, FreeRefusals: f.EnvoyFreeRefusals}
}

type envoyFlags struct {
	Config        envoyConfigFlags `embed:""`
	EnvoyShadow   bool             `help:"Count and report, but answer every call with OK."`
	EnvoyHeaders  bool             `help:"Have Envoy add RateLimit-Limit, -Remaining and -Reset to its responses."`
	EnvoyMetadata bool             `help:"Return dynamic metadata."`

	GRPC             address       `name:"grpc" help:"Where Envoy calls. Off unless given."`
	GRPCTLS          tlsFlags      `embed:"" prefix:"grpc-"`
	MaxConnectionAge time.Duration `name:"grpc-max-connection-age" default:"24h" help:"Ask Envoy to reconnect after this long, so that new nodes get traffic. 0 is never."`
	HTTP             address       `name:"envoy-http" help:"Where /json and /healthcheck are served. Off unless given."`
	HTTPTLS          tlsFlags      `embed:"" prefix:"envoy-http-"`
}

func (f *envoyFlags) add(s *serving) error {
	switch listening, configured := f.GRPC != "" || f.HTTP != "", f.Config.EnvoyConfig != ""; {
	case !listening && !configured:
		return nil
	case !listening:
		return errors.New("--envoy-config needs --grpc or --envoy-http to serve it on")
	case !configured:
		return errors.New("--grpc and --envoy-http need --envoy-config")
	case f.MaxConnectionAge < 0:
		return errors.New("--grpc-max-connection-age cannot be negative")
	}
	service, err := envoy.New(s.Engine, f.Config.EnvoyConfig, envoy.Options{
		LoadOptions: f.Config.options(), Shadow: f.EnvoyShadow, Headers: f.EnvoyHeaders, Metadata: f.EnvoyMetadata, Log: s.Log,
	})
	if err != nil {
		return fmt.Errorf("cannot use the Envoy config:\n%w", err)
	}
	s.Metrics.Registry.MustRegister(service.Metrics()...)
	s.locateEnvoy = service.Locate
	go service.Watch(s.ctx, s.hangups())

	if f.GRPC != "" {
		secure, err := f.GRPCTLS.load("grpc", s.Log)
		if err != nil {
			return err
		}
		server := envoy.NewGRPCServer(service, secure, f.MaxConnectionAge)
		context.AfterFunc(s.stopping, server.Drain)
		s.listeners.Add("grpc", string(f.GRPC), server)
	}
	return s.addHTTP("envoy-http", f.HTTP, f.HTTPTLS, service.Handler(s.listeners.Ready))
}
