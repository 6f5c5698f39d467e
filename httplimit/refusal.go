package httplimit

import (
	"errors"
	"net/http"

	"github.com/headgate/headgate/policy"
)

// WithRefusalHandler has handler answer the requests that a [Policy] refuses or
// sheds. Retry-After, the limit's headers and those of the policy's refusal are
// already set. If it writes a body without a status, the status is the refusal's.
// If it writes nothing, the usual response is sent. It panics if handler is nil.
func WithRefusalHandler(handler func(http.ResponseWriter, *http.Request, policy.Decision)) PolicyOption {
	if handler == nil {
		must("WithRefusalHandler", errors.New("the function is nil"))
	}
	return func(s *policySettings) { s.onRefusal = handler }
}

// WithLimitRefusalHandler is [WithRefusalHandler] for [Limit].
func WithLimitRefusalHandler(handler func(http.ResponseWriter, *http.Request, policy.Decision)) LimitOption {
	if handler == nil {
		must("WithLimitRefusalHandler", errors.New("the function is nil"))
	}
	return func(s *limitSettings) { s.onRefusal = handler }
}
