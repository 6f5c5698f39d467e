package httpgate

import (
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/headgate/headgate/internal/engine"
	"github.com/headgate/headgate/internal/rules"
)

// A dialect is one way to tell a client about its limits. To add one, name it
// in rules.Dialects and give it an entry here.
type dialect struct {
	// write is called only if an enforced rule applied.
	write  func(http.Header, *engine.Verdict)
	fields string // for Access-Control-Expose-Headers
}

var dialects = map[string]dialect{
	rules.DialectIETF:       {writeIETF, "RateLimit, RateLimit-Policy"},
	rules.DialectXRateLimit: {writeXRateLimit, "X-RateLimit-Limit, X-RateLimit-Remaining, X-RateLimit-Reset"},
}

// SetHeaders adds the policy's dialects to h, and Retry-After on a refusal that
// a wait can cure.
func SetHeaders(h http.Header, v *engine.Verdict) {
	if !v.Allowed && !v.Hopeless() {
		h["Retry-After"] = []string{strconv.FormatInt(retrySeconds(v.RetryAfter), 10)}
	}
	if v.Deciding == nil {
		return
	}
	for _, name := range v.Policy.Dialects {
		dialects[name].write(h, v)
	}
}

// AllowOrigin lets a page from origin read a refusal, if the policy lists it.
// Only an origin that is listed by name may send credentials.
func AllowOrigin(h http.Header, set *rules.Set, origin string) {
	allowed, named := set.AllowsOrigin(origin)
	if origin == "" || !allowed {
		return
	}
	h.Add("Vary", "Origin")
	h.Set("Access-Control-Allow-Origin", "*")
	if named {
		h.Set("Access-Control-Allow-Origin", origin)
		h.Set("Access-Control-Allow-Credentials", "true")
	}
	exposed := []string{"Retry-After"}
	for _, name := range set.Dialects {
		exposed = append(exposed, dialects[name].fields)
	}
	h.Add("Access-Control-Expose-Headers", strings.Join(exposed, ", "))
}

func ceilSeconds(d time.Duration) int64 {
	seconds := int64(d / time.Second)
	if d%time.Second > 0 {
		seconds++
	}
	return seconds
}

func retrySeconds(d time.Duration) int64 { return max(ceilSeconds(d), 1) }

// writeXRateLimit keeps the headers of an upstream or an inner middleware that has less left.
// These headers can describe only one limit, and the client will reach that one first.
func writeXRateLimit(h http.Header, v *engine.Verdict) {
	r := v.Deciding
	if theirs := h["X-Ratelimit-Remaining"]; len(theirs) > 0 && r.Allowed {
		if n, err := strconv.ParseInt(theirs[0], 10, 64); err == nil && n < r.Remaining {
			return
		}
	}
	if r.Reason == engine.MissingKey || r.Reason == engine.Canceled {
		return // no counter was read
	}
	reset := v.At.Add(r.ResetAfter).Add(time.Second - 1).Unix()
	// The three values share one string and one slice, to save allocations.
	digits := strconv.AppendInt(make([]byte, 0, 64), r.Limit.Capacity(), 10)
	first := len(digits)
	digits = strconv.AppendInt(digits, r.Remaining, 10)
	second := len(digits)
	all := string(strconv.AppendInt(digits, reset, 10))
	values := []string{all[:first], all[first:second], all[second:]}
	h["X-Ratelimit-Limit"], h["X-Ratelimit-Remaining"], h["X-Ratelimit-Reset"] = values[0:1:1], values[1:2:2], values[2:3:3]
	if overage := r.Overage(); overage > 0 {
		h["X-Ratelimit-Overage"] = []string{strconv.FormatInt(overage, 10)}
	}
}
