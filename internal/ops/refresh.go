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
	// clockSlack is how far two nodes' readings of the store's clock may be apart.
	clockSlack = 5 * time.Second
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

// RefreshAsked returns when the last call for a refresh that this node has heard was made, by
// this node's clock, or the zero time. It errs on the late side.
func (a *Agent) RefreshAsked() time.Time {
	if asked := a.refreshAsked.Load(); asked != nil {
		return *asked
	}
	return time.Time{}
}

func (a *Agent) noteRefresh(e *entry) {
	if !strings.HasPrefix(e.Name, refreshPrefix) {
		return
	}
	age := time.Duration(a.clock.now()-e.Written)*time.Millisecond - clockSlack
	if asked := time.Now().Add(-max(age, 0)); asked.After(a.RefreshAsked()) {
		a.refreshAsked.Store(&asked)
	}
}
