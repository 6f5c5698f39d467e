package rules

import (
	"errors"
	"net/http"
)

// UnreadableError is a *[RequestError] about an attribute whose value cannot be known.
// A rule that asks for the attribute, even in its match, cannot judge the request.
type UnreadableError struct {
	RequestError
	// Status is the HTTP status to answer with.
	Status int
}

func (e *UnreadableError) Unwrap() error { return &e.RequestError }

// StatusOf returns the HTTP status for an error that is a *[RequestError].
func StatusOf(err error) int {
	if unreadable, ok := errors.AsType[*UnreadableError](err); ok {
		return unreadable.Status
	}
	return http.StatusBadRequest
}

// unknownValues stands for the values of an unreadable attribute. They meet no condition.
var unknownValues = &textSet{}

// unreadable notes a fault for the rule in hand, and returns a value that stands in.
func (v *Attributes) unreadable(a *attribute, status int, problem string) attributeValue {
	v.fault = &UnreadableError{RequestError{Field: a.text, Problem: problem}, status}
	return attributeValue{all: unknownValues, err: &v.fault.RequestError}
}

// isExempt reports a request whose key and cost do not matter. Under a metered rule
// they matter even with no limit, since the request is billed by them.
func (m *Match) isExempt() bool { return m.Standing == Unlimited && !m.Rule.Metered() }

// noteFault follows [Match.apply].
func (m *Match) noteFault(v *Attributes) {
	if v.fault != nil && !m.isExempt() {
		m.Standing, m.Err = Malformed, v.fault
	}
}
