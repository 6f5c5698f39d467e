package remote_test

import (
	"context"
	"testing"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/remote/remotetest"
	"github.com/headgate/headgate/internal/testenv"
)

func TestACallerThatLeavesIsNotRefundedWhatACachedRefusalWouldHaveCharged(t *testing.T) {
	testenv.OnVirtualTime(t, func(t *testing.T) {
		db, ctx := new(remotetest.Database), t.Context()
		link := db.NewNode(t, nil)
		node := headgate.New(headgate.Config{Store: link, Timeout: time.Minute}) // long, so that a caller can leave
		other := headgate.New(headgate.Config{Store: db.NewNode(t, nil)})
		defer node.Close()
		defer other.Close()
		shared := headgate.TokenBucket("shared", headgate.Per(10, time.Second), 1)
		own := headgate.TokenBucket("own", headgate.Per(10, time.Second), 10).PerNode()

		node.Allow(ctx, shared, "k")
		if node.Allow(ctx, shared, "k").Allowed {
			t.Fatal("there is no refusal to cache")
		}
		time.Sleep(100 * time.Millisecond)
		other.Allow(ctx, shared, "k") // takes the unit that the cached counter shows as free

		link.Set(remotetest.Faults{RoundTrip: 10 * time.Millisecond})
		leaving, leave := context.WithCancel(ctx)
		time.AfterFunc(time.Millisecond, leave)
		if d, _ := node.AllowAll(leaving, own.For("k"), shared.For("k")); d.Reason != headgate.Canceled {
			t.Fatalf("got %+v", d)
		}
		time.Sleep(30 * time.Millisecond)
		if used := other.Peek(ctx, shared, "k", 0).Used(); used != 1 {
			t.Errorf("%d units are in use, want the other node's 1", used)
		}
	})
}
