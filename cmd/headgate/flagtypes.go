package main

import (
	"crypto/tls"
	"fmt"
	"log/slog"
	"math"
	"net"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/headgate/headgate/internal/secretfile"
	"github.com/headgate/headgate/internal/server"
)

// An address is where a listener listens. It is empty if the listener is off.
type address string

func (a *address) UnmarshalText(text []byte) error {
	if len(text) == 0 || strings.EqualFold(string(text), "off") {
		*a = ""
		return nil
	}
	if _, _, err := net.SplitHostPort(string(text)); err != nil {
		return fmt.Errorf("want HOST:PORT, :PORT for every interface, or off; found %q", text)
	}
	*a = address(text)
	return nil
}

// A byteSize has a floor, so that a forgotten unit is an error.
type byteSize int64

func (b *byteSize) UnmarshalText(text []byte) error {
	size, err := humanize.ParseBytes(string(text))
	if err != nil || size < 64<<10 || size > math.MaxInt64 {
		return fmt.Errorf("want a size such as 512MiB or 2GB, at least 64KiB; found %q", text)
	}
	*b = byteSize(size)
	return nil
}

// tlsFlags secure one listener. Embed them with the listener's name as a prefix.
type tlsFlags struct {
	Cert     string `name:"tls-cert" placeholder:"FILE" help:"Serve TLS with this certificate chain, reloaded when it is renewed."`
	Key      string `name:"tls-key" placeholder:"FILE" help:"The certificate's private key."`
	ClientCA string `name:"tls-client-ca" placeholder:"FILE" help:"Require client certificates signed by these authorities."`
}

// load returns nil if the listener of the flag --name has no TLS.
func (f tlsFlags) load(name string, log *slog.Logger) (*tls.Config, error) {
	if f == (tlsFlags{}) {
		return nil, nil
	}
	if f.Cert == "" || f.Key == "" {
		return nil, fmt.Errorf("TLS needs both --%s-tls-cert and --%[1]s-tls-key", name)
	}
	config, err := server.LoadTLS(f.Cert, f.Key, f.ClientCA, log)
	if err != nil {
		return nil, fmt.Errorf("TLS for --%s: %w", name, err)
	}
	return config, nil
}

// readSecret returns the value of --name, or the line in the file of --name-file.
func readSecret(name, value, file string) (string, error) {
	if file == "" {
		return value, nil
	}
	if value != "" {
		return "", fmt.Errorf("give --%s or --%[1]s-file, not both", name)
	}
	secret, err := secretfile.Read(file)
	if err != nil {
		return "", fmt.Errorf("--%s-file: %w", name, err)
	}
	if secret == "" || strings.ContainsAny(secret, "\x00\r\n") {
		return "", fmt.Errorf("--%s-file: %s must hold one line of UTF-8 text", name, file)
	}
	return secret, nil
}
