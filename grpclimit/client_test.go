package grpclimit_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/grpclimit"
	"github.com/headgate/headgate/internal/testenv"
)

func paced(p *grpclimit.Pacer) []grpc.DialOption {
	return []grpc.DialOption{grpc.WithUnaryInterceptor(p.Unary), grpc.WithStreamInterceptor(p.Stream)}
}

func TestPacerPausesCallersThatAlreadyWait(t *testing.T) {
	for kind, call := range callKinds {
		t.Run(kind, func(t *testing.T) {
			testenv.OnVirtualTime(t, func(t *testing.T) {
				// The vendor takes two calls a minute, which is less than it promised.
				start, arrivals := time.Now(), make(chan time.Duration, 5)
				vendor := grpclimit.Limit(newLimiter(t), func(context.Context, string) []headgate.Check {
					arrivals <- time.Since(start)
					return []headgate.Check{headgate.FixedWindow("vendor", headgate.Per(2, time.Minute)).For("")}
				})
				client := serve(t, vendor, paced(&grpclimit.Pacer{
					Limiter: newLimiter(t), Limit: headgate.LeakyBucket("vendor", headgate.Per(1, time.Second), 10),
				})...)
				var callers sync.WaitGroup
				for range 5 {
					callers.Go(func() { _ = call(t.Context(), client) })
				}
				callers.Wait()

				got := []time.Duration{<-arrivals, <-arrivals, <-arrivals, <-arrivals, <-arrivals}
				if want := []time.Duration{0, time.Second, 2 * time.Second, 60 * time.Second, 61 * time.Second}; !slices.Equal(got, want) {
					t.Errorf("calls arrived at %v, want %v", got, want)
				}
			})
		})
	}
}

func TestPacerErrorsHaveAStatusAndASentinel(t *testing.T) {
	testenv.OnVirtualTime(t, func(t *testing.T) {
		check := headgate.TokenBucket("vendor", headgate.Per(1, time.Minute), 1).For("")
		pacer := &grpclimit.Pacer{Limiter: newLimiter(t)}
		client := serve(t, grpclimit.Limit(nil, always()), paced(pacer)...)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		for _, step := range []struct {
			checks   []headgate.Check
			code     codes.Code
			sentinel error
		}{
			{[]headgate.Check{check}, codes.OK, nil},
			{[]headgate.Check{check}, codes.DeadlineExceeded, headgate.ErrDeadline},
			{nil, codes.OK, nil},
			{[]headgate.Check{check.WithCost(2)}, codes.ResourceExhausted, headgate.ErrNeverFits},
			{[]headgate.Check{check.WithCost(-1)}, codes.Internal, headgate.ErrInvalid},
		} {
			pacer.Checks = always(step.checks...)
			err := unary(ctx, client)
			if want(t, err, step.code, 0); !errors.Is(err, step.sentinel) {
				t.Errorf("got %v, want %v", err, step.sentinel)
			}
		}
	})
}
