package store

// A Correction is a change that settling a reservation made to one of its charges.
// L is headgate.Limit, which this package cannot import.
type Correction[L any] struct {
	Limit L
	Key   string
	// Units are negative for a refund.
	Units int64
	// ChargedAt is when the estimate was charged.
	ChargedAt int64
	// Window is that of the estimate for a refund, and that of the moment for a further charge.
	Window Window
	// Used is the counter's afterwards, or 0 if the store has yet to hear of the correction.
	Used int64
}

// CorrectionAccess is embedded in a reservation, for [ObserveCorrections].
type CorrectionAccess[L any] struct{ observe func(Correction[L]) }

func (a *CorrectionAccess[L]) storeCorrections() *CorrectionAccess[L] { return a } //nolint:unused // ObserveCorrections calls it

// ObserveCorrections has a reservation that is not yet settled call observe for each
// correction, at most once across the fleet. It may be called on any goroutine, and
// after Settle has returned.
func ObserveCorrections[L any](reservation interface{ storeCorrections() *CorrectionAccess[L] }, observe func(Correction[L])) {
	reservation.storeCorrections().observe = observe
}

// ObserverOf returns the function that was given to [ObserveCorrections], or nil.
func ObserverOf[L any](a *CorrectionAccess[L]) func(Correction[L]) { return a.observe }
