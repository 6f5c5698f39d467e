package main

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"regexp"

	"github.com/headgate/headgate/internal/envoy"
	"github.com/headgate/headgate/internal/tlsfiles"
)

type xdsFlags struct {
	Address    address           `name:"envoy-xds" help:"Take the config from this xDS management server, in place of --envoy-config."`
	Node       string            `name:"envoy-xds-node" default:"default" placeholder:"ID" help:"The node ID by which it chooses a config."`
	Metadata   map[string]string `name:"envoy-xds-metadata" mapsep:"," placeholder:"KEY=VALUE,..." help:"The node's metadata."`
	Headers    map[string]string `name:"envoy-xds-headers" mapsep:"," placeholder:"NAME=VALUE,..." help:"Headers to send it, such as a token."`
	TLS        bool              `name:"envoy-xds-tls" help:"Connect with TLS. Each of the next four flags implies it."`
	CA         string            `name:"envoy-xds-ca" placeholder:"FILE" help:"Authorities that verify the server, in place of the system's."`
	Cert       string            `name:"envoy-xds-cert" placeholder:"FILE" help:"This node's certificate chain, for mutual TLS."`
	Key        string            `name:"envoy-xds-key" placeholder:"FILE" help:"The certificate's private key."`
	ServerName string            `name:"envoy-xds-server-name" placeholder:"NAME" help:"The name that the server's certificate must have. Default: the host of --envoy-xds."`
}

// What gRPC allows in metadata.
var metadataName, metadataValue = regexp.MustCompile(`^[\w.-]+$`), regexp.MustCompile(`^[ -~]*$`)

func (f *xdsFlags) secure() bool { return f.TLS || f.CA+f.Cert+f.Key+f.ServerName != "" }

// server returns nil without --envoy-xds.
func (f *xdsFlags) server(log *slog.Logger) (server *envoy.XDSServer, err error) {
	if f.Address == "" {
		if f.secure() || len(f.Metadata)+len(f.Headers) > 0 {
			log.Warn("the --envoy-xds-* flags have no effect without --envoy-xds")
		}
		return nil, nil
	}
	for name, value := range f.Headers {
		if !metadataName.MatchString(name) || !metadataValue.MatchString(value) {
			return nil, errors.New("--envoy-xds-headers: a name may hold letters, digits, -, _ and ., and a value printable ASCII")
		}
	}
	server = &envoy.XDSServer{Address: string(f.Address), NodeID: f.Node, NodeMetadata: f.Metadata, Headers: f.Headers}
	if f.secure() {
		server.TLS, err = f.followTLS(log)
	}
	return server, err
}

func (f *xdsFlags) followTLS(log *slog.Logger) (current func() *tls.Config, err error) {
	var (
		authorities *tlsfiles.Followed[*x509.CertPool]
		certificate *tlsfiles.Followed[*tls.Certificate]
	)
	if f.CA != "" {
		if authorities, err = tlsfiles.Authorities(f.CA, log); err != nil {
			return nil, fmt.Errorf("--envoy-xds-ca: %w", err)
		}
	}
	if (f.Cert == "") != (f.Key == "") {
		return nil, errors.New("mutual TLS needs both --envoy-xds-cert and --envoy-xds-key")
	}
	if f.Cert != "" {
		if certificate, err = tlsfiles.Certificate(f.Cert, f.Key, log); err != nil {
			return nil, fmt.Errorf("--envoy-xds-cert: %w", err)
		}
	}
	return func() *tls.Config {
		config := &tls.Config{MinVersion: tls.VersionTLS12, ServerName: f.ServerName}
		if authorities != nil {
			config.RootCAs = authorities.Get()
		}
		if certificate != nil {
			config.Certificates = []tls.Certificate{*certificate.Get()}
		}
		return config
	}, nil
}
