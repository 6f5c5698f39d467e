package server

import (
	"context"
	"net/http"
	"os"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/ops"
)

// FollowTables keeps the policy's tables up to date, and has them read again on
// each signal, until ctx ends.
func (n *Node) FollowTables(ctx context.Context, signals <-chan os.Signal) {
	n.policy.FollowTables(ctx, n.Log)
	for {
		select {
		case <-signals:
			n.policy.RefreshTables()
		case <-ctx.Done():
			return
		}
	}
}

// refresh ignores the body, so that a billing system's webhook can call it as it is.
func (a *api) refresh(w http.ResponseWriter, r *http.Request) error {
	a.policy.RefreshTables()
	reach := a.Engine.Agent().AskForRefresh(context.WithoutCancel(r.Context()))
	if reach == ops.Pending {
		return headgate.ErrStoreDown
	}
	writeJSON(w, http.StatusOK, map[string]any{"tables": len(a.Engine.Policy().Tables()), "scope": reach})
	return nil
}
