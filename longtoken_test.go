package headgate_test

import (
	"encoding/base64"
	"errors"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/headgate/headgate"
)

func TestATokenWithTooManyChargesIsRefusedUndecoded(t *testing.T) {
	limiter := headgate.New(headgate.Config{})
	defer limiter.Close()
	many := "[" + strings.Repeat("{},", 50_000) + "{}]"
	for name, members := range map[string]string{"alone": `"c":` + many, "replaced": `"C":` + many + `,"c":null`} {
		token := base64.RawURLEncoding.EncodeToString([]byte(`{"n":"x",` + members + "}"))
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := limiter.Resume(token)
		runtime.ReadMemStats(&after)
		if allocated := (after.TotalAlloc - before.TotalAlloc) >> 20; !errors.Is(err, headgate.ErrInvalid) || allocated > 5 {
			t.Errorf("%s: got %v after %d MiB", name, err, allocated)
		}
	}
}

func TestALongTokenWithTheMostChargesResumes(t *testing.T) {
	limiter := headgate.New(headgate.Config{})
	defer limiter.Close()
	limit := headgate.FixedWindow("api", headgate.Per(10, time.Hour))
	var checks []headgate.Check
	for i := range 64 {
		checks = append(checks, limit.For(strings.Repeat("k", 1000)+strconv.Itoa(i)))
	}
	reservation, _, _ := limiter.Reserve(t.Context(), checks...)
	token, err := reservation.Handoff(t.Context(), time.Minute)
	if err != nil {
		t.Fatal(err)
	}
	if resumed, err := limiter.Resume(token); err != nil || len(resumed.Checks()) != len(checks) {
		t.Errorf("a token of %d bytes did not resume whole: %v", len(token), err)
	}
}
