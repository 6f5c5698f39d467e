package storetest

import (
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/limits"
)

type (
	ask struct {
		cost   int64
		refund bool
	}
	answer struct {
		allowed   bool
		remaining int64
	}
)

const historyCapacity = 12

// counterModel is a counter on a clock that stands still.
var counterModel = porcupine.Model{
	Init: func() any { return int64(0) },
	Step: func(state, input, output any) (bool, any) {
		used, in := state.(int64), input.(ask)
		if in.refund {
			return true, max(used-in.cost, 0)
		}
		fits := used+in.cost <= historyCapacity
		if fits {
			used += in.cost
		}
		return output == answer{fits, historyCapacity - used}, used
	},
}

// RunLinearizable checks the histories of concurrent clients on three nodes. Each
// call of newNode returns a way into the same empty counters.
func RunLinearizable(t *testing.T, newNode NewStore) {
	var nodes []*headgate.Limiter
	for range 3 {
		node, _ := NewLimiter(t, newNode(t))
		nodes = append(nodes, node)
	}
	for _, algorithm := range limits.Algorithms {
		for seed := range uint64(4) {
			limit := Limit(algorithm, fmt.Sprint("seed", seed), historyCapacity, time.Minute)
			history := allowForRememberedRefusals(recordHistory(t, nodes, limit, seed), len(nodes))
			if result := porcupine.CheckOperationsTimeout(counterModel, history, time.Minute); result != porcupine.Ok {
				t.Errorf("%v: %s", limit, result)
			}
		}
	}
}

func recordHistory(t *testing.T, nodes []*headgate.Limiter, limit headgate.Limit, seed uint64) (history []porcupine.Operation) {
	var (
		clients sync.WaitGroup
		mu      sync.Mutex
		started = time.Now()
	)
	for client := range 6 {
		clients.Go(func() {
			node, random := nodes[client%len(nodes)], rand.New(rand.NewPCG(seed, uint64(client)))
			for range 25 {
				in := ask{cost: 1 + random.Int64N(2), refund: random.IntN(3) == 0}
				op := porcupine.Operation{ClientId: client, Input: in, Call: int64(time.Since(started))}
				var err error
				if in.refund {
					err = node.Refund(t.Context(), limit, "k", in.cost, Start)
				} else {
					d := node.AllowN(t.Context(), limit, "k", in.cost)
					op.Output, err = answer{d.Allowed, d.Remaining}, d.Err
				}
				op.Return = int64(time.Since(started))
				if err != nil {
					t.Error(err)
				}
				mu.Lock()
				history = append(history, op)
				mu.Unlock()
			}
		})
	}
	clients.Wait()
	return history
}

// allowForRememberedRefusals lets a refusal take effect up to 250 ms before its
// call. A node's repeats of it within that time are left out: they change
// nothing, and so many long operations would make the search endless.
func allowForRememberedRefusals(history []porcupine.Operation, nodes int) (kept []porcupine.Operation) {
	const stale = int64(250 * time.Millisecond)
	firstCall := map[[3]any]int64{}
	for _, op := range history {
		if out, decided := op.Output.(answer); decided && !out.allowed {
			same := [3]any{op.ClientId % nodes, op.Input, out}
			if first, seen := firstCall[same]; seen && op.Call-first < stale {
				continue
			}
			firstCall[same] = op.Call
			op.Call -= stale
		}
		kept = append(kept, op)
	}
	return kept
}
