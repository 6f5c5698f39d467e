package httplimit_test

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/httplimit"
	"github.com/headgate/headgate/policy"
)

func TestAMissingPartPanicsWithItsName(t *testing.T) {
	limiter, limit := headgate.New(headgate.Config{}), headgate.Concurrency("a", 1)
	defer limiter.Close()
	for i, test := range []struct {
		want  string
		build func()
	}{
		{"Limit: the limiter", func() { httplimit.Limit(nil, limit) }},
		{"Limit: an option", func() { httplimit.Limit(limiter, limit, nil) }},
		{"WithKey: the function", func() { httplimit.WithKey(nil) }},
		{"Policy: the limiter", func() { httplimit.Policy(&headgate.Limiter{}, policy.Default()) }},
		{"Policy: the policy", func() { httplimit.Policy(limiter, nil) }},
		{"Policy: the policy", func() { httplimit.Policy(limiter, &policy.Policy{}) }},
		{"the handler", func() { httplimit.Policy(limiter, policy.Default())(nil) }},
	} {
		func() {
			defer func() {
				if got := fmt.Sprint(recover()); !strings.HasPrefix(got, "httplimit: "+test.want) {
					t.Errorf("case %d: got %s, want %s", i+1, got, test.want)
				}
			}()
			test.build()
		}()
	}
}

func TestANilPolicyCannotBeReloaded(t *testing.T) {
	if err := (*policy.Policy)(nil).Reload(); err == nil || !strings.Contains(err.Error(), "policy.Load") {
		t.Errorf("got %v", err)
	}
}

func TestATransportWithoutALimiterSaysSo(t *testing.T) {
	for _, transport := range []*httplimit.Transport{nil, {}, {Limit: headgate.Concurrency("a", 1)}} {
		response, err := transport.RoundTrip(httptest.NewRequest(http.MethodGet, "/", nil))
		if err == nil {
			response.Body.Close()
		}
		if !errors.Is(err, headgate.ErrInvalid) || !strings.Contains(err.Error(), "Transport.Limiter") {
			t.Errorf("got %v", err)
		}
	}
}
