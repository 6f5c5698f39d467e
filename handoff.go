package headgate

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"slices"
	"time"

	"github.com/headgate/headgate/internal/algorithm"
	"github.com/headgate/headgate/internal/store"
)

// A token contains a reservation's charges, so the store need not hold its keys.
// The store holds only a lease, named by the token's hash. Settling ends that lease
// and makes the corrections in one atomic call, so it can happen only once. An
// altered token has another hash, for which there is no lease.

// tokenLeaseName is part of the stored format.
const tokenLeaseName = "headgate:tickets"

var tokenLeases = func() Limit {
	limit := Concurrency(tokenLeaseName, maxUnits)
	limit.def.whole = store.NewInternalLimit(tokenLeaseName, limit.def.numbers())
	return limit
}()

func tokenLeaseItem(key string, op store.Op, lease algorithm.Lease) store.Item {
	check := tokenLeases.For(key)
	item := check.item()
	item.Op, item.Lease = op, lease
	return item
}

func tokenLeaseOf(payload []byte) *algorithm.LeaseID {
	sum := sha256.Sum256(payload)
	return (*algorithm.LeaseID)(sum[:len(algorithm.LeaseID{})])
}

// tokenPayload is read by other releases in a fleet: add fields, never change them.
type tokenPayload struct {
	Nonce   string        `json:"n"`
	Charges []tokenCharge `json:"c"`
	// Local says that the store failed to take the token lease, so its maker holds it.
	Local bool `json:"l,omitempty"`
}

type tokenCharge struct {
	Kind       algorithm.Kind `json:"a"`
	Name       string         `json:"n"`
	Units      int64          `json:"r"`
	Period     time.Duration  `json:"p"`
	Size       int64          `json:"s,omitempty"`
	Unit       CalendarUnit   `json:"u,omitempty"`
	Zone       string         `json:"z,omitempty"`
	Offset     int            `json:"o,omitempty"` // for a zone that has no rules under its name
	Key        []byte         `json:"k"`
	Cost       int64          `json:"c"`
	Mode       Mode           `json:"m,omitempty"`
	At         int64          `json:"t"`
	Lease      []byte         `json:"l,omitempty"`
	AnsweredBy answeredBy     `json:"h"`
	PerNode    bool           `json:"e,omitempty"`
	// Sent says that the store may have been charged as well as the node's share.
	Sent bool `json:"x,omitempty"`

	Soft   bool     `json:"f,omitempty"`
	Anchor [2]int32 `json:"d,omitzero"` // days and seconds
	Window [2]int64 `json:"w,omitzero"` // if it is not the one that the limit gives for At
	// Tolerance lets a refund wait behind its charge, if that has yet to be reported.
	Tolerance float64 `json:"y,omitempty"`
}

// Handoff returns a token with which any node on the same store can take over the
// reservation, by calling [Limiter.Resume]. This node stops renewing the reservation's
// slots. The slots and the token expire after ttl, unless [Reservation.Renew] extends
// them.
//
// The token holds the reservation's keys, so it is as secret as they are. What
// was charged to this node's share during an outage can be settled only here.
//
// If the store fails now, the error matches [ErrStoreDown]. A token is still
// returned, unless an enforced limit is [FailClosed]. It works only on this node,
// and its slots last for their limit's lease, not ttl, until it is first renewed.
func (r *Reservation) Handoff(ctx context.Context, ttl time.Duration) (token string, err error) {
	if r == nil {
		return "", ErrSettled
	}
	if err := checkPeriod("ttl", ttl); err != nil {
		return "", err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.settled || r.tokenLease != nil {
		return "", ErrSettled
	}
	content := tokenPayload{Nonce: rand.Text()}
	for _, c := range r.charges {
		content.Charges = append(content.Charges, encodeCharge(&c))
		if c.answeredBy == bySharedStore && c.def.isTolerant() {
			r.limiter.tracker.Hurry(c.item.ID) // so that another node's refund finds the charge
		}
	}
	token, err = r.issue(ctx, content, ttl)
	if errors.Is(err, ErrStoreDown) && !slices.ContainsFunc(r.charges, r.limiter.failsClosed) {
		content.Local = true
		token, _ = r.issue(ctx, content, ttl) // memory does not fail
	}
	return token, err
}

func (l *Limiter) failsClosed(c charge) bool {
	return c.answeredBy == bySharedStore && c.item.Op == store.Enforce && l.failureMode(c.def) == FailClosed
}

// issue records a token lease for the content, and returns its token. The caller holds mu.
func (r *Reservation) issue(ctx context.Context, content tokenPayload, ttl time.Duration) (string, error) {
	payload, err := json.Marshal(content)
	if err != nil {
		return "", err
	}
	r.tokenLease, r.tokenIsLocal = tokenLeaseOf(payload), content.Local
	if content.Local {
		r.updateLocalToken(store.Force, ttl.Microseconds())
	} else if err := r.extend(ctx, store.Force, ttl); err != nil {
		r.tokenLease = nil
		return "", err
	}
	r.stopRenewal()
	return base64.RawURLEncoding.EncodeToString(payload), nil
}

// updateLocalToken reports whether there was a token lease to apply op to.
func (r *Reservation) updateLocalToken(op store.Op, life int64) bool {
	g := newGroup()
	defer g.free()
	g.add(tokenLeaseItem("", op, algorithm.Lease{ID: *r.tokenLease, Life: life}), tokenLeases.def)
	r.limiter.applyLocal(g)
	return g.Results[0].Changed
}

// Renew makes a reservation that was handed off last for ttl from now. It
// returns [ErrSettled] if it was settled or has expired. A reservation that was
// not handed off renews itself.
func (r *Reservation) Renew(ctx context.Context, ttl time.Duration) error {
	if r == nil {
		return ErrSettled
	}
	if err := checkPeriod("ttl", ttl); err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.settled:
		return ErrSettled
	case r.tokenLease == nil:
		return nil
	}
	return r.extend(ctx, store.Renew, ttl)
}

