package headgate_test

import (
	"sync"
	"testing"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/remote/remotetest"
	"github.com/headgate/headgate/internal/store"
	"github.com/headgate/headgate/internal/testenv"
)

func TestAnOutageJustAfterScalingFromOneNodeToSix(t *testing.T) {
	for name, c := range map[string]struct {
		joined bool
		want   int64
	}{
		"once the new nodes serve":      {true, 120},
		"while they wait to be counted": {false, 120 + 60 + 40 + 30 + 24 + 20},
	} {
		t.Run(name, func(t *testing.T) {
			testenv.OnVirtualTime(t, func(t *testing.T) {
				var (
					db      remotetest.Database
					links   []*remotetest.Node
					nodes   []*headgate.Limiter
					joining sync.WaitGroup
				)
				for i := range 6 {
					links = append(links, db.NewNode(t, nil))
					node := newLimiter(t, headgate.Config{Store: links[i]})
					nodes = append(nodes, node)
					joining.Go(func() { store.SharedOf(node).AwaitJoined(t.Context()) })
					if time.Sleep(10 * time.Millisecond); i == 0 {
						time.Sleep(time.Second)
					}
				}
				if c.joined {
					joining.Wait()
				}
				for _, link := range links {
					link.Set(remotetest.Faults{Down: true})
				}
				joining.Wait()
				f, admitted := fleet{T: t}, int64(0)
				for _, node := range nodes {
					admitted += f.admitted(node, headgate.FixedWindow("quota", headgate.Per(120, year)), 200)
				}
				f.want("admitted of 120", admitted, c.want)
			})
		})
	}
}
