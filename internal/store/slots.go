package store

import "context"

// Slots is what the engine may do with the slots of a *headgate.Reservation, so
// that a request holds none while it waits in a queue and still ends with one
// reservation. The reservation must not have been settled or handed off.
type Slots interface {
	// Detach takes out of the reservation the slots of the limits whose names
	// match. They stay taken until free is called, which calls the store.
	Detach(match func(limitName string) bool) (free func(context.Context))
	// MoveTo hands the slots, and any other charges, to another reservation of the same limiter.
	MoveTo(other Slots)
}

// SlotAccess is embedded in a reservation, which makes it a [Reservation].
type SlotAccess struct{ slots Slots }

// NewSlotAccess takes the reservation's own view of its slots.
func NewSlotAccess(slots Slots) SlotAccess { return SlotAccess{slots} }

func (a *SlotAccess) storeSlots() Slots { return a.slots }

// Reservation is a *headgate.Reservation, which this package cannot import.
type Reservation interface{ storeSlots() Slots }

// SlotsOf returns the slots of a reservation that Reserve made.
func SlotsOf(r Reservation) Slots { return r.storeSlots() }
