package headgate_test

import (
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/redisstore"
)

func TestATinyMemoryCapStillLimits(t *testing.T) {
	limiter, limit := newLimiter(t, headgate.Config{MaxMemory: 256}), headgate.TokenBucket("a", headgate.Per(1, time.Hour), 1)
	admitted := 0
	for i := range 1000 {
		if limiter.Allow(t.Context(), limit, fmt.Sprint(i%100)).Allowed {
			admitted++
		}
	}
	if admitted != 100 {
		t.Errorf("100 keys with a limit of 1 were admitted %d times", admitted)
	}
}

func TestALimiterThatCannotWorkSaysWhy(t *testing.T) {
	limit := headgate.TokenBucket("a", headgate.Per(1, time.Hour), 1)
	for _, test := range []struct {
		name, field string
		limiter     *headgate.Limiter
	}{
		{"a typed nil store", "store", headgate.New(headgate.Config{Store: (*redisstore.Store)(nil)})},
		{"a zero store", "store", headgate.New(headgate.Config{Store: new(redisstore.Store)})},
		{"the zero Limiter", "limiter", new(headgate.Limiter)},
	} {
		ctx, l := t.Context(), test.limiter
		_, reserved, _ := l.Reserve(ctx, limit.For(""))
		for _, err := range []error{l.Allow(ctx, limit, "").Err, reserved.Err, l.Wait(ctx, limit.For("")), l.Reset(ctx, limit, "")} {
			if invalid, ok := errors.AsType[*headgate.InvalidError](err); !ok || invalid.Field != test.field {
				t.Errorf("%s: got %v", test.name, err)
			}
		}
		if l.Stats().Keys != 0 || l.Close() != nil {
			t.Errorf("%s: %+v", test.name, l.Stats())
		}
	}
}

func TestAStoreOnANilClientFailsEveryCall(t *testing.T) {
	store := redisstore.New(nil, redisstore.Options{Logger: slog.New(slog.DiscardHandler)})
	defer store.Close()
	d := newLimiter(t, headgate.Config{Store: store}).Allow(t.Context(), headgate.FixedWindow("a", headgate.Per(1, time.Hour)), "")
	if !d.Degraded() || !strings.Contains(d.Err.Error(), "the client is nil") {
		t.Errorf("got %+v", d)
	}
}

func TestAUsersLimitCannotHoldTheTokensLeases(t *testing.T) {
	limiter, slots := newLimiter(t, headgate.Config{}), headgate.Concurrency("headgate:tickets", 2)
	r, _, _ := limiter.Reserve(t.Context(), slots.For("k"))
	if _, err := r.Handoff(t.Context(), time.Minute); err != nil {
		t.Fatal(err)
	}
	if left := limiter.Peek(t.Context(), slots, "k", 1).Remaining; left != 1 {
		t.Errorf("%d slots are left, want 1", left)
	}
}
