package redisstore

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"strings"
	"syscall"
	"time"

	"github.com/headgate/headgate/internal/remote"
)

// reportEvery is how often a lasting mistake is logged again.
const reportEvery = time.Minute

const (
	remedyRandomProxy        = "the proxy must keep a key on one server: set twemproxy's distribution to ketama, or Envoy's lb_policy to RING_HASH or MAGLEV"
	remedyUnreachableCluster = "the server is part of a Cluster, whose other nodes must be reachable at the addresses that CLUSTER SLOTS gives"
)

// remedies are for errors that no retry cures, by texts from Redis, Valkey, twemproxy,
// Envoy and crypto/tls. The first that matches applies.
var remedies = []struct {
	texts  []string
	remedy string
}{
	{[]string{"without any password configured", "no password is set"}, "the server has no password: take it out of the URL"},
	{[]string{"WRONGPASS", "invalid password", "invalid username-password"},
		"the user or password is wrong or has expired: correct the URL, with special characters percent-encoded"},
	{[]string{"NOAUTH"}, "the server needs a password: write redis://user:password@host"},
	{[]string{"NOPERM", "no permissions", "can't run this command", "can't access at least one of the keys", "ACL failure"},
		"the user lacks a command or the keys of the prefix: give it the ACL rule in docs/redis.md"},
	{[]string{"DENIED"}, "the server is in protected mode: give it a password, or connect from its own machine"},
	{[]string{"SELECT is not allowed", "DB index is out of range"}, "the server has no such database, and cluster mode has only 0: correct the number in the URL, or leave it out"},
	{[]string{"cluster support disabled"}, "the server is not in cluster mode: write redis:// in place of redis+cluster://"},
	{[]string{"unknown command", "unsupported command", "Unknown Redis command", "Unknown command"},
		"the server must be Redis 6.2 or later, or Valkey, with the commands in docs/redis.md enabled; for a sentinel write redis+sentinel://, and for a proxy redis+proxy://"},
	{[]string{"WRONGTYPE"}, "something else keeps data under this prefix: choose another prefix"},
	{[]string{"tls: certificate required", "tls: bad certificate", "tls: unknown certificate", "tls: expired certificate"},
		"the server wants a client certificate that it trusts: give cert_file and key_file"},
	{[]string{"does not look like a TLS handshake"}, "the server does not speak TLS on this port: write redis:// in place of rediss://"},
	{[]string{errRandomProxy.Error()}, remedyRandomProxy},
}

// remedyFor is empty for an error that may pass by itself.
func (l *link) remedyFor(err error) string {
	_, wrongName := errors.AsType[x509.HostnameError](err)
	_, unverified := errors.AsType[*tls.CertificateVerificationError](err)
	switch hungUp := errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE); {
	case wrongName:
		return "the server's certificate is for another name: give that as server_name, or add skip_verify_name=true to check only the chain"
	case unverified:
		return "the server's certificate is not trusted: give its authority as ca_file, or renew it if it has expired"
	case l.tlsUnanswered.Load() && !l.answered.Load():
		return "the server accepts connections but has not answered a TLS handshake: if it does not speak TLS on this port, write redis:// in place of rediss://"
	case crossesSlots(err):
		return "the server refused keys of two slots in one script: write redis+cluster:// or redis+proxy://, and let it hash by {tag}"
	case redirected(err) && l.proxy:
		return "the address redirects to a Cluster's nodes: write redis+cluster://, or set Envoy's enable_redirection"
	case hungUp && !l.answered.Load() && l.secure:
		return "the server hangs up without an answer: if it wants a client certificate, give cert_file and key_file"
	case hungUp && !l.answered.Load() && l.owned:
		return "the server hangs up without an answer: if it needs TLS write rediss://, and for twemproxy write redis+proxy:// with no user name or database"
	case hungUp && !l.answered.Load():
		return "the server hangs up without an answer: it may need TLS, or be twemproxy, which needs redisstore.Open with redis+proxy://"
	}
	for _, known := range remedies {
		if mentions(err, known.texts...) {
			return known.remedy
		}
	}
	return ""
}

// explain returns the error that callers get for a failure. If it has a remedy, it
// is logged at once.
func (d *driver) explain(l *link, err error) error {
	if errors.Is(err, context.DeadlineExceeded) {
		err = remote.ErrTimeout // not to be taken for the caller's own deadline
	}
	if l.learnFrom(err) {
		return err
	}
	remedy := l.remedyFor(err)
	d.report(remedy, err)
	return withRemedy(remedy, err)
}

// report does nothing without a remedy.
func (d *driver) report(remedy string, err error) {
	if remedy == "" {
		return
	}
	now := time.Now()
	if last, seen := d.reportedAt.LoadOrStore(remedy, now); !seen || now.Sub(last.(time.Time)) >= reportEvery && d.reportedAt.CompareAndSwap(remedy, last, now) {
		d.logger.Error("Redis cannot be used as it is set up", "remedy", remedy, "error", withoutArguments(err))
	}
}

func withRemedy(remedy string, err error) error {
	if err = withoutArguments(err); remedy == "" {
		return err
	}
	return fmt.Errorf("%s: %w", remedy, err)
}

// withoutArguments cuts off what Redis repeats of an unknown command, which for AUTH is the password.
func withoutArguments(err error) error {
	if err != nil {
		if text, _, cut := strings.Cut(err.Error(), ", with args beginning with"); cut {
			return errors.New(text)
		}
	}
	return err
}
