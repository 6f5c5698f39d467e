package admin

import (
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"github.com/headgate/headgate/internal/ops"
	"github.com/headgate/headgate/internal/rules"
)

// noKey follows an address where lists show the counter of its requests that lack a key.
const noKey = " (no key)"

// useIP ends a refusal or a note. The commands turn it into their flag.
const useIP = `block it by "ip"`

var (
	errNetworkAsKey  = bad("key", "is a network, which has no one counter; to refuse all of it, "+useIP)
	errBrokenAddress = bad("key", "looks like an address, but is not a whole one; write 203.0.113.9, or for a network 203.0.113.0/24")

	// addressLike also takes in what is cut short, too long or has a wildcard.
	addressLike = regexp.MustCompile(`(?i)^(\d{1,3}(\.(\d{1,3}|[*x])){2,4}\.?|[23f][0-9a-f]{3}(:[0-9a-f*]{0,4}){2,})(/\d*)?$`)
	// addressAttribute matches names such as header.x-real-ip and attr.clientIP.
	addressAttribute = regexp.MustCompile(`(?i)(^|[-_.]|client|remote|real|source|user)ip(v[46])?($|[-_])|addr|forwarded`)
)

func looksLikeAddress(key string) bool {
	key = strings.TrimSuffix(strings.TrimSpace(key), noKey)
	_, ok := rules.ParseNetwork(key)
	return ok || addressLike.MatchString(key)
}

// ofAddress finds, among some rules, the counters of a key that looksLikeAddress.
// It returns none, and no error, for a valid address that no rule counts.
func (f *survey) ofAddress(key string, among []ops.RuleInfo) (found []counter, err error) {
	key, keylessOnly := strings.CutSuffix(strings.TrimSpace(key), noKey)
	network, valid := rules.ParseNetwork(key)
	for _, rule := range among {
		oneCounter := valid && network.Bits() >= f.policy.NetworkUnder(rule.KeyForm, network.Addr()).Bits()
		// Under a rule that counts by something else, an address is most likely not the key.
		if !keylessOnly && len(rule.Key) == 1 {
			if c, err := f.locate(rule, []string{key}); err == nil && (oneCounter && addressAttribute.MatchString(rule.Key[0]) || f.inUse(c)) {
				found = append(found, c)
			}
		}
		if oneCounter {
			if c, ok := f.locateKeyless(rule, network.Addr()); ok {
				c.partial = !keylessOnly
				found = append(found, c)
			}
		}
	}
	if !valid && len(found) == 0 {
		return nil, errBrokenAddress
	}
	return found, nil
}

// withListed adds to found the listed keys that have an address within network as
// one of their parts, under one rule or, if that is empty, under any.
func (f *survey) withListed(found []counter, network netip.Prefix, rule string) []counter {
	seen := map[string]bool{}
	for _, c := range found {
		seen[c.ID()] = true
	}
	for _, s := range f.listed(func(s ops.Subject) bool {
		return (rule == "" || rule == s.Rule) && networkIn(s.Masked).Overlaps(network)
	}) {
		if id := s.ID(); !seen[id] {
			c := f.counterOf(s)
			seen[id], c.partial = true, true
			found = append(found, c)
		}
	}
	return found
}

// isWide reports whether a network's addresses have several counters under a rule that counts by address.
func (f *survey) isWide(network netip.Prefix) bool {
	return network.Bits() < f.policy.CountedNetwork(network.Addr()).Bits()
}

// networkIn returns the client's address or network in a masked key, where it is
// plain. The result is invalid if the key has none.
func networkIn(masked string) netip.Prefix {
	for word := range strings.FieldsSeq(masked) {
		if network, ok := rules.ParseNetwork(strings.TrimSuffix(strings.TrimPrefix(word, "remote_address="), ",")); ok {
			return network
		}
	}
	return netip.Prefix{}
}

// blocksOn returns the blocks that refuse all of a network.
func (f *survey) blocksOn(network netip.Prefix) []ops.Change {
	blocks := f.Agent.Snapshot().BlocksOn(network)
	slices.SortFunc(blocks, func(a, b ops.Change) int { return a.Network.Compare(b.Network) })
	return blocks
}

// blockAddress is block, for an address or a network.
func (act *action) blockAddress(request *BlockRequest) error {
	network, ok := rules.ParseNetwork(request.IP)
	switch {
	case request.Rule != "" || request.ID != "" || len(request.Key) > 0:
		return bad("ip", "is refused under every rule, so it cannot be given with a rule, a key or an id")
	case !ok:
		return bad("ip", "must be an address or a network, such as 203.0.113.9 or 203.0.113.0/24")
	}
	change := ops.BlockOf(network)
	act.hideKeys()
	if request.Undo {
		if _, inForce := act.Agent.Find(change); !inForce && len(act.blocksOn(network)) > 0 {
			return bad("undo", "this is blocked as a part of %s; undo the block of that", act.blocksOn(network)[0].Target())
		}
		err := act.undoAll("no operator has blocked this address or network", change)
		act.noteBlocksOn(network)
		return err
	}
	if err := act.makeAll(change); err != nil {
		return err
	}
	if counted := act.policy.CountedNetwork(network.Addr()); counted.Addr().Is6() && counted.Bits() < network.Bits() {
		act.note("An IPv6 client can usually take any address of its network. To cover those, block %s.", counted)
	}
	if network.Bits() == 0 {
		act.note("That is every address of its family.")
	}
	if act.policy.Trusts(network.Addr()) {
		act.note("%s is a trusted proxy. The clients behind it are judged by their own addresses.", network.Addr())
	}
	if slices.ContainsFunc(act.rules, func(rule ops.RuleInfo) bool { return rule.Kind == ops.EnvoyRule }) {
		act.note("A call from Envoy is refused only if one of its descriptors has the address as remote_address or masked_remote_address.")
	}
	return nil
}

func (act *action) noteBlocksOn(network netip.Prefix) {
	for _, block := range act.blocksOn(network) {
		act.note("The block of %s still covers this address.", block.Target())
	}
}

// networkOf returns the address or network that a target has as its whole key.
func networkOf(t Target) (netip.Prefix, bool) {
	if len(t.Key) != 1 {
		return netip.Prefix{}, false
	}
	return rules.ParseNetwork(t.Key[0])
}
