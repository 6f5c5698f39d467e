package redisstore

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"

	"github.com/headgate/headgate/internal/remote"
)

// linkTo makes the client that a URL describes. It opens no connection.
func linkTo(url string, override *tls.Config, sockets *remote.Sockets, log *slog.Logger) (l *link, err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("redisstore: %w", err)
		}
	}()
	t, err := parseTarget(url)
	if err != nil {
		return nil, err
	}
	secure, err := t.tlsConfig(override, log)
	if err != nil {
		return nil, err
	}
	build := t.serverClient
	switch t.topology {
	case "sentinel":
		build = t.sentinelClient
	case "cluster":
		build = t.clusterClient
	}
	unanswered := new(atomic.Bool)
	client, err := build(dialer(secure, sockets, unanswered))
	if err != nil {
		return nil, err
	}
	l = newLink(client)
	l.secure, l.tlsUnanswered = secure != nil, unanswered
	l.owned, l.proxy, l.endpoint = true, t.topology == "proxy", t.topology+" "+l.name+" "+strings.Join(t.hosts, ",")
	if t.topology == "sentinel" {
		l.plain = nil
		l.setLayout(oneServer)
	}
	return l, nil
}

// clientOptions points at the fields that go-redis's three option types share.
type clientOptions struct {
	dialer                         *dialFunc
	dialTimeout                    *time.Duration
	poolSize, retries, dialRetries *int
	heedsDeadlines, anonymous      *bool
}

// set holds for every client that Headgate makes. The breaker does the retrying, so
// a client fails at once and heeds deadlines. It does not announce itself, which an
// ACL user may not be allowed to.
func (o clientOptions) set(dial dialFunc) {
	*o.dialer, *o.dialTimeout = dial, cmp.Or(*o.dialTimeout, dialTimeout)
	*o.poolSize = cmp.Or(*o.poolSize, remote.MaxConnections)
	*o.retries, *o.dialRetries = -1, 1
	*o.heedsDeadlines, *o.anonymous = true, true
}

func noMaintenanceNotices() *maintnotifications.Config {
	return &maintnotifications.Config{Mode: maintnotifications.ModeDisabled}
}

func (t *target) serverClient(dial dialFunc) (redis.UniversalClient, error) {
	o, err := redis.ParseURL(t.text())
	if err != nil {
		return nil, err
	}
	if t.topology == "proxy" && (o.DB != 0 || o.ClientName != "" || o.Protocol != 2) {
		return nil, errors.New("a proxy takes no database number, client_name or protocol: twemproxy sets the database with redis_db")
	}
	clientOptions{&o.Dialer, &o.DialTimeout, &o.PoolSize, &o.MaxRetries, &o.DialerRetries, &o.ContextTimeoutEnabled, &o.DisableIdentity}.set(dial)
	o.MaintNotificationsConfig = noMaintenanceNotices()
	client := redis.NewClient(o)
	if o.Protocol == 2 {
		client.AddHook(noHello{})
	}
	return client, nil
}

func (t *target) clusterClient(dial dialFunc) (redis.UniversalClient, error) {
	if path := strings.Trim(t.Path, "/"); path != "" && path != "0" {
		return nil, errors.New("a Cluster has only database 0")
	}
	o, err := redis.ParseClusterURL(t.text())
	if err != nil {
		return nil, err
	}
	return newClusterClient(o, dial), nil
}

// clusterClientLike reaches the Cluster that a plain client's server is part of.
func clusterClientLike(o *redis.Options) *redis.ClusterClient {
	return newClusterClient(&redis.ClusterOptions{
		Addrs: []string{o.Addr}, ClientName: o.ClientName, Protocol: o.Protocol, OnConnect: o.OnConnect,
		Username: o.Username, Password: o.Password, CredentialsProvider: o.CredentialsProvider,
		CredentialsProviderContext: o.CredentialsProviderContext, StreamingCredentialsProvider: o.StreamingCredentialsProvider,
		DialTimeout: o.DialTimeout, PoolSize: o.PoolSize, ConnMaxIdleTime: o.ConnMaxIdleTime, ConnMaxLifetime: o.ConnMaxLifetime,
	}, o.Dialer)
}

func newClusterClient(o *redis.ClusterOptions, dial dialFunc) *redis.ClusterClient {
	clientOptions{&o.Dialer, &o.DialTimeout, &o.PoolSize, &o.MaxRetries, &o.DialerRetries, &o.ContextTimeoutEnabled, &o.DisableIdentity}.set(dial)
	o.MaintNotificationsConfig = noMaintenanceNotices()
	return redis.NewClusterClient(o)
}

func (t *target) sentinelClient(dial dialFunc) (redis.UniversalClient, error) {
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
	clientOptions{&o.Dialer, &o.DialTimeout, &o.PoolSize, &o.MaxRetries, &o.DialerRetries, &o.ContextTimeoutEnabled, &o.DisableIdentity}.set(dial)
	return redis.NewFailoverClient(o), nil
}

// noHello keeps go-redis from opening a connection with HELLO, at which twemproxy
// hangs up. It answers as a server without that command would, and go-redis then
// uses AUTH.
type noHello struct{}

func (noHello) DialHook(next redis.DialHook) redis.DialHook { return next }

func (noHello) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

func (noHello) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if _, isMap := cmd.(*redis.MapStringInterfaceCmd); isMap && cmd.Name() == "hello" {
			return helloSkipped{}
		}
		return next(ctx, cmd)
	}
}

// helloSkipped is a [redis.Error].
type helloSkipped struct{}

func (helloSkipped) Error() string { return "ERR HELLO was not sent" }
func (helloSkipped) RedisError()   {}
