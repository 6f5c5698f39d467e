//go:build linux

package soak

import (
	"fmt"
	"net/http"
	"slices"
	"time"
)

// What the fleet remembers through an outage, and tells the store afterwards.

const (
	// meteredKeys are enough to be on every shard.
	meteredKeys, meteredCapacity = 12, 1_000_000
	// tooQuickToBeSent is under the store's timeout, so a degraded answer within it
	// came from the breaker, or from a server that had gone.
	tooQuickToBeSent = 50 * time.Millisecond
)

// closedRules refuse their key before the load starts: one is spent, one is blocked.
var closedRules = []string{"spent", "locked"}

func (l *load) closeKeys() {
	api := "http://" + l.node(0).api
	l.awaitNodes("to refuse the closed keys", func(n *node) bool {
		_, _ = post(observer, api+"/v1/check", fmt.Sprintf(`{"rule": "spent", "key": "k", "cost": %d}`, quota), nil)
		_, _ = post(observer, api+"/v1/block", `{"rule": "locked", "key": "k", "duration_ms": 86400000}`, nil)
		return n.seesClosedKeys()
	})
}

// seesClosedKeys asks the store through the node, which from then on must remember.
func (n *node) seesClosedKeys() bool {
	for _, rule := range closedRules {
		if a, ok := n.peek(fmt.Sprintf(`"rule": %q, "key": "k"`, rule)); !ok || a.Degraded || a.Allowed {
			return false
		}
	}
	n.informedAt.CompareAndSwap(nil, new(time.Now()))
	return true
}

func (l *load) startOutageClients() {
	for _, rule := range closedRules {
		l.pace("check", 15, func(n *node) (string, error) {
			return l.check(n, fmt.Sprintf(`{"rule": %q, "key": "k"}`, rule), map[string]string{rule: "k"})
		})
	}
	turn := make(chan int, 1)
	turn <- 0
	l.pace("metered check", float64(20*l.keys), func(n *node) (string, error) {
		i := <-turn
		turn <- (i + 1) % meteredKeys
		return l.check(n, fmt.Sprintf(`{"rule": "metered", "key": "%d"}`, i), map[string]string{"metered": fmt.Sprint(i)})
	})
	l.pace("metrics", 4, func(*node) (string, error) {
		for i := range l.nodes {
			l.node(i).noteFleetSize()
		}
		return "200", nil
	})
}

// noteFleetSize keeps the fewest nodes that this one has divided its limits by.
func (n *node) noteFleetSize() int64 {
	size := int64(n.metrics()["headgate_nodes"])
	if fewest := n.fewestNodes.Load(); size > 0 && (fewest == 0 || size < fewest) {
		n.fewestNodes.Store(size)
	}
	return size
}

// replaceNode checks that the others count a node by the time that it serves.
func (f *fleet) replaceNode(i int) {
	f.endings = append(f.endings, time.Now())
	f.startNode(i)
	for other := range f.nodes {
		if size := f.node(other).noteFleetSize(); size < int64(f.size) {
			f.t.Errorf("node %d counts %d nodes as node %d begins to serve", other, size, i)
		}
	}
}

// checkClosedKeys allows an admission only by a node that had yet to see the key.
func (l *load) checkClosedKeys() {
	uninformed := 0
	for c, admissions := range l.admissions {
		if !slices.Contains(closedRules, c.rule) {
			continue
		}
		for _, s := range admissions {
			if uninformed++; c.local == nil || s.from.After(*c.local.informedAtOrNever()) {
				l.t.Errorf("%s admitted its key at %v", c.rule, s)
			}
		}
	}
	l.t.Logf("a spent quota and a blocked key, under local: %d admitted, all by nodes that started in an outage", uninformed)
}

func (n *node) informedAtOrNever() *time.Time {
	if at := n.informedAt.Load(); at != nil {
		return at
	}
	return new(time.Now())
}

// checkCounts compares what the store has counted with what the clients were told.
func (l *load) checkCounts() {
	l.awaitNodes("to write back", func(n *node) bool { return n.metrics()["headgate_write_back_pending"] == 0 })
	var admitted, certain, writtenBack, counted int
	for c, admissions := range l.admissions {
		if c.rule != "metered" {
			continue
		}
		for _, s := range admissions {
			admitted++
			// A failover loses what the replica lacked, and a kill what the node had not sent.
			atRisk := span{s.from, s.to.Add(calm / 2)}
			if l.failedOverDuring(atRisk) {
				continue
			}
			if c.local == nil {
				certain++
			} else if s.to.Sub(s.from) < tooQuickToBeSent && !c.local.endedBefore(atRisk.to) {
				certain, writtenBack = certain+1, writtenBack+1
			}
		}
	}
	for key := range meteredKeys {
		l.awaitNodes("to read a total", func(n *node) bool {
			a, ok := n.peek(fmt.Sprintf(`"rule": "metered", "key": "%d"`, key))
			if ok = ok && !a.Degraded; ok && n == l.node(0) {
				counted += meteredCapacity - a.Remaining
			}
			return ok
		})
	}
	most := admitted + l.outcomes["metered check"]["node-ended"]
	l.t.Logf("a metered rule admitted %d, and the store counted %d; at least %d were due, %d of them by write-back", admitted, counted, certain, writtenBack)
	if counted < certain || counted > most {
		l.t.Errorf("the store should have counted from %d to %d", certain, most)
	}
	if refused := l.outcomes["metered check"][fmt.Sprint(http.StatusTooManyRequests)]; refused > 0 {
		l.t.Errorf("a rule with room to spare refused %d", refused)
	}
}

// checkOutageAtRest holds the store still once the load has ended. No slot may be left in a node's
// share. And with no other call in flight, the metrics say how many charges must be written back.
func (l *load) checkOutageAtRest() {
	const each, key = 15, `"rule": "metered", "key": "at rest"`
	unanswered := func() (calls int) {
		for i := range l.nodes {
			calls += int(l.node(i).metrics()[`headgate_write_back_skipped_total{reason="unanswered"}`])
		}
		return calls
	}
	l.awaitNodes("to forget the nodes that are gone", func(n *node) bool { return n.noteFleetSize() == fleetSize })
	before, resume := unanswered(), l.holdStill()
	defer resume()
	var a answer
	for i := range each * fleetSize {
		if _, err := post(observer, "http://"+l.node(i%fleetSize).api+"/v1/check", "{"+key+"}", &a); err != nil || !a.Allowed || !a.Degraded {
			l.t.Fatalf("without the store: %+v, %v", a, err)
		}
	}
	l.awaitFreeSlots(true, maxSlots/fleetSize)
	resume()
	l.awaitNodes("to write back", func(n *node) bool { return n.metrics()["headgate_write_back_pending"] == 0 })
	l.awaitNodes("to see every charge that was not sent", func(n *node) (ok bool) {
		a, ok = n.peek(key)
		return ok && !a.Degraded && a.Used >= each*fleetSize-(unanswered()-before)
	})
	sent := unanswered() - before
	l.t.Logf("an outage at rest admitted %d, and the store counted %d; %d calls went unanswered", each*fleetSize, a.Used, sent)
	if a.Used > each*fleetSize || sent >= each*fleetSize {
		l.t.Error("a charge was made twice, or none was written back")
	}
}

func (n *node) endedBefore(t time.Time) bool {
	at := n.killedAt.Load()
	return at != nil && at.Before(t)
}
