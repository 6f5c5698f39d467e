package ops

import (
	"time"

	"github.com/headgate/headgate/internal/rules"
)

// The kinds of change.
const (
	Override = "override"
	Block    = "block"
	Mode     = "mode"
)

// Everything is the rule of a change of mode that covers every rule and
// shedder. No rule can have this name.
const Everything = "*"

// A Change is something that an operator has put in force for a while.
type Change struct {
	Kind string `json:"kind"`
	Rule string `json:"rule"`
	// Subject is the key of an override or a block.
	Subject Subject `json:"subject,omitzero"`
	// Numbers are an override's. Nil is unlimited.
	Numbers *Numbers `json:"numbers,omitempty"`
	// Mode is one of [rules.Modes].
	Mode string `json:"mode,omitempty"`

	Reason string    `json:"reason"`
	By     string    `json:"by"`
	Made   time.Time `json:"made"`
	Ends   time.Time `json:"ends"`
}

// name is equal for changes that replace each other.
func (c Change) name() string {
	if c.Kind == Mode {
		return c.Kind + " " + c.Rule
	}
	return c.Kind + " " + c.Rule + " " + c.Subject.digest()
}

// Effect says what the change does, in a few words.
func (c Change) Effect() string {
	switch {
	case c.Kind == Mode:
		return c.Mode
	case c.Kind == Block:
		return "blocked"
	case c.Numbers == nil:
		return rules.Unlimited.String()
	}
	return c.Subject.Limit.With(*c.Numbers).String()
}