func (r *Reservation) extend(ctx context.Context, tokenOp store.Op, ttl time.Duration) error {
	return r.update(ctx, tokenOp, ttl.Microseconds(), func(c *charge) (store.Item, bool) {
		item := c.as(store.Renew, c.item.Cost)
		item.Lease.Life = ttl.Microseconds()
		return item, c.holdsSlots()
	})
}

// Resume returns the reservation for a token from [Reservation.Handoff]. It does not call
// the store, so it cannot tell whether the token is genuine or has expired. Do not trust
// the reservation's checks until Settle or Renew has succeeded.
func (l *Limiter) Resume(token string) (*Reservation, error) {
	errToken := invalid("reservation", "is not a token that Headgate made")
	var content tokenPayload
	payload, err := base64.RawURLEncoding.DecodeString(token)
	if err != nil || hasTooManyCharges(payload) || json.Unmarshal(payload, &content) != nil || content.Nonce == "" || len(content.Charges) > maxChecks {
		return nil, errToken
	}
	r := &Reservation{limiter: l.base, tokenLease: tokenLeaseOf(payload), tokenIsLocal: content.Local}
	for _, encoded := range content.Charges {
		c, ok := encoded.decode()
		if !ok || (c.answeredBy == bySharedStore && l.shared == nil) {
			return nil, errToken
		}
		r.charges = append(r.charges, c)
	}
	return r, l.invalid()
}

// hasTooManyCharges counts the charges of a long payload before they are decoded, as
// two bytes of it can become hundreds in memory. It is also true of broken JSON.
func hasTooManyCharges(payload []byte) bool {
	const short = 32 << 10 // cheap to decode, whatever it holds
	return len(payload) > short && json.Unmarshal(payload, new(struct {
		Charges fewCharges `json:"c"`
	})) != nil
}

// fewCharges fails to decode from an array of more than maxChecks items.
type fewCharges struct{}

func (*fewCharges) UnmarshalJSON(data []byte) error {
	var first [maxChecks + 1]json.RawMessage // package json skips the items that do not fit
	err := json.Unmarshal(data, &first)
	if first[maxChecks] != nil {
		return ErrInvalid
	}
	return err
}

func encodeCharge(c *charge) tokenCharge {
	t := c.def.terms
	encoded := tokenCharge{
		Kind: t.kind, Name: t.name, Units: t.rate.units, Period: t.rate.period, Size: t.size, Unit: t.rate.unit,
		Key: []byte(c.item.Key), Cost: c.item.Cost, Mode: modeOf(c.item.Op), At: c.at, AnsweredBy: c.answeredBy, PerNode: t.perNode, Sent: c.outcome != nil,
	}
	encoded.Soft, encoded.Tolerance, encoded.Anchor = t.soft, t.tolerance, [2]int32{t.anchor.Days, t.anchor.Seconds}
	if t.rate.zone != nil {
		if c.window != c.def.windowAt(c.at) {
			encoded.Window = [2]int64{c.window.Start, c.window.End}
		}
		encoded.Zone = t.rate.zone.String()
		_, encoded.Offset = time.UnixMicro(c.at).In(t.rate.zone).Zone()
	}
	if c.holdsSlots() {
		encoded.Lease = c.item.Lease.ID[:]
	}
	return encoded
}

func (e tokenCharge) decode() (c charge, ok bool) {
	rate := Per(e.Units, e.Period)
	if e.Unit != 0 {
		zone, _ := time.LoadLocation(e.Zone)
		if e.Zone == "" {
			zone = nil
		}
		rate = PerCalendar(e.Units, e.Unit, cmp.Or(zone, time.FixedZone(e.Zone, e.Offset)))
	}
	anchor := algorithm.Anchor{Days: e.Anchor[0], Seconds: e.Anchor[1]}
	limit := terms{kind: e.Kind, name: e.Name, rate: rate, size: e.Size, perNode: e.PerNode, soft: e.Soft, anchor: anchor}.limit()
	if e.Tolerance != 0 {
		limit = limit.WithTolerance(e.Tolerance)
	}
	check := limit.For(string(e.Key)).WithMode(e.Mode)
	if check.validate(true) != nil || e.Cost < 0 || e.Cost > algorithm.MaxUnits || e.AnsweredBy > byLocalStore {
		return charge{}, false
	}
	c = charge{item: check.item(), def: check.limit.def, answeredBy: e.AnsweredBy, at: e.At}
	c.item.Cost = e.Cost
	if c.window = (store.Window{Start: e.Window[0], End: e.Window[1]}); c.window.End == 0 {
		c.window = c.def.windowAt(e.At)
	}
	if e.Sent {
		c.outcome = func() store.Outcome { return store.Unknown }
	}
	copy(c.item.Lease.ID[:], e.Lease)
	return c, true
}
