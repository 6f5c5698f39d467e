package redisstore

import (
	"context"
	"crypto/tls"
	"net"
	"sync/atomic"
	"time"

	"github.com/headgate/headgate/internal/remote"
)

const dialTimeout = time.Second

type dialFunc = func(ctx context.Context, network, addr string) (net.Conn, error)

// dialer makes the connections of a client that [Open] made, with TLS if secure is set.
// unanswered is true from the start of a handshake until the server responds to one.
func dialer(secure tlsConfigFunc, sockets *remote.Sockets, unanswered *atomic.Bool) dialFunc {
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		defer sockets.Connecting()()
		conn, err := new(net.Dialer).DialContext(ctx, network, addr) // go-redis bounds ctx by its DialTimeout
		if err != nil {
			return nil, err
		}
		conn = sockets.Watch(conn)
		if secure == nil {
			return conn, nil
		}
		host, _, _ := net.SplitHostPort(addr)
		encrypted := tls.Client(conn, secure(host))
		unanswered.Store(true)
		err = encrypted.HandshakeContext(ctx)
		if ctx.Err() == nil {
			unanswered.Store(false)
		}
		if err != nil {
			conn.Close()
			return nil, err
		}
		return encrypted, nil
	}
}
