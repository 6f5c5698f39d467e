package httpgate

import (
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/engine"
	"github.com/headgate/headgate/internal/rules"
)

// maxInteger is the largest that a structured field may hold (RFC 9651).
const maxInteger = 999_999_999_999_999

// writeIETF follows draft-ietf-httpapi-ratelimit-headers, 08 to 11. There t is how
// long a client must keep to r, so it is the wait for more quota and not for all of it.
func writeIETF(h http.Header, v *engine.Verdict) {
	var policyRoom, stateRoom [256]byte
	policies, states := policyRoom[:0], stateRoom[:0]
	for i := range v.Rules {
		r := &v.Rules[i]
		if r.Mode != rules.Enforce {
			continue
		}
		policies = appendItem(policies, r.Rule.Name)
		if r.Rule.HoldsSlot() {
			policies = append(appendParameter(policies, ";q=", r.Limit.Capacity()), `;qu="concurrent-requests"`...)
		} else {
			quota, window := wholeSeconds(r.Limit.Rate())
			policies = appendParameter(appendParameter(policies, ";q=", quota), ";w=", window)
		}
		states = appendParameter(appendItem(states, r.Rule.Name), ";r=", r.Remaining)
		switch {
		case r.Hopeless():
		case !r.Allowed:
			states = appendParameter(states, ";t=", retrySeconds(r.RetryAfter))
		case !r.Rule.HoldsSlot():
			states = appendParameter(states, ";t=", ceilSeconds(r.NextUnit))
		}
	}
	both := string(append(policies, states...))
	lines := []string{both[:len(policies)], both[len(policies):]}
	appendToList(h, "Ratelimit-Policy", lines[0:1:1])
	appendToList(h, "Ratelimit", lines[1:2:2])
}

// appendItem need not escape: a rule's name holds no quote or backslash.
func appendItem(list []byte, name string) []byte {
	if len(list) > 0 {
		list = append(list, ", "...)
	}
	return append(append(append(list, '"'), name...), '"')
}

func appendParameter(item []byte, prefix string, n int64) []byte {
	return strconv.AppendInt(append(item, prefix...), min(n, maxInteger), 10)
}

// appendToList keeps the field on one line, for clients that read only the first.
func appendToList(h http.Header, name string, line []string) {
	if theirs := strings.Join(h[name], ", "); theirs != "" {
		line[0] = theirs + ", " + line[0]
	}
	h[name] = line
}

// wholeSeconds states a rate exactly, over the shortest window of whole seconds.
func wholeSeconds(rate headgate.Rate) (quota, window int64) {
	divisor, rest := rate.Period(), time.Second
	for rest != 0 {
		divisor, rest = rest, divisor%rest
	}
	periods := int64(time.Second / divisor)
	if rate.Units() > maxInteger/periods {
		return maxInteger, int64(rate.Period() / divisor)
	}
	return rate.Units() * periods, int64(rate.Period() / divisor)
}
