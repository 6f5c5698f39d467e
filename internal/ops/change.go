package ops

import (
	"net/netip"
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
// shedder, and of the block of a network. No rule can have this name.
const Everything = "*"

// A Change is something that an operator has put in force for a while.
type Change struct {
	Kind string `json:"kind"`
	Rule string `json:"rule"`
	// Subject is the key of an override or a block.
	Subject Subject `json:"subject,omitzero"`
	// Network is what a block refuses in place of a Subject. It is masked, and may hold one address.
	Network netip.Prefix `json:"network,omitzero"`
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
	switch {
	case c.Kind == Mode:
		return c.Kind + " " + c.Rule
	case c.Network.IsValid():
		return c.Kind + " " + c.Rule + " " + c.Network.String()
	}
	return c.Kind + " " + c.Rule + " " + c.Subject.digest()
}

// BlockOf returns the change that refuses a network under every rule and none.
func BlockOf(network netip.Prefix) Change {
	return Change{Kind: Block, Rule: Everything, Network: network.Masked()}
}

// IsOfKey reports whether the change has a Subject.
func (c Change) IsOfKey() bool { return c.Kind != Mode && !c.Network.IsValid() }

// Target is the change's masked key, address or network. A change of mode has none.
func (c Change) Target() string {
	switch {
	case c.Network.IsSingleIP():
		return c.Network.Addr().String()
	case c.Network.IsValid():
		return c.Network.String()
	}
	return c.Subject.Masked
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
