package writeback

import (
	"crypto/rand"
	"time"

	"github.com/headgate/headgate/internal/algorithm"
	"github.com/headgate/headgate/internal/store"
)

const (
	// A group that may have been applied is tried again for retryWindow. Its
	// receipt outlasts that, and the store's own clock ends the window.
	retryWindow, receiptLife = time.Minute, time.Minute + 10*time.Second

	// MaxItems is how many items can go under one receipt.
	MaxItems = 63
)

// receipts holds a lease for each group that the store has applied. It is part
// of the stored format.
var receipts = store.NewInternalLimit(store.InternalName("receipts"), algorithm.Limit{
	Kind: algorithm.Concurrency, Rate: algorithm.MaxUnits, Period: receiptLife.Microseconds(), Capacity: algorithm.MaxUnits,
})

// A Sender applies a group whose keys are digests. After an error, outcome is as in [store.Request].
type Sender func(group *store.Group) (outcome func() store.Outcome, err error)

// A Receipt makes a group of corrections act once, however often it is sent.
type Receipt struct {
	id       algorithm.LeaseID
	deadline int64
	inDoubt  bool // an attempt's outcome is unknown
}

// NewReceipt returns one for a group that is first sent at now.
func NewReceipt(now int64) Receipt {
	r := Receipt{deadline: now + retryWindow.Microseconds()}
	rand.Read(r.id[:])
	return r
}

// Group starts a group with the receipt, which is kept under a key's digest.
// Append the corrections to its Items.
func (r *Receipt) Group(digest string) *store.Group {
	return &store.Group{Guarded: true, Items: []store.Item{{
		Limit: &receipts, Key: digest, ID: receipts.Counter(digest), Op: store.Claim, Cost: 1, Time: r.deadline,
		Lease: algorithm.Lease{ID: r.id, Life: receiptLife.Microseconds()},
	}}}
}

// Status is what has become of a group.
type Status uint8

// The statuses.
const (
	// Delivered is a group that the store has applied.
	Delivered Status = iota
	// Undelivered has changed nothing, and may be sent under another receipt.
	Undelivered
	// InDoubt may have been applied, and may be sent again under this receipt only.
	InDoubt
	// Abandoned was still in doubt when the receipt ran out, and must not be sent again.
	Abandoned
)

// Send makes one attempt.
func (r *Receipt) Send(send Sender, group *store.Group, now func() int64) Status {
	group.Results = make([]store.Result, len(group.Items))
	outcome, err := send(group)
	unknown := err != nil && outcome != nil && outcome() != store.NotApplied
	switch claim := &group.Results[0]; {
	case err == nil && !claim.NoRoom && claim.At < r.deadline:
		return Delivered
	case r.inDoubt && max(claim.At, now()) >= r.deadline:
		return Abandoned
	case r.inDoubt || unknown:
		r.inDoubt = true
		return InDoubt
	}
	return Undelivered
}
