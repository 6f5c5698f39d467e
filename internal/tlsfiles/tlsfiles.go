// Package tlsfiles reads certificates from PEM files, and reads them again when
// they are next needed, so that a renewal takes no restart.
package tlsfiles

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"time"
)

// TTL is how long what was read is used before the files are read again.
const TTL = 2 * time.Second

// Certificate follows a certificate chain and its key.
func Certificate(certFile, keyFile string, log *slog.Logger) (*Followed[*tls.Certificate], error) {
	return follow(certFile, log, func() (*tls.Certificate, error) {
		pair, err := tls.LoadX509KeyPair(certFile, keyFile)
		return &pair, err
	})
}

// Authorities follows the certificates of authorities.
func Authorities(file string, log *slog.Logger) (*Followed[*x509.CertPool], error) {
	return follow(file, log, func() (*x509.CertPool, error) { return ReadAuthorities(file) })
}

// ReadAuthorities reads the certificates of authorities once.
func ReadAuthorities(file string) (*x509.CertPool, error) {
	pem, err := os.ReadFile(file)
	if err != nil {
		return nil, err
	}
	pool := x509.NewCertPool()
	if !pool.AppendCertsFromPEM(pem) {
		return nil, fmt.Errorf("%s holds no PEM certificate", file)
	}
	return pool, nil
}

// Followed is what a file held when it was last good.
type Followed[T any] struct {
	file string
	log  *slog.Logger
	load func() (T, error)

	mu      sync.Mutex
	current T
	readAt  time.Time
}

func follow[T any](file string, log *slog.Logger, load func() (T, error)) (*Followed[T], error) {
	first, err := load()
	return &Followed[T]{file: file, log: log, load: load, current: first, readAt: time.Now()}, err
}

// Get never fails: if the file has gone bad, it warns and gives the last good value.
func (f *Followed[T]) Get() T {
	f.mu.Lock()
	defer f.mu.Unlock()
	if time.Since(f.readAt) >= TTL {
		f.readAt = time.Now()
		if next, err := f.load(); err != nil {
			f.log.Warn("keeping the last good certificate", "file", f.file, "error", err)
		} else {
			f.current = next
		}
	}
	return f.current
}
