package redisstore

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"regexp"
	"strings"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"

	"github.com/headgate/headgate/internal/remote"
)

// urlPattern splits off the scheme's topology and the list of hosts, which
// url.Parse does not take.
var urlPattern = regexp.MustCompile(`^(?i)(rediss?|unix)(?:\+(sentinel|cluster))?://([^/?#]*@)?([^/?#@]*)([/?][^#]*)?$`)

// No error quotes the URL, which may hold a password.
var errURL = errors.New("the URL must be like redis://user:password@host:6379/0, with special characters percent-encoded; " +
	"its scheme is redis, rediss or unix, or redis or rediss with +sentinel or +cluster")

// target is a URL as go-redis takes it, and what Headgate adds to that.
type target struct {
	*url.URL
	topology string
	query    url.Values
	tls      *tls.Config // nil unless more than the scheme says is set
	sockets  *remote.Sockets
}

func newClient(text string, override *tls.Config, sockets *remote.Sockets) (client redis.UniversalClient, err error) {
	t, err := parseTarget(text)
	if err == nil {
		t.tls, t.sockets = cmp.Or(override, t.tls), sockets
		switch t.topology {
		case "sentinel":
			client, err = t.sentinelClient()
		case "cluster":
			client, err = t.clusterClient()
		default:
			client, err = t.serverClient()
		}
	}
	if err != nil {
		return nil, fmt.Errorf("redisstore: %w", err)
	}
	return client, nil
}

func parseTarget(text string) (*target, error) {
	parts := urlPattern.FindStringSubmatch(strings.TrimSpace(text))
	if parts == nil {
		return nil, errURL
	}
	t := &target{topology: strings.ToLower(parts[2])}
	hosts := strings.Split(parts[4], ",")
	if t.topology == "" && len(hosts) > 1 {
		return nil, errors.New("several hosts need the scheme redis+sentinel or redis+cluster")
	}
	for i, host := range hosts {
		if _, _, err := net.SplitHostPort(host); err != nil && t.topology != "" {
			hosts[i] = host + map[string]string{"sentinel": ":26379", "cluster": ":6379"}[t.topology]
		}
	}
	var err error
	t.URL, err = url.Parse(parts[1] + "://" + parts[3] + hosts[0] + parts[5])
	if err != nil || strings.Contains(t.EscapedPath(), "@") {
		return nil, errURL
	}
	if t.query, err = url.ParseQuery(t.RawQuery); err != nil {
		return nil, errURL
	}
	for name := range t.query {
		if strings.Contains(name, "@") { // the rest of a password with a bare ?
			return nil, errURL
		}
	}
	for _, host := range hosts[1:] {
		t.query.Add("addr", host)
	}
	if !t.query.Has("protocol") {
		t.query.Set("protocol", "2") // spares a look for pushed messages at every call
	}
	return t, t.loadTLS()
}

// take removes a parameter that go-redis does not know.
func (t *target) take(name string) string {
	defer t.query.Del(name)
	return t.query.Get(name)
}

func (t *target) text() string {
	t.RawQuery = t.query.Encode()
	return t.String()
}

func (t *target) loadTLS() error {
	ca, cert, key := t.take("ca_file"), t.take("cert_file"), t.take("key_file")
	if ca+cert+key == "" {
		return nil
	}
	if t.Scheme != "rediss" {
		return errors.New("ca_file, cert_file and key_file need the scheme rediss")
	}
	t.tls = &tls.Config{MinVersion: tls.VersionTLS12}
	if ca != "" {
		pem, err := os.ReadFile(ca)
		if err != nil {
			return fmt.Errorf("ca_file: %w", err)
		}
		if t.tls.RootCAs = x509.NewCertPool(); !t.tls.RootCAs.AppendCertsFromPEM(pem) {
			return fmt.Errorf("ca_file: %s holds no PEM certificate", ca)
		}
	}
	if cert+key != "" {
		pair, err := tls.LoadX509KeyPair(cert, key)
		if err != nil {
			return fmt.Errorf("cert_file and key_file: %w", err)
		}
		t.tls.Certificates = []tls.Certificate{pair}
	}
	return nil
}

// The breaker does the retrying, so each client below fails at once and heeds
// deadlines. It does not announce itself, which an ACL user may not be allowed to.

func (t *target) serverClient() (redis.UniversalClient, error) {
	o, err := redis.ParseURL(t.text())
	if err != nil {
		return nil, err
	}
	o.ContextTimeoutEnabled, o.MaxRetries, o.DialerRetries, o.DisableIdentity = true, -1, 1, true
	o.DialTimeout, o.TLSConfig = cmp.Or(o.DialTimeout, dialTimeout), cmp.Or(t.tls, o.TLSConfig)
	o.Dialer, o.PoolSize = dialer(o.TLSConfig, t.sockets), cmp.Or(o.PoolSize, remote.MaxConnections)
	o.MaintNotificationsConfig = &maintnotifications.Config{Mode: maintnotifications.ModeDisabled}
	return redis.NewClient(o), nil
}

func (t *target) clusterClient() (redis.UniversalClient, error) {
	if path := strings.Trim(t.Path, "/"); path != "" && path != "0" {
		return nil, errors.New("a Cluster has only database 0")
	}
	o, err := redis.ParseClusterURL(t.text())
	if err != nil {
		return nil, err
	}
	o.ContextTimeoutEnabled, o.MaxRetries, o.DialerRetries, o.DisableIdentity = true, -1, 1, true
	o.DialTimeout, o.TLSConfig = cmp.Or(o.DialTimeout, dialTimeout), cmp.Or(t.tls, o.TLSConfig)
	o.Dialer, o.PoolSize = dialer(o.TLSConfig, t.sockets), cmp.Or(o.PoolSize, remote.MaxConnections)
	o.MaintNotificationsConfig = &maintnotifications.Config{Mode: maintnotifications.ModeDisabled}
	return redis.NewClusterClient(o), nil
}

func (t *target) sentinelClient() (redis.UniversalClient, error) {
	primary, database, _ := strings.Cut(strings.Trim(t.Path, "/"), "/")
	if primary == "" {
		return nil, errors.New("a Sentinel URL names its primary: redis+sentinel://host:26379/primary-name")
	}
	user, sentinelUser, sentinelPassword := t.User, t.take("sentinel_username"), t.take("sentinel_password")
	t.Path, t.RawPath, t.User = "/"+database, "", nil
	o, err := redis.ParseFailoverURL(t.text())
	if err != nil {
		return nil, err
	}
	password, _ := user.Password()
	o.MasterName, o.Username, o.Password = primary, cmp.Or(user.Username(), o.Username), cmp.Or(password, o.Password)
	o.SentinelUsername, o.SentinelPassword = sentinelUser, sentinelPassword
	o.ContextTimeoutEnabled, o.MaxRetries, o.DialerRetries, o.DisableIdentity = true, -1, 1, true
	if o.TLSConfig != nil {
		o.TLSConfig.ServerName = "" // each server is checked under the name that it is dialled by
	}
	o.DialTimeout, o.TLSConfig = cmp.Or(o.DialTimeout, dialTimeout), cmp.Or(t.tls, o.TLSConfig)
	o.Dialer, o.PoolSize = dialer(o.TLSConfig, t.sockets), cmp.Or(o.PoolSize, remote.MaxConnections)
	return redis.NewFailoverClient(o), nil
}
