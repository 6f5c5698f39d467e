package engine

import (
	"context"
	"sync"

	"github.com/headgate/headgate/shed"
)

// A Place is a request's ticket with a shedder that stands before an engine in a
// chain of interceptors. The engine finds it in the request's context, gives it up
// while the request waits in a queue, and asks for it again at its turn.
type Place struct {
	shedder  shed.Shedder
	priority shed.Priority
	outer    *Place // with an earlier shedder in the chain

	mu     sync.Mutex
	ticket *shed.Ticket // nil once the request is over
}

type placeKey struct{}

// NewPlace takes the ticket of a request that shedder has admitted. Call Done when the request ends.
func NewPlace(ctx context.Context, shedder shed.Shedder, priority shed.Priority, ticket *shed.Ticket) *Place {
	return &Place{shedder: shedder, priority: priority, outer: placeIn(ctx), ticket: ticket}
}

// In returns the context to pass down the chain. A nil Place leaves ctx as it is.
func (p *Place) In(ctx context.Context) context.Context {
	if p == nil {
		return ctx
	}
	return context.WithValue(ctx, placeKey{}, p)
}

// Done gives the place up for good.
func (p *Place) Done() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.ticket.Done()
	p.ticket = nil
}

func placeIn(ctx context.Context) *Place {
	place, _ := ctx.Value(placeKey{}).(*Place)
	return place
}

// vacate gives up this place and the outer ones until they are retaken.
func (p *Place) vacate() {
	for ; p != nil; p = p.outer {
		p.mu.Lock()
		p.ticket.Done()
		p.mu.Unlock()
	}
}

// retake asks for the places again. It returns the ticket of a shedder that refuses, or nil.
func (p *Place) retake(ctx context.Context) (refusal *shed.Ticket) {
	for ; p != nil && refusal == nil; p = p.outer {
		p.mu.Lock()
		if p.ticket != nil && !p.ticket.Shed {
			p.ticket.Done()
			if p.ticket = readmit(ctx, p.shedder, p.priority); !p.ticket.Allowed {
				refusal = p.ticket
			}
		}
		p.mu.Unlock()
	}
	return refusal
}
