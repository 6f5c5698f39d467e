// Command concurrency lets each customer run two reports at once.
package main

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/headgate/headgate"
)

var (
	reports = headgate.Concurrency("reports", 2)
	errBusy = errors.New("too many reports at once")
)

func report(ctx context.Context, limiter *headgate.Limiter, customer string, work func()) error {
	slot, decision, _ := limiter.Reserve(ctx, reports.For(customer))
	if !decision.Allowed {
		return errBusy
	}
	defer func() { _ = slot.Settle(ctx) }() // if this fails, the lease runs out
	work()
	return nil
}

func main() {
	ctx := context.Background()
	limiter := headgate.New(headgate.Config{}) // with a redisstore, the two are shared by a fleet
	defer limiter.Close()

	started, finish := make(chan struct{}), make(chan struct{})
	var running sync.WaitGroup
	for range 2 {
		running.Go(func() { _ = report(ctx, limiter, "ann", func() { started <- struct{}{}; <-finish }) })
		<-started
	}
	fmt.Println("a third:", report(ctx, limiter, "ann", func() {}))
	fmt.Println("another customer's:", report(ctx, limiter, "bob", func() {}))
	close(finish)
	running.Wait()
	fmt.Println("after the first two:", report(ctx, limiter, "ann", func() {}))
}
