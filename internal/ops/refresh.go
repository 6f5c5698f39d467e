package ops

import (
	"context"
	"strings"
	"time"

	"github.com/headgate/headgate/internal/store"
)

// A call for a refresh is a record in the list of changes, which every node polls
// anyway. Each node has a record of its own, so that one call cannot hide another.
const (
	refreshPrefix = "refresh "
	// refreshLife is how long a node may be cut off from the store and still hear the call.
	refreshLife = 24 * time.Hour
)

// AskForRefresh has every node on the store read its tables again.
func (a *Agent) AskForRefresh(ctx context.Context) Reach {
	if a == nil || !a.Shared() || a.Kept() {
		return ThisNode
	}
	reach, _ := a.write(ctx, refreshPrefix+a.self.ID, func(old *entry) (*entry, error) { // only this function could fail
		now := a.clock.now()
		return &entry{Record: store.Record{Value: `{"kind":"refresh"}`, Written: max(now, old.Written+1), Expires: now + refreshLife.Milliseconds()}}, nil
	})
	return reach
}

// RefreshAsked returns when this node last heard a call for a refresh, or the zero time.
func (a *Agent) RefreshAsked() time.Time {
	if asked := a.refreshAsked.Load(); asked != nil {
		return *asked
	}
	return time.Time{}
}

func (a *Agent) noteRefresh(e *entry) {
	if strings.HasPrefix(e.Name, refreshPrefix) {
		a.refreshAsked.Store(new(time.Now()))
	}
}
