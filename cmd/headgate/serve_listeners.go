package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"time"

	"github.com/headgate/headgate/internal/proxy"
	"github.com/headgate/headgate/internal/server"
	"github.com/headgate/headgate/internal/tlsfiles"
)

type trafficFlags struct {
	Listen          address       `default:"127.0.0.1:8080" help:"Where limited traffic arrives, or off."`
	TLS             tlsFlags      `embed:"" prefix:"listen-"`
	ProxyProtocol   bool          `name:"listen-proxy-protocol" help:"Take the client's address from the PROXY header (v1 or v2) that the policy's trusted_proxies must then send."`
	Upstream        string        `placeholder:"URL" help:"Where admitted requests go: http, https or h2c, with a path to put before theirs if need be. Without it they get 200, for trying a policy."`
	UpstreamCA      string        `name:"upstream-ca" placeholder:"FILE" help:"Authorities that verify an https upstream, in place of the system's."`
	UpstreamTimeout time.Duration `default:"0s" help:"How long the upstream may take to begin its response. 0 is no limit."`
	Vendor          vendorFlags   `embed:""`
}

func (f *trafficFlags) add(s *serving) error {
	if f.Listen == "" && f.Upstream != "" {
		return errors.New("--upstream gets no traffic while --listen is off")
	}
	if f.Upstream == "" && f.Vendor != (vendorFlags{}) {
		return errors.New("--upstream-host and --upstream-header-file need --upstream")
	}
	if f.ProxyProtocol && (f.Listen == "" || s.Engine.Policy().ClientIPHeader() == "") {
		return errors.New("--listen-proxy-protocol needs --listen, and a policy that lists the load balancer in trusted_proxies")
	}
	s.listeners.Wrappers = map[string]func(net.Listener) net.Listener{"listen": s.ProxyProtocol(f.ProxyProtocol)}
	next, err := f.destination(s)
	if err != nil {
		return err
	}
	return s.addHTTP("listen", f.Listen, f.TLS, s.Limit(next))
}

func (f *trafficFlags) destination(s *serving) (http.Handler, error) {
	if f.Upstream == "" {
		return server.PlainText("admitted\n"), nil
	}
	options, err := f.Vendor.options(s, f.TLS.ClientCA != "")
	if err != nil {
		return nil, err
	}
	var current swappableHandler
	if err := f.connect(s, options, &current); err != nil || f.UpstreamCA == "" {
		return &current, err
	}
	ca := followedFile{flag: "--upstream-ca", path: f.UpstreamCA, read: func() (string, error) {
		pem, err := os.ReadFile(f.UpstreamCA)
		return string(pem), err
	}}
	ca.value, _ = ca.read() // if this fails, the next read counts as a change
	s.follow(ca, func(string) error { return f.connect(s, options, &current) })
	return &current, nil
}

// connect gives to a new proxy the requests that arrive from now on. The
// connections of an earlier one close once they have been idle for a while.
func (f *trafficFlags) connect(s *serving, options proxy.Options, current *swappableHandler) (err error) {
	options.Timeout = f.UpstreamTimeout
	if f.UpstreamCA != "" {
		if options.CAs, err = tlsfiles.ReadAuthorities(f.UpstreamCA); err != nil {
			return fmt.Errorf("--upstream-ca: %w", err)
		}
	}
	upstream, err := s.NewProxy(f.Upstream, options)
	if err != nil {
		return fmt.Errorf("--upstream: %w", err)
	}
	context.AfterFunc(s.ctx, upstream.Close)
	current.set(upstream)
	return nil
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
	handlerFor := func(token string) http.Handler { return s.API(token, s.ready) }
	return s.addHTTP("api", f.API, f.TLS, s.followToken(secretFile("api-token", f.TokenFile, token), handlerFor))
}

// addHTTP adds the listener of the flag --name, unless it is off.
func (s *serving) addHTTP(name string, at address, secure tlsFlags, handler http.Handler) error {
	config, err := secure.load(name, s.Log)
	if err == nil {
		s.listeners.AddHTTP(name, string(at), config, s.tracer.Handler(handler))
	}
	return err
}
