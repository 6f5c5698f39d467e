package server

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// A Service answers the connections of one listener.
type Service interface {
	// Serve returns when the service is stopped or the listener fails.
	Serve(net.Listener) error
	// Stop accepts no more work and waits for what is in flight. When ctx ends
	// it cuts off the rest and returns ctx's error.
	Stop(ctx context.Context) error
}

// A Group runs listeners that start together and stop together.
type Group struct {
	Log *slog.Logger
	// ClientTimeout is how long an HTTP client may stall in the middle of
	// sending a body or reading a response. Zero is no limit.
	ClientTimeout time.Duration
	// DrainDelay is how long the group goes on serving, while it reports that
	// it is not ready, before it stops accepting.
	DrainDelay time.Duration
	// DrainTimeout is how long requests in flight then have to finish.
	DrainTimeout time.Duration
	// Wrappers has, by a listener's name, what stands between its socket and its service.
	Wrappers map[string]func(net.Listener) net.Listener

	members []member
	ready   atomic.Bool
}

type member struct {
	name, address string
	service       Service
}

// Add registers a service, under the name of the flag that gave its address.
// An empty address leaves it off.
func (g *Group) Add(name, address string, service Service) {
	if address != "" {
		g.members = append(g.members, member{name, address, service})
	}
}

// Ready reports whether every listener is open and no stop has begun.
func (g *Group) Ready() bool { return g.ready.Load() }

// Run serves until ctx ends or a listener fails, then drains. If any address
// cannot be opened, nothing is served.
func (g *Group) Run(ctx context.Context) error {
	if len(g.members) == 0 {
		return errors.New("every listener is off, so there is nothing to serve")
	}
	listeners := make([]net.Listener, len(g.members))
	for i, m := range g.members {
		listener, err := net.Listen("tcp", m.address)
		if err != nil {
			return fmt.Errorf("--%s: %w", m.name, err)
		}
		defer listener.Close()
		if wrap := g.Wrappers[m.name]; wrap != nil {
			listener = wrap(listener)
		}
		listeners[i] = listener
	}

	g.ready.Store(true)
	ended := make(chan error, len(g.members))
	for i, m := range g.members {
		g.Log.Info("listening", "listener", m.name, "address", listeners[i].Addr().String())
		go func() { ended <- fmt.Errorf("--%s: %w", m.name, m.service.Serve(listeners[i])) }()
	}
	g.Log.Info("ready")

	select {
	case err := <-ended:
		g.drain(0)
		return err
	case <-ctx.Done():
		g.drain(g.DrainDelay)
		return nil
	}
}

func (g *Group) drain(delay time.Duration) {
	g.ready.Store(false)
	g.Log.Info("stopping")
	time.Sleep(delay)

	ctx, cancel := context.WithTimeout(context.Background(), g.DrainTimeout)
	defer cancel()
	var stopping sync.WaitGroup
	for _, m := range g.members {
		stopping.Go(func() {
			if m.service.Stop(ctx) != nil {
				g.Log.Warn("cut off requests that outlasted --drain-timeout", "listener", m.name)
			}
		})
	}
	stopping.Wait()
	g.Log.Info("stopped")
}

// IsLoopback reports whether a listener on address can be reached from this
// machine only. Of names, only localhost is taken to be.
func IsLoopback(address string) bool {
	host, _, err := net.SplitHostPort(address)
	return err == nil && (host == "localhost" || net.ParseIP(host).IsLoopback())
}
