package replay

import (
	"cmp"
	"hash/maphash"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/headgate/headgate/internal/rules"
)

// A Client is a key that had requests refused.
type Client struct {
	// Key is printable, and masked unless it is an address or Options.ShowKeys is set.
	Key      string    `json:"key"`
	Requests int64     `json:"requests"`
	Refused  int64     `json:"refused"`
	First    time.Time `json:"first_refused"`
	Last     time.Time `json:"last_refused"`
}

var censusSeed = maphash.MakeSeed()

// A census counts each key's requests. Most keys are never refused, so it keeps a hash and not their text.
type census map[uint64]int64

func (c census) add(key string)      { c[maphash.String(censusSeed, key)]++ }
func (c census) of(key string) int64 { return c[maphash.String(censusSeed, key)] }

// refusals records who was refused, and when.
type refusals struct {
	total int64
	byKey map[string]*refusedKey
}

type refusedKey struct {
	key                string
	count, first, last int64
}

func (r *refusals) add(key string, at int64) {
	k := r.byKey[key]
	if k == nil {
		if r.byKey == nil {
			r.byKey = map[string]*refusedKey{}
		}
		k = &refusedKey{key: strings.Clone(key), first: at}
		r.byKey[k.key] = k
	}
	r.total, k.count, k.last = r.total+1, k.count+1, at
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

// clients lists a rule's most refused keys for a report.
func (o *Options) clients(rule *rules.Rule, r *refusals, requests census) []Client {
	clients := []Client{}
	for _, k := range r.most(o.Top) {
		clients = append(clients, Client{
			Key: o.show(rule, k.key), Requests: requests.of(k.key), Refused: k.count,
			First: time.UnixMicro(k.first).UTC(), Last: time.UnixMicro(k.last).UTC(),
		})
	}
	return clients
}

func (o *Options) show(rule *rules.Rule, key string) string {
	if o.ShowKeys {
		return printable(rule.RevealKey(key))
	}
	return printable(rule.MaskKey(key))
}
