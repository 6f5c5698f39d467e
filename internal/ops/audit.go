package ops

import (
	"context"
	"crypto/rand"
	"slices"
	"sync"
	"time"

	"github.com/headgate/headgate/internal/store"
)

const auditLife = 30 * 24 * time.Hour

var auditList = store.List{Name: "audit", Most: 500, Evict: true}

// An Action is one line of the audit: something that an operator did.
type Action struct {
	ID string    `json:"id"`
	At time.Time `json:"at"`
	// Action is reset, override, block or mode, or one of the last three after "undo ".
	Action string `json:"action"`
	Rule   string `json:"rule"`
	// Key is masked.
	Key    string    `json:"key,omitempty"`
	Effect string    `json:"effect,omitempty"`
	Ends   time.Time `json:"ends,omitzero"`
	Reason string    `json:"reason"`
	By     string    `json:"by"`
	// From is the address of the caller.
	From string `json:"from"`
}

// auditLog holds this node's own actions, oldest first.
type auditLog struct {
	mu     sync.Mutex
	own    []Action
	unsent []store.Record
}

// Audit records an action. FlushAudit, or else the next report, takes it to the store.
func (a *Agent) Audit(action Action) {
	action.ID, action.At = rand.Text(), a.Now()
	log := &a.audit
	log.mu.Lock()
	defer log.mu.Unlock()
	log.own = appendBounded(log.own, action)
	if a.records != nil {
		log.unsent = appendBounded(log.unsent, store.Record{Name: action.ID, Value: encode(action), Written: action.At.UnixMilli(), Expires: action.At.Add(auditLife).UnixMilli()})
	}
}

func appendBounded[T any](list []T, item T) []T {
	return append(list[max(len(list)+1-auditList.Most, 0):], item)
}

// FlushAudit takes the recorded actions to the store.
func (a *Agent) FlushAudit(ctx context.Context) error {
	log := &a.audit
	log.mu.Lock()
	batch := slices.Clone(log.unsent)
	log.mu.Unlock()
	if len(batch) == 0 {
		return nil
	}
	if err := a.records.Post(ctx, auditList, batch...); err != nil {
		return err
	}
	log.mu.Lock()
	defer log.mu.Unlock()
	log.unsent = slices.DeleteFunc(log.unsent, func(r store.Record) bool { return slices.Contains(batch, r) })
	return nil
}

// Actions returns the fleet's last actions, newest first. With an error, which
// is the store's, they are this node's alone.
func (a *Agent) Actions(ctx context.Context) ([]Action, error) {
	stored, err := readOthers[Action](ctx, a, auditList)
	a.audit.mu.Lock()
	actions := slices.Clone(a.audit.own)
	a.audit.mu.Unlock()
	own := map[string]bool{}
	for _, action := range actions {
		own[action.ID] = true
	}
	slices.Reverse(actions)
	actions = append(actions, slices.DeleteFunc(stored, func(action Action) bool { return own[action.ID] })...)
	slices.SortStableFunc(actions, func(a, b Action) int { return b.At.Compare(a.At) })
	return actions[:min(len(actions), auditList.Most)], err
}
