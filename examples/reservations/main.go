// Command reservations spends a budget of tokens whose true cost is known only
// after the work: it reserves an estimate, then settles.
package main

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/headgate/headgate"
)

var (
	tokens        = headgate.TokenBucket("tokens", headgate.Per(100, 24*time.Hour), 100)
	errOverBudget = errors.New("over budget")
)

func complete(ctx context.Context, limiter *headgate.Limiter, team string, estimate int64, generate func() int64) error {
	reservation, decision, _ := limiter.Reserve(ctx, tokens.For(team).WithCost(estimate))
	if !decision.Allowed {
		return errOverBudget
	}
	used := generate()
	return reservation.Settle(ctx, tokens.For(team).WithCost(used))
}

func main() {
	ctx := context.Background()
	limiter := headgate.New(headgate.Config{})
	defer limiter.Close()

	// Five calls start together, and the model answers once four were refused.
	results, answer := make(chan error), make(chan int64)
	var calls sync.WaitGroup
	for range 5 {
		calls.Go(func() { results <- complete(ctx, limiter, "a", 60, func() int64 { return <-answer }) })
	}
	for range 4 {
		fmt.Println("refused:", <-results)
	}
	fmt.Println("left while one runs:", limiter.Peek(ctx, tokens, "a", 0).Remaining)
	answer <- 25
	if err := <-results; err != nil {
		fmt.Println(err)
	}
	calls.Wait()
	fmt.Println("left once it has settled:", limiter.Peek(ctx, tokens, "a", 0).Remaining)
}
