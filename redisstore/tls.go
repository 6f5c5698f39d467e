package redisstore

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"strconv"

	"github.com/headgate/headgate/internal/tlsfiles"
)

// A tlsConfigFunc gives the settings for one connection to host.
type tlsConfigFunc func(host string) *tls.Config

// tlsSettings are a URL's. Its files are read again as connections are made.
type tlsSettings struct {
	authorities *tlsfiles.Followed[*x509.CertPool] // nil for the system's
	certificate *tlsfiles.Followed[*tls.Certificate]
	serverName  string
	// urlHosts vouch for the servers that a Cluster or Sentinel names by address.
	urlHosts             []string
	skipVerify, skipName bool
}

// tlsConfig takes the TLS parameters out of the URL. It returns nil for no TLS.
func (t *target) tlsConfig(override *tls.Config, log *slog.Logger) (tlsConfigFunc, error) {
	for _, name := range []string{"ca_file", "cert_file", "key_file", "server_name", "skip_verify_name", "skip_verify"} {
		if t.query.Get(name) != "" && t.Scheme != "rediss" {
			return nil, fmt.Errorf("%s needs the scheme rediss", name)
		}
	}
	s, err := t.takeTLSSettings(log)
	switch {
	case err != nil:
		return nil, err
	case override != nil:
		return func(host string) *tls.Config {
			config := override.Clone()
			config.ServerName = cmp.Or(config.ServerName, host)
			return config
		}, nil
	case t.Scheme != "rediss":
		return nil, nil
	case s.skipVerify && s.authorities != nil:
		log.Warn("ca_file has no effect beside skip_verify: to check the chain without the name, write skip_verify_name=true")
	}
	return s.config, nil
}

func (t *target) takeTLSSettings(log *slog.Logger) (s *tlsSettings, err error) {
	s = &tlsSettings{serverName: t.take("server_name")}
	for _, address := range t.hosts {
		host, _, err := net.SplitHostPort(address)
		if err != nil {
			host = t.Hostname()
		}
		s.urlHosts = append(s.urlHosts, host)
	}
	for name, flag := range map[string]*bool{"skip_verify": &s.skipVerify, "skip_verify_name": &s.skipName} {
		if *flag, err = strconv.ParseBool(cmp.Or(t.take(name), "false")); err != nil {
			return nil, fmt.Errorf("%s must be true or false", name)
		}
	}
	if file := t.take("ca_file"); file != "" {
		if s.authorities, err = tlsfiles.Authorities(file, log); err != nil {
			return nil, fmt.Errorf("ca_file: %w", err)
		}
	} else if s.skipName {
		return nil, errors.New("skip_verify_name needs ca_file: without it, anybody with a public certificate would pass")
	}
	if cert, key := t.take("cert_file"), t.take("key_file"); cert+key != "" {
		if s.certificate, err = tlsfiles.Certificate(cert, key, log); err != nil {
			return nil, fmt.Errorf("cert_file and key_file: %w", err)
		}
	}
	return s, nil
}

func (s *tlsSettings) config(host string) *tls.Config {
	names := append([]string{host}, s.urlHosts...)
	if s.serverName != "" {
		names = []string{s.serverName}
	}
	// crypto/tls checks exactly one name, so verify does its work.
	config := &tls.Config{MinVersion: tls.VersionTLS12, InsecureSkipVerify: true}
	if i := slices.IndexFunc(names, func(name string) bool { return net.ParseIP(name) == nil }); i >= 0 {
		config.ServerName = names[i]
	}
	if !s.skipVerify {
		config.VerifyConnection = func(state tls.ConnectionState) error { return s.verify(state.PeerCertificates, names) }
	}
	if s.certificate != nil {
		config.Certificates = []tls.Certificate{*s.certificate.Get()}
	}
	return config
}

// verify accepts a chain that leads to an authority, for any one of names.
func (s *tlsSettings) verify(chain []*x509.Certificate, names []string) error {
	options := x509.VerifyOptions{Intermediates: x509.NewCertPool()}
	if s.authorities != nil {
		options.Roots = s.authorities.Get()
	}
	for _, intermediate := range chain[1:] {
		options.Intermediates.AddCert(intermediate)
	}
	_, err := chain[0].Verify(options)
	if err == nil && !s.skipName && !slices.ContainsFunc(names, func(name string) bool { return chain[0].VerifyHostname(name) == nil }) {
		err = chain[0].VerifyHostname(names[0])
	}
	if err != nil {
		return &tls.CertificateVerificationError{UnverifiedCertificates: chain, Err: err}
	}
	return nil
}
