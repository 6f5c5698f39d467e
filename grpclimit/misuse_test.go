package grpclimit_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/grpclimit"
	"github.com/headgate/headgate/policy"
	"github.com/headgate/headgate/shed"
)

func TestAMissingPartPanicsWithItsName(t *testing.T) {
	for i, test := range []struct {
		want  string
		build func()
	}{
		{"Limit: the function", func() { grpclimit.Limit(newLimiter(t), nil) }},
		{"Policy: the limiter", func() { grpclimit.Policy(nil, policy.Default()) }},
		{"Policy: the limiter", func() { grpclimit.Policy(&headgate.Limiter{}, policy.Default()) }},
		{"Policy: the policy", func() { grpclimit.Policy(newLimiter(t), nil) }},
		{"Policy: the policy", func() { grpclimit.Policy(newLimiter(t), &policy.Policy{}) }},
		{"Policy: an option", func() { grpclimit.Policy(newLimiter(t), policy.Default(), nil) }},
		{"Shed: the shedder", func() { grpclimit.Shed(nil, nil) }},
		{"Shed: the shedder", func() { grpclimit.Shed((*shed.Fleet)(nil), nil) }},
		{"Shed: the shedder", func() { grpclimit.Shed(&shed.Worker{}, nil) }},
	} {
		func() {
			defer func() {
				if got := fmt.Sprint(recover()); !strings.HasPrefix(got, "grpclimit: "+test.want) {
					t.Errorf("case %d: got %s, want %s", i+1, got, test.want)
				}
			}()
			test.build()
		}()
	}
}

func TestAnUnusableInterceptorFailsItsCalls(t *testing.T) {
	check := headgate.Concurrency("a", 1).For("")
	for _, interceptor := range []*grpclimit.Interceptor{nil, {}, grpclimit.Limit(nil, always(check))} {
		want(t, unary(t.Context(), serve(t, interceptor)), codes.Internal, 0)
	}
	for _, pacer := range []*grpclimit.Pacer{nil, {}, {Limiter: newLimiter(t)}} {
		client := serve(t, grpclimit.Limit(nil, always()), grpc.WithUnaryInterceptor(pacer.Unary), grpc.WithStreamInterceptor(pacer.Stream))
		for _, call := range callKinds {
			err := call(t.Context(), client)
			if want(t, err, codes.Internal, 0); !errors.Is(err, headgate.ErrInvalid) {
				t.Errorf("got %v", err)
			}
		}
	}
}
