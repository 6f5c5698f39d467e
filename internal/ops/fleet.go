package ops

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/headgate/headgate/internal/store"
)

const (
	// silentAfter is how long a node may go without a report: it has then missed two.
	silentAfter = 2*reportEvery + time.Second
	// rosterLife is how long a silent node stays listed.
	rosterLife = time.Hour
)

// rosterList holds each node's last report, without its rules, long after the
// one in nodeList has expired. A node that stops cleanly empties both.
var rosterList = store.List{Name: "roster", Most: maxNodes, Evict: true}

// lastSeen remembers the nodes that this one has read of. So they stay listed
// while the store is down, after it was emptied, and if they write no roster.
type lastSeen struct {
	mu    sync.Mutex
	nodes map[string]Node
	left  map[string]time.Time
}

// Nodes returns this node, then the others by host, silent ones included. With
// an error, which is the store's, the others are as this node last saw them.
func (a *Agent) Nodes(ctx context.Context) ([]Node, error) {
	var roster []store.Record
	var rosterErr error
	var reading sync.WaitGroup
	reading.Go(func() { roster, rosterErr = a.recordsOfOthers(ctx, rosterList) })
	reports, err := a.recordsOfOthers(ctx, nodeList)
	reading.Wait()

	now := a.Now()
	others := a.seen.update(now, reports, roster)
	slices.SortFunc(others, func(a, b Node) int {
		return cmp.Or(cmp.Compare(a.Host, b.Host), a.Started.Compare(b.Started), cmp.Compare(a.ID, b.ID))
	})
	self := a.describe(-1)
	self.Reported = now
	return append([]Node{self}, others...), cmp.Or(err, rosterErr)
}

func (s *lastSeen) update(now time.Time, reports, roster []store.Record) (nodes []Node) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for i, record := range slices.Concat(reports, roster) {
		written, last, inRoster := time.UnixMilli(record.Written).UTC(), s.nodes[record.Name], i >= len(reports)
		switch {
		case record.Value == "":
			s.left[record.Name] = written
		case !written.After(last.Reported), inRoster && now.Before(last.rulesExpire):
		default:
			if node, ok := decode[Node](record); ok {
				if node.Reported = written; !inRoster {
					node.rulesExpire = time.UnixMilli(record.Expires)
				}
				s.nodes[record.Name] = node
			}
		}
	}
	for id, node := range s.nodes {
		_, left := s.left[id]
		if silence := now.Sub(node.Reported); left || silence > rosterLife && now.After(node.rulesExpire) {
			delete(s.nodes, id)
		} else {
			node.Silent = silence > silentAfter
			nodes = append(nodes, node)
		}
	}
	maps.DeleteFunc(s.left, func(_ string, at time.Time) bool { return now.Sub(at) > rosterLife })
	return nodes
}

// Spread says how far a change, or its undoing, has come.
type Spread struct {
	// Pending reports that only this node has it: the store has not acknowledged it.
	Pending bool
	// Have are the nodes that are known to have it, this one first. Unconfirmed may
	// get it yet, and Unable run a release that does not know its kind.
	Have, Unconfirmed, Unable []*Node
}

// SpreadOf judges by what the nodes, as [Agent.Nodes] returned them, last
// reported. It speaks of the newest record of c's name: c, or its undoing.
func (a *Agent) SpreadOf(c Change, nodes []Node) Spread {
	spread := Spread{Have: []*Node{&nodes[0]}}
	var storedAt time.Time
	a.changes.mu.Lock()
	if e := a.changes.entries[c.name()]; e != nil {
		if spread.Pending = e.pending; e.storedAt > 0 {
			storedAt = time.UnixMilli(e.storedAt)
		}
	}
	a.changes.mu.Unlock()
	for i := 1; i < len(nodes); i++ {
		switch node := &nodes[i]; {
		case c.Network.IsValid() && !slices.Contains(node.Features, addressBlocks):
			spread.Unable = append(spread.Unable, node)
		case !storedAt.IsZero() && node.lastRead().After(storedAt):
			spread.Have = append(spread.Have, node)
		default:
			spread.Unconfirmed = append(spread.Unconfirmed, node)
		}
	}
	return spread
}

// lastRead is a time by which the node had read the changes. A node of the first
// release does not say, but it reads them twice a second while it can report.
func (n *Node) lastRead() time.Time {
	if n.Older() {
		return n.Reported.Add(-2 * pollEvery)
	}
	return n.Synced
}
