package ops

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/sketch"
	"github.com/headgate/headgate/internal/store"
)

const (
	// TopWindow is how far back refusals are counted, beside the current minute.
	TopWindow = sketch.Minutes * time.Minute
	topLife   = TopWindow + time.Minute

	// maxSketches is how many rules have a sketch of their own, which a flood under
	// another rule cannot disturb. Further rules share one.
	maxSketches = 32
	// maxReportedKeys are shared out evenly between the rules that refuse.
	maxReportedKeys = 200
)

var topList = store.List{Name: "top", Most: maxNodes, Evict: true}

type topKeys struct {
	byRule sync.Map // of *lockedSketch
	owned  atomic.Int32
	rest   lockedSketch
}

type lockedSketch struct {
	sync.Mutex
	sketch.Sketch[refusal]
	rule    string
	dropped bool
}

// refusal is what is kept of a key's last refusal.
type refusal struct {
	keyspace        Keyspace
	limit           headgate.Limit
	reason          string
	at              int64
	special, shadow bool
}

// Refuse counts a request that a rule refused or, in shadow, would have, and lists its key.
func (a *Agent) Refuse(c Counter, reason string, shadow bool) {
	if a == nil {
		return
	}
	if shadow {
		a.Count(c.Rule, ShadowRefused)
	} else {
		a.Count(c.Rule, Refused)
	}
	now, s := a.clock.now(), a.top.lock(c.Rule)
	defer s.Unlock()
	s.Add(time.UnixMilli(now), sketch.Key{Group: c.Rule, Name: c.Key}, refusal{c.Keyspace, c.Limit, reason, now, c.Special, shadow})
}

// lock returns the rule's sketch, locked.
func (t *topKeys) lock(rule string) *lockedSketch {
	for {
		s := &t.rest
		if own, ok := t.byRule.Load(rule); ok {
			s = own.(*lockedSketch)
		} else if t.owned.Load() < maxSketches {
			t.create(rule)
			continue
		}
		if s.Lock(); !s.dropped {
			return s
		}
		s.Unlock()
	}
}

func (t *topKeys) create(rule string) {
	if t.owned.Add(1) <= maxSketches {
		if _, lost := t.byRule.LoadOrStore(rule, &lockedSketch{rule: rule}); !lost {
			return
		}
	}
	t.owned.Add(-1)
}

// each calls visit on every sketch, under its lock.
func (t *topKeys) each(visit func(*lockedSketch)) {
	all := []*lockedSketch{&t.rest}
	for _, s := range t.byRule.Range {
		all = append(all, s.(*lockedSketch))
	}
	for _, s := range all {
		s.Lock()
		visit(s)
		s.Unlock()
	}
}

// expire drops old refusals, and the sketch of a rule that has none left.
func (t *topKeys) expire(now time.Time) {
	t.each(func(s *lockedSketch) {
		if !s.Expire(now) && s != &t.rest && !s.dropped {
			s.dropped = true
			t.byRule.Delete(s.rule)
			t.owned.Add(-1)
		}
	})
}

// TopKey is a key that was refused.
type TopKey struct {
	Subject
	// Counts has the refusals of each minute, newest first.
	Counts []int64 `json:"counts"`
	// Reason and Shadow are those of the last refusal.
	Reason string    `json:"reason"`
	Shadow bool      `json:"shadow,omitempty"`
	Last   time.Time `json:"last"`
}

// Refusals adds up Counts.
func (k TopKey) Refusals() (total int64) {
	for _, count := range k.Counts {
		total += count
	}
	return total
}

// topReport is one node's keys. Minute is that of their first counts, from the Unix epoch.
type topReport struct {
	Minute int64    `json:"minute"`
	Keys   []TopKey `json:"keys"`
}

// ownTop lists this node's most refused keys. It takes each rule's first key, then each rule's
// second, and so on, so that one rule cannot fill the list.
func (a *Agent) ownTop(now time.Time, most int) topReport {
	var items []sketch.Item[refusal]
	a.top.each(func(s *lockedSketch) { items = append(items, s.Items(now)...) })
	byRule := map[string][]*sketch.Item[refusal]{}
	for i := range items {
		byRule[items[i].Group] = append(byRule[items[i].Group], &items[i])
	}
	type ranked struct {
		*sketch.Item[refusal]
		rank int
	}
	var all []ranked
	for _, group := range byRule {
		slices.SortFunc(group, func(a, b *sketch.Item[refusal]) int {
			return cmp.Or(cmp.Compare(b.Total, a.Total), cmp.Compare(b.Note.at, a.Note.at))
		})
		for rank, item := range group[:min(len(group), maxReportedKeys)] {
			all = append(all, ranked{item, rank})
		}
	}
	slices.SortFunc(all, func(a, b ranked) int { return cmp.Or(cmp.Compare(a.rank, b.rank), cmp.Compare(b.Total, a.Total)) })

	report := topReport{Minute: now.Unix() / 60}
	for _, item := range all[:min(len(all), most)] {
		last, counts := item.Note, item.Counts[:]
		for counts[len(counts)-1] == 0 {
			counts = counts[:len(counts)-1]
		}
		report.Keys = append(report.Keys, TopKey{
			Subject: a.Subject(Counter{Rule: item.Group, Keyspace: last.keyspace, Key: item.Name, Limit: last.limit, Special: last.special}),
			Counts:  counts, Reason: last.reason, Shadow: last.shadow, Last: time.UnixMilli(last.at).UTC(),
		})
	}
	return report
}

// Top returns the fleet's most refused keys, most refused first. With an error,
// which is the store's, they are this node's alone.
func (a *Agent) Top(ctx context.Context) ([]TopKey, error) {
	others, err := readOthers[topReport](ctx, a, topList)
	own := a.ownTop(a.Now(), maxSketches*maxReportedKeys)
	var keys []TopKey
	places := map[[2]string]int{}
	for _, report := range append([]topReport{own}, others...) {
		age := int(min(max(own.Minute-report.Minute, 0), sketch.Minutes+1))
		for _, key := range report.Keys {
			if key.digest() == "" {
				continue
			}
			i, seen := places[[2]string{key.Rule, key.digest()}]
			if !seen {
				i, places[[2]string{key.Rule, key.digest()}] = len(keys), len(keys)
				keys = append(keys, TopKey{Counts: make([]int64, sketch.Minutes+1)})
			}
			keys[i].absorb(key, age)
		}
	}
	keys = slices.DeleteFunc(keys, func(k TopKey) bool { return k.Refusals() == 0 })
	slices.SortFunc(keys, func(a, b TopKey) int {
		return cmp.Or(cmp.Compare(b.Refusals(), a.Refusals()), cmp.Compare(a.Rule, b.Rule), cmp.Compare(a.digest(), b.digest()))
	})
	return keys, err
}

// absorb adds a report that is some minutes old.
func (k *TopKey) absorb(other TopKey, age int) {
	for i := 0; i < len(other.Counts) && i+age < len(k.Counts); i++ {
		k.Counts[i+age] += other.Counts[i]
	}
	if !other.Last.Before(k.Last) {
		other.Counts = k.Counts
		*k = other
	}
}
