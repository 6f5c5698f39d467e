package agreement_test

import (
	"cmp"
	"fmt"
	"math"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/headgate/headgate/internal/accesslog"
	"github.com/headgate/headgate/internal/replay"
)

const replayFeatures = severalLimits | lockouts | statuses | policyFields

// runReplay finds each request's answer as the difference that its line makes to a replay's totals.
func runReplay(t *testing.T, s scenario) {
	policy := parse(t, s.policy("query.user"))
	var (
		log     string
		refused int64
		delayMS float64
	)
	for _, r := range s.requests {
		at := time.Date(2025, 3, 4, 10, 0, r.at, 0, time.UTC).Format("02/Jan/2006:15:04:05 -0700")
		log += fmt.Sprintf("192.0.2.1 - - [%s] \"POST /?user=%s HTTP/1.1\" %d 0\n", at, r.user, cmp.Or(r.status, http.StatusOK))
		logs := replay.Logs{Paths: []string{accesslog.Stdin}, Options: accesslog.Options{Window: accesslog.DefaultWindow, Stdin: strings.NewReader(log)}}
		result, err := replay.Run(t.Context(), logs, policy, nil, replay.Options{})
		must(t, err)

		got, total := served, 0.0
		if result.Refused > refused {
			got = limited
		}
		for _, rule := range result.Rules {
			total += rule.MeanDelayMS * float64(rule.Delayed)
		}
		if after := int(math.Round((total - delayMS) / 1000)); got != r.want || after != r.after {
			t.Errorf("%s at %d s: %s after %d s, want %s after %d s", r.user, r.at, got, after, r.want, r.after)
		}
		refused, delayMS = result.Refused, total
	}
}
