package headgate

import (
	"context"
	"errors"
	"fmt"
)

// Errors to match with [errors.Is].
var (
	// ErrInvalid is input outside the stated bounds. See [InvalidError].
	ErrInvalid = errors.New("headgate: invalid input")
	// ErrNeverFits is a cost above the limit's capacity, for which waiting is no use.
	ErrNeverFits = errors.New("headgate: the cost is above the limit's capacity")
	// ErrStoreDown wraps the cause of a store's failure.
	ErrStoreDown = errors.New("headgate: the store did not answer")
	// ErrDeadline means that a wait would last past its deadline. It also matches
	// [context.DeadlineExceeded].
	ErrDeadline = fmt.Errorf("headgate: the turn would come too late: %w", context.DeadlineExceeded)
	// ErrSettled is a reservation that was settled before, or has expired.
	ErrSettled = errors.New("headgate: the reservation is settled or has expired")
)

// InvalidError names the input that is out of bounds. It matches [ErrInvalid].
type InvalidError struct {
	Field   string // such as "rate", "burst" or "cost"
	Problem string // the rule, and the value found
}

func (e *InvalidError) Error() string { return "headgate: " + e.Field + ": " + e.Problem }

// Is reports whether target is [ErrInvalid].
func (e *InvalidError) Is(target error) bool { return target == ErrInvalid }

func invalid(field, format string, args ...any) error {
	return &InvalidError{Field: field, Problem: fmt.Sprintf(format, args...)}
}

func checkRange(field string, value, low, high int64) error {
	if value < low || value > high {
		return invalid(field, "must be from %d to %d, not %d", low, high, value)
	}
	return nil
}
