package engine

import (
	"net/netip"
	"slices"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/rules"
)

// AddressBlock is the [Verdict.Name] of a request from an address that an operator
// has blocked. No rule can have this name.
const AddressBlock = "ip#block"

// checkAddress refuses the request if an operator has blocked the client's address.
// While no address is blocked, it costs one atomic load.
func (v *Verdict) checkAddress() {
	changes := v.engine.config.Agent.Snapshot()
	if !changes.BlocksAddresses() {
		return
	}
	client := netip.PrefixFrom(v.client, v.client.BitLen())
	if v.protocol != nil && !v.protocol.Shadow {
		client, _ = rules.ParseNetwork(v.protocol.Client)
	}
	if blockedFor := changes.BlockedFor(client); blockedFor > 0 {
		v.Answer, v.Name, v.Deciding = AnswerOf(&headgate.Decision{}, blockedFor), AddressBlock, nil
	}
}

// addressInKey returns the address among the values of a rule's key, if there is one.
func addressInKey(rule *rules.Rule, key []string) netip.Addr {
	if i := slices.Index(rule.KeyAttributes(), "ip"); i >= 0 && i < len(key) {
		network, _ := rules.ParseNetwork(key[i])
		return network.Addr()
	}
	return netip.Addr{}
}
