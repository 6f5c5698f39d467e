// Package shed drops the least important requests when a service has more work
// than it can do, so that the most important ones are still served.
//
// A [Fleet] keeps a share of the whole fleet's capacity free for critical
// requests, and acts at once. A [Worker] watches one process, and sheds more or
// less over minutes, lowest priority first. They work best together, with the
// Worker asked first because it needs no store.
package shed

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/headgate/headgate"
)

// A Priority says how much a request matters. The zero value is Normal.
type Priority int8

// The priorities, from the first to be shed to the last.
const (
	Low      Priority = iota - 1 // can be lost without harm, such as test traffic
	Normal                       // the default for reads
	High                         // the default for writes
	Critical                     // what the service exists for
)

var priorityNames = []string{"low", "normal", "high", "critical"}

// ForMethod returns the default priority of an HTTP method: Normal for one that
// only reads, High for any other.
func ForMethod(method string) Priority {
	switch method {
	case "", "GET", "HEAD", "OPTIONS", "TRACE", "QUERY":
		return Normal
	}
	return High
}

// rank counts from 0 for Low. A value out of range ranks as the nearest priority.
func (p Priority) rank() int { return int(min(max(p, Low), Critical) - Low) }

// String returns "low", "normal", "high" or "critical".
func (p Priority) String() string { return priorityNames[p.rank()] }

// UnmarshalText reads the names that String returns, in any letter case.
func (p *Priority) UnmarshalText(text []byte) error {
	rank, err := indexOf("priority", priorityNames, text)
	if err == nil {
		*p = Low + Priority(rank)
	}
	return err
}

// A Mode says whether a shedder acts on its verdicts. The zero value is Enforce.
type Mode uint8

// The modes.
const (
	Enforce Mode = iota // refuse what is shed
	Shadow              // admit everything, and report what would have been shed
	Off                 // admit everything
)

var modeNames = []string{"enforce", "shadow", "off"}

// String returns "enforce", "shadow" or "off".
func (m Mode) String() string {
	if m > Off {
		return fmt.Sprintf("Mode(%d)", uint8(m))
	}
	return modeNames[m]
}

// UnmarshalText reads the names that String returns, in any letter case.
func (m *Mode) UnmarshalText(text []byte) error {
	index, err := indexOf("mode", modeNames, text)
	if err == nil {
		*m = Mode(index)
	}
	return err
}

func (m Mode) validate() error {
	_, err := indexOf("mode", modeNames, []byte(m.String()))
	return err
}

func indexOf(field string, names []string, text []byte) (int, error) {
	index := slices.Index(names, strings.ToLower(string(text)))
	if index < 0 {
		return 0, invalid(field, "must be one of %s, not %q", strings.Join(names, ", "), text)
	}
	return index, nil
}

func invalid(field, format string, args ...any) error {
	return &headgate.InvalidError{Field: field, Problem: fmt.Sprintf(format, args...)}
}

// A Shedder decides whether there is room for a request. [Fleet] and [Worker]
// are Shedders.
type Shedder interface {
	// Admit never returns nil. Call the ticket's Done when the request ends.
	Admit(ctx context.Context, priority Priority) *Ticket
}

// minRetryAfter keeps refused clients from coming straight back into an overload.
const minRetryAfter = time.Second

// A Ticket is a shedder's verdict on one request and, if that was admitted, its
// place among the requests in flight.
type Ticket struct {
	// Allowed says whether to serve the request.
	Allowed bool
	// Shed says that there was no room for it. In Shadow mode it is Allowed anyway.
	Shed bool
	// RetryAfter is how long a shed request should stay away: a second or more.
	// It is advice, since nobody knows when an overload ends.
	RetryAfter time.Duration

	release func()
	done    atomic.Bool
}

// Done gives the request's place back. It is safe to call more than once, and on
// a refusal.
func (t *Ticket) Done() {
	if t != nil && t.release != nil && !t.done.Swap(true) {
		t.release()
	}
}
