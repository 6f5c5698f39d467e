package ops

import (
	"fmt"
	"net/netip"
	"strconv"
	"testing"
	"time"

	"github.com/headgate/headgate/internal/remote/remotetest"
	"github.com/headgate/headgate/internal/store"
	"github.com/headgate/headgate/internal/testenv"
)

func TestNodesThatConfirmGoSilentOrStop(t *testing.T) {
	testenv.OnVirtualTime(t, func(t *testing.T) {
		db := new(remotetest.Database)
		cutOff, stopping := db.NewNode(t, nil), db.NewNode(t, nil)
		a, b := join(db.NewNode(t, nil)), join(cutOff)
		join(stopping)
		var c Change
		want := func(viewer *Agent, when, want string) {
			t.Helper()
			nodes, _ := viewer.Nodes(t.Context())
			spread, silent := viewer.SpreadOf(c, nodes), 0
			for _, node := range spread.Unconfirmed {
				if node.Silent && node.ID == b.self.ID {
					silent++
				}
			}
			if got := fmt.Sprintf("%d of %d, %d silent", len(spread.Have), len(nodes), silent); got != want {
				t.Errorf("%s: %s, want %s", when, got, want)
			}
		}
		time.Sleep(reportEvery + 100*time.Millisecond)
		cutOff.Set(remotetest.Faults{Down: true})
		c, _ = mustMake(t, a, block(a, "k"), 24*time.Hour)
		want(a, "at once", "1 of 3, 0 silent")
		time.Sleep(pollEvery)
		want(a, "after one poll", "2 of 3, 0 silent")
		time.Sleep(silentAfter)
		want(a, "after two missed reports", "2 of 3, 1 silent")
		stopping.Close()
		want(a, "as a node has stopped", "1 of 2, 1 silent")

		time.Sleep(30 * time.Minute)
		later := db.NewNode(t, nil)
		viewer := join(later)
		time.Sleep(2 * reportEvery)
		want(viewer, "on a node that started later", "2 of 3, 1 silent")
		later.Close()

		cutOff.Set(remotetest.Faults{})
		time.Sleep(time.Second)
		want(a, "once it is back", "2 of 2, 0 silent")
	})
}

func TestANodeOfTheFirstReleaseCannotBlockAnAddress(t *testing.T) {
	testenv.OnVirtualTime(t, func(t *testing.T) {
		a := join(new(remotetest.Database).NewNode(t, nil))
		ofKey, _ := mustMake(t, a, block(a, "k"), time.Hour)
		ofNetwork, _ := mustMake(t, a, BlockOf(netip.MustParsePrefix("192.0.2.0/24")), time.Hour)
		time.Sleep(reportEvery)
		now := a.clock.now()
		if err := a.records.Post(t.Context(), nodeList, store.Record{Name: "n1", Value: samples(t, "nodes")[0], Written: now, Expires: now + 8000}); err != nil {
			t.Fatal(err)
		}
		nodes, _ := a.Nodes(t.Context())
		if key, network := a.SpreadOf(ofKey, nodes), a.SpreadOf(ofNetwork, nodes); len(key.Have) != 2 || len(network.Have) != 1 || len(network.Unable) != 1 {
			t.Errorf("a key's block: %+v; a network's: %+v", key, network)
		}
		time.Sleep(time.Minute)
		if nodes, _ = a.Nodes(t.Context()); len(nodes) != 2 || !nodes[1].Silent || len(RulesOf(nodes)) != 0 {
			t.Errorf("after its record expired: %+v", nodes)
		}
	})
}

func TestAStoppingNodePassesOnWhatOnlyItKnows(t *testing.T) {
	testenv.OnVirtualTime(t, func(t *testing.T) {
		db := new(remotetest.Database)
		node := db.NewNode(t, nil)
		a := join(node)
		node.Set(remotetest.Faults{Down: true})
		mustMake(t, a, block(a, "k"), time.Hour)
		a.Audit(Action{Action: "block"})
		node.Set(remotetest.Faults{})
		node.Close()
		b := join(db.NewNode(t, nil))
		if actions, _ := b.Actions(t.Context()); len(actions) != 1 || !blocked(b, "k") {
			t.Errorf("the next node found %v and %v", actions, b.Changes())
		}
	})
}

func TestRulesThatAreGoneAreForgotten(t *testing.T) {
	testenv.OnVirtualTime(t, func(t *testing.T) {
		a := Local(t.Context())
		for i := range 3 * maxSketches {
			a.Refuse(counter(strconv.Itoa(i), "k"), "over_limit", false)
		}
		if keys, _ := a.Top(t.Context()); len(keys) != 3*maxSketches {
			t.Errorf("%d keys are listed", len(keys))
		}
		time.Sleep(topLife + time.Minute)
		a.sample()
		if owned, tallies := a.top.owned.Load(), len(*a.traffic.settled.Load()); owned != 0 || tallies != 0 {
			t.Errorf("%d sketches and %d tallies are kept", owned, tallies)
		}
	})
}
