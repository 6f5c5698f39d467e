package redisstore

import (
	"context"
	"crypto/tls"
	"net"
	"time"

	"github.com/headgate/headgate/internal/remote"
)

const dialTimeout = time.Second

// dialer makes the connections of a client that [Open] made, with TLS if config is set.
func dialer(config *tls.Config, sockets *remote.Sockets) func(ctx context.Context, network, addr string) (net.Conn, error) {
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		defer sockets.Connecting()()
		conn, err := new(net.Dialer).DialContext(ctx, network, addr) // go-redis bounds ctx by its DialTimeout
		if err != nil {
			return nil, err
		}
		conn = sockets.Watch(conn)
		if config == nil {
			return conn, nil
		}
		named := config.Clone()
		if named.ServerName == "" {
			named.ServerName, _, _ = net.SplitHostPort(addr)
		}
		secure := tls.Client(conn, named)
		if err := secure.HandshakeContext(ctx); err != nil {
			conn.Close()
			return nil, err
		}
		return secure, nil
	}
}
