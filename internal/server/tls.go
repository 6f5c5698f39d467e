package server

import (
	"crypto/tls"
	"log/slog"

	"github.com/headgate/headgate/internal/tlsfiles"
)

// LoadTLS returns a listener's TLS settings. With clientCAFile, clients need a
// certificate signed by it. Changes to the files are picked up without a restart.
func LoadTLS(certFile, keyFile, clientCAFile string, log *slog.Logger) (*tls.Config, error) {
	certificate, err := tlsfiles.Certificate(certFile, keyFile, log)
	if err != nil {
		return nil, err
	}
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	config.GetCertificate = func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return certificate.Get(), nil }
	if clientCAFile == "" {
		return config, nil
	}
	authorities, err := tlsfiles.Authorities(clientCAFile, log)
	if err != nil {
		return nil, err
	}
	config.ClientAuth, config.NextProtos = tls.RequireAndVerifyClientCert, []string{"h2", "http/1.1"}
	base := config.Clone()
	config.GetConfigForClient = func(*tls.ClientHelloInfo) (*tls.Config, error) {
		current := base.Clone()
		current.ClientCAs = authorities.Get()
		return current, nil
	}
	return config, nil
}
