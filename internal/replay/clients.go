package replay

import (
	"cmp"
	"hash/maphash"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/headgate/headgate/internal/rules"
)

// A Client is a key that had requests refused.
type Client struct {
	// Key is printable, and masked unless it is an address or Options.ShowKeys is set.
	Key      string `json:"key"`
	Requests int64  `json:"requests"`
	Refused  int64  `json:"refused"`
	// Units and UnitsRefused are set if requests have costs.
	Units        int64     `json:"units,omitempty"`
	UnitsRefused int64     `json:"units_refused,omitempty"`
	First        time.Time `json:"first_refused"`
	Last         time.Time `json:"last_refused"`
}

// Affected names who sent the refused requests, where no one key does: under a
// whole policy, or under a limit whose counters clients share.
type Affected[C any] struct {
	// By says what tells clients apart, such as "address".
	By string `json:"by"`
	// Seen counts the clients, and Refused those that had a request refused.
	Seen    int `json:"seen"`
	Refused int `json:"refused"`
	Clients []C `json:"clients"`
}

var censusSeed = maphash.MakeSeed()

// A census counts what each key sent. Most keys are never refused, so it keeps a hash and not their text.
type census struct {
	requests map[uint64]int64
	// beyond is how far a key's units exceed its requests. It stays empty without costs.
	beyond map[uint64]int64
}

func (c *census) add(key string, cost int64) {
	if c.requests == nil {
		c.requests, c.beyond = map[uint64]int64{}, map[uint64]int64{}
	}
	hash := maphash.String(censusSeed, key)
	if c.requests[hash]++; cost != 1 {
		c.beyond[hash] = addUnits(c.beyond[hash], cost-1)
	}
}

func (c *census) of(key string) (requests, units int64) {
	hash := maphash.String(censusSeed, key)
	return c.requests[hash], addUnits(c.requests[hash], c.beyond[hash])
}

func (c *census) keys() int { return len(c.requests) }

// refusals records who was refused, and when.
type refusals struct {
	total int64
	byKey map[string]*refusedKey
}

type refusedKey struct {
	key                       string
	count, units, first, last int64
}

func (r *refusals) add(key string, at, cost int64) {
	k := r.byKey[key]
	if k == nil {
		if r.byKey == nil {
			r.byKey = map[string]*refusedKey{}
		}
		k = &refusedKey{key: strings.Clone(key), first: at}
		r.byKey[k.key] = k
	}
	r.total, k.count, k.units, k.last = r.total+1, k.count+1, addUnits(k.units, cost), at
}

func (r *refusals) of(key string) int64 {
	if k := r.byKey[key]; k != nil {
		return k.count
	}
	return 0
}

// most returns the limit keys with most refusals, or all of them for a limit of 0.
func (r *refusals) most(limit int) []*refusedKey {
	keys := slices.SortedFunc(maps.Values(r.byKey), func(a, b *refusedKey) int {
		return cmp.Or(cmp.Compare(b.count, a.count), cmp.Compare(a.first, b.first), cmp.Compare(a.key, b.key))
	})
	if limit > 0 {
		keys = keys[:min(limit, len(keys))]
	}
	return keys
}

// A ledger is what each key sent, and what it was refused.
type ledger struct {
	sent census
	// newly holds the refusals that an older policy would not have made.
	refused, newly refusals
}

func (l *ledger) add(key string, at, cost int64, o outcome, newly bool) {
	if l.sent.add(key, cost); o == refused {
		if l.refused.add(key, at, cost); newly {
			l.newly.add(key, at, cost)
		}
	}
}

// A listing says how refused keys are listed.
type listing struct {
	top   int
	name  func(key string) string
	units bool
}

func (l listing) clients(r *refusals, sent *census) []Client {
	clients := []Client{}
	for _, k := range r.most(l.top) {
		c := Client{Key: l.name(k.key), Refused: k.count, First: time.UnixMicro(k.first).UTC(), Last: time.UnixMicro(k.last).UTC()}
		requests, units := sent.of(k.key)
		if c.Requests = requests; l.units {
			c.Units, c.UnitsRefused = units, k.units
		}
		clients = append(clients, c)
	}
	return clients
}

// affected returns nil if by is empty, which means that the log names no client.
func (l listing) affected(by string, r *refusals, sent *census) *Affected[Client] {
	if by == "" {
		return nil
	}
	return &Affected[Client]{by, sent.keys(), len(r.byKey), l.clients(r, sent)}
}

// show writes a value that may be a secret.
func (o *Options) show(value string) string {
	if o.ShowKeys {
		return Printable(value)
	}
	return rules.Mask(value)
}

// keysOf lists the keys of a rule.
func (o *Options) keysOf(rule *rules.Rule, units bool) listing {
	return listing{o.Top, func(key string) string { return rule.FormatKey(key, o.show) }, units}
}

var addressRule = sync.OnceValue(func() *rules.Rule { return rules.Default().Rules[0] })

// senders lists what [describer.sender] returned.
func (o *Options) senders(units bool) listing {
	byAddress := o.keysOf(addressRule(), units)
	return listing{o.Top, func(key string) string { return cmp.Or(byAddress.name(key), "(not in the log)") }, units}
}
