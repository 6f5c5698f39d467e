package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/headgate/headgate/internal/proxy"
	"github.com/headgate/headgate/internal/server"
)

type trafficFlags struct {
	Listen          address       `default:"127.0.0.1:8080" help:"Where limited traffic arrives, or off."`
	TLS             tlsFlags      `embed:"" prefix:"listen-"`
	Upstream        string        `placeholder:"URL" help:"Where admitted requests go: http, https or h2c. Without it they get 200, for trying a policy."`
	UpstreamCA      string        `name:"upstream-ca" placeholder:"FILE" help:"Authorities that verify an https upstream, in place of the system's."`
	UpstreamTimeout time.Duration `default:"0s" help:"How long the upstream may take to begin its response. 0 is no limit."`
}

func (f *trafficFlags) add(s *serving) error {
	if f.Listen == "" && f.Upstream != "" {
		return errors.New("--upstream gets no traffic while --listen is off")
	}
	next, err := f.destination(s)
	if err != nil {
		return err
	}
	return s.addHTTP("listen", f.Listen, f.TLS, s.Limit(next))
}

func (f *trafficFlags) destination(s *serving) (next http.Handler, err error) {
	if f.Upstream == "" {
		return server.PlainText("admitted\n"), nil
	}
	options := proxy.Options{Timeout: f.UpstreamTimeout}
	if f.UpstreamCA != "" {
		if options.CAs, err = server.LoadCAs(f.UpstreamCA); err != nil {
			return nil, fmt.Errorf("--upstream-ca: %w", err)
		}
	}
	upstream, err := s.NewProxy(f.Upstream, options)
	if err != nil {
		return nil, fmt.Errorf("--upstream: %w", err)
	}
	context.AfterFunc(s.ctx, upstream.Close)
	return upstream, nil
}

type apiFlags struct {
	API       address  `name:"api" default:"127.0.0.1:8081" help:"Where they are served, or off."`
	TLS       tlsFlags `embed:"" prefix:"api-"`
	Token     string   `name:"api-token" placeholder:"TOKEN" help:"Require this token on every route under /v1."`
	TokenFile string   `name:"api-token-file" placeholder:"FILE" help:"Read --api-token from a file."`
	Open      bool     `name:"api-open" help:"Serve /v1 off loopback with no token."`
}

func (f *apiFlags) add(s *serving) error {
	token, err := readSecret("api-token", f.Token, f.TokenFile)
	switch {
	case err != nil:
		return err
	case token != "" && f.Open:
		return errors.New("give --api-token or --api-open, not both")
	case token == "" && !f.Open && f.API != "" && !server.IsLoopback(string(f.API)):
		return fmt.Errorf("--api %s can be reached from other machines, and its callers can spend or block any key: "+
			"give --api-token, or --api-open if the network keeps others out", f.API)
	}
	return s.addHTTP("api", f.API, f.TLS, s.API(token, s.listeners.Ready))
}

// addHTTP adds the listener of the flag --name, unless it is off.
func (s *serving) addHTTP(name string, at address, secure tlsFlags, handler http.Handler) error {
	config, err := secure.load(name, s.Log)
	if err == nil {
		s.listeners.AddHTTP(name, string(at), config, handler)
	}
	return err
}
