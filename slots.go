package headgate

import (
	"context"
	"slices"

	"github.com/headgate/headgate/internal/store"
)

// slotAccess lets Headgate's own packages use store.SlotsOf. Embedded under this
// name, it adds nothing to the exported API.
type slotAccess = store.SlotAccess

// reservedSlots is a Reservation as a [store.Slots].
type reservedSlots Reservation

func (s *reservedSlots) Detach(match func(limitName string) bool) (free func(context.Context)) {
	slots := s.remove(match)
	return func(ctx context.Context) { s.limiter.refundAll(ctx, slots) }
}

func (s *reservedSlots) MoveTo(other store.Slots) {
	slots, r := s.remove(func(string) bool { return true }), (*Reservation)(other.(*reservedSlots))
	s.mu.Lock()
	rest := (*Reservation)(s).charged()
	s.mu.Unlock()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.charges = slices.Concat(r.charges, slots, rest)
	r.stopRenewal()
	r.scheduleRenewal()
}

// remove returns the matching slots that were taken, and stops renewing them.
func (s *reservedSlots) remove(match func(limitName string) bool) (slots []charge) {
	r := (*Reservation)(s)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.charges = slices.DeleteFunc(r.charges, func(c charge) bool {
		if !c.holdsSlots() || !match(c.def.name) {
			return false
		}
		if c.answeredBy != byFailureMode {
			slots = append(slots, c)
		}
		return true
	})
	r.stopRenewal()
	r.scheduleRenewal()
	return slots
}
