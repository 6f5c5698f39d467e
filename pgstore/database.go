package pgstore

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/headgate/headgate/internal/pgurl"
	"github.com/headgate/headgate/internal/remote"
)

const (
	// The defaults of a pool that Open makes. The least is for two lanes and a heartbeat.
	minConnections, maxConnections = 3, 10
	connectTimeout                 = 2 * time.Second
	// pingAfter is how long a connection may be idle before it is tested.
	pingAfter = 30 * time.Second
	// closeTimeout is how long to wait for connections to a server that hangs.
	closeTimeout = 250 * time.Millisecond
)

// database is a pool, and what is known of the server behind it.
type database struct {
	pool    *pgxpool.Pool
	owned   bool
	sockets *remote.Sockets

	// losesStatements is set once a session has lost a prepared statement.
	losesStatements atomic.Bool
	// ready says that the tables are there, in this release's format.
	ready atomic.Bool

	mu    sync.Mutex
	setup *setup // the one under way
}

func openDatabase(url string, sockets *remote.Sockets) (*database, error) {
	config, err := pgurl.Parse(url)
	if err != nil {
		return nil, fmt.Errorf("pgstore: %w", err)
	}
	conn := config.ConnConfig
	conn.ConnectTimeout = cmp.Or(conn.ConnectTimeout, connectTimeout)
	conn.RuntimeParams["application_name"] = cmp.Or(conn.RuntimeParams["application_name"], "headgate")
	otherHost := func(f *pgconn.FallbackConfig) bool { return f.Host != conn.Host || f.Port != conn.Port }
	if conn.ValidateConnect == nil && slices.ContainsFunc(conn.Fallbacks, otherHost) {
		conn.ValidateConnect = pgconn.ValidateConnectTargetSessionAttrsReadWrite
	}
	conn.OnNotice = noteWarning
	dial := conn.DialFunc
	conn.DialFunc = func(ctx context.Context, network, addr string) (net.Conn, error) {
		socket, err := dial(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		return sockets.Watch(socket), nil
	}
	if !strings.Contains(url, "pool_max_conns") {
		config.MaxConns = max(maxConnections, config.MinConns)
	}
	if !strings.Contains(url, "pool_min_conns") {
		config.MinConns = min(minConnections, config.MaxConns)
	}
	// Connections that were opened together are not all replaced together.
	config.MaxConnLifetimeJitter = cmp.Or(config.MaxConnLifetimeJitter, config.MaxConnLifetime/2)
	config.ShouldPing = func(_ context.Context, idle pgxpool.ShouldPingParams) bool { return idle.IdleDuration > pingAfter }
	pool, err := pgxpool.NewWithConfig(context.Background(), config)
	if err != nil {
		return nil, fmt.Errorf("pgstore: %w", err)
	}
	return &database{pool: pool, owned: true, sockets: sockets}, nil
}

// close lets transactions that are under way finish.
func (db *database) close() {
	if !db.owned {
		return
	}
	closed := make(chan struct{})
	go func() {
		db.pool.Close()
		close(closed)
	}()
	select {
	case <-closed:
	case <-time.After(closeTimeout):
	}
}
