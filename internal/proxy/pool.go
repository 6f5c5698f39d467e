package proxy

import (
	"context"
	"net"
	"slices"
	"sync"
	"time"
)

const (
	mostIdle    = 1024
	longestIdle = 50 * time.Second
	sweepEvery  = time.Second
)

// A pool keeps connections to one address. No goroutine watches an idle one, so
// [upstreamConn.send] finds out whether it is still open, and a sweep drops those that are not.
type pool struct {
	dialer  *net.Dialer
	address string

	mu sync.Mutex
	// idle has the most recently used connection last.
	idle     []*upstreamConn
	sweeping bool
}

func (p *pool) get(ctx context.Context) (*upstreamConn, error) {
	p.mu.Lock()
	if last := len(p.idle) - 1; last >= 0 {
		c := p.idle[last]
		p.idle[last], p.idle = nil, p.idle[:last]
		p.mu.Unlock()
		return c, nil
	}
	p.mu.Unlock()
	socket, err := p.dialer.DialContext(ctx, "tcp", p.address)
	if err != nil {
		return nil, err
	}
	return newUpstreamConn(socket.(*net.TCPConn))
}

func (p *pool) put(c *upstreamConn) {
	c.idleSince = time.Now()
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.idle) == mostIdle {
		c.Close()
		return
	}
	if p.idle = append(p.idle, c); !p.sweeping {
		p.sweeping = true
		time.AfterFunc(sweepEvery, p.sweep)
	}
}

// sweep closes the connections that are too old, or that the upstream has closed.
func (p *pool) sweep() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.idle = slices.DeleteFunc(p.idle, func(c *upstreamConn) bool {
		idle := time.Since(c.idleSince)
		spent := idle > longestIdle || idle > sweepEvery && c.isStale()
		if spent {
			c.Close()
		}
		return spent
	})
	if p.sweeping = len(p.idle) > 0; p.sweeping {
		time.AfterFunc(sweepEvery, p.sweep)
	}
}

func (p *pool) closeIdle() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, c := range p.idle {
		c.Close()
	}
	p.idle = nil
}
