package httpgate

import (
	"encoding/json"
	"io"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/headgate/headgate/internal/engine"
	"github.com/headgate/headgate/internal/rules"
)

// A Response answers a request that is not passed on.
type Response struct {
	Status int
	// Header holds what the policy's refusal adds to the limit's own headers. It
	// may be nil, and must not be changed.
	Header      http.Header
	ContentType string
	Body        string
}

// Refuse answers a refused request in full. origin is its Origin header.
func Refuse(w http.ResponseWriter, v *engine.Verdict, origin string) {
	SetHeaders(w.Header(), v)
	AllowOrigin(w.Header(), v.Policy, origin)
	RefusalOf(v).Write(w)
}

// Write sends the response, with the headers that w already has.
func (r Response) Write(w http.ResponseWriter) {
	h := w.Header()
	values := []string{r.ContentType, "nosniff", "no-store"}
	h["Content-Type"], h["X-Content-Type-Options"], h["Cache-Control"] = values[0:1:1], values[1:2:2], values[2:3:3]
	r.AddHeaders(h)
	w.WriteHeader(r.Status)
	_, _ = io.WriteString(w, r.Body) // it fails only if the client has gone
}

// AddHeaders puts Header in h, and lets a page that may read the response read them too.
func (r Response) AddHeaders(h http.Header) {
	for name, values := range r.Header {
		h[name] = slices.Clone(values)
		if exposed := h["Access-Control-Expose-Headers"]; len(exposed) > 0 {
			exposed[len(exposed)-1] += ", " + name
		}
	}
}

// RefusalOf builds the response to a refused request, as the policy asks. A 503 is not
// caused by a limit, so it takes only the policy's format, and keeps its own status and
// message.
func RefusalOf(v *engine.Verdict) Response {
	p, custom := ProblemOf(v), v.Refusal()
	if custom == nil {
		return p.Response()
	}
	wait := max(v.RetryAfter, time.Millisecond)
	if v.Hopeless() {
		wait = never
	}
	if p.Status != http.StatusTooManyRequests {
		return p.inFormat(custom.Format, v.Reason, wait)
	}
	if custom.Status != 0 && custom.Status != p.Status {
		p.Type, p.Title, p.Status = "about:blank", http.StatusText(custom.Status), custom.Status
	}
	if custom.ContentType != "" {
		return Response{Status: p.Status, Header: custom.Header, ContentType: custom.ContentType, Body: custom.Body}
	}
	r := p.inFormat(custom.Format, codeOf(v), wait)
	if r.Header == nil {
		r.Header = custom.Header
	} else {
		Response{Header: custom.Header}.AddHeaders(r.Header)
	}
	return r
}

// Under renders a problem that is not a refusal, such as a 400, in the policy's format.
func (p Problem) Under(set *rules.Set) Response {
	switch {
	case set.Refusal == nil:
		return p.Response()
	case p.Status >= http.StatusBadGateway && p.Status <= http.StatusGatewayTimeout:
		return p.inFormat(set.Refusal.Format, "", time.Second)
	}
	return p.inFormat(set.Refusal.Format, "", never)
}

const (
	// never is the wait of a request that no wait will help.
	never = time.Duration(1<<63 - 1)
	// longestRetry is the longest that a vendor's SDK is told to sleep.
	longestRetry = time.Minute
)

// inFormat renders the problem as an LLM vendor's API would. The vendors' SDKs read the
// message from the body, obey x-should-retry before they look at the status, and prefer
// retry-after-ms to Retry-After.
func (p Problem) inFormat(format, code string, wait time.Duration) Response {
	var body any
	switch format {
	case rules.FormatOpenAI:
		e := openAIError{Message: p.Detail, Type: errorType(p.Status)}
		if code != "" {
			e.Code = &code
		}
		body = map[string]any{"error": e}
	case rules.FormatAnthropic:
		body = anthropicBody{Type: "error", Error: anthropicError{Type: errorType(p.Status), Message: p.Detail}}
	default:
		return p.Response()
	}
	header := http.Header{"X-Should-Retry": {strconv.FormatBool(wait <= longestRetry)}}
	if wait != never {
		header["Retry-After-Ms"] = []string{strconv.FormatInt((wait + time.Millisecond - 1).Milliseconds(), 10)}
	}
	return Response{Status: p.Status, Header: header, ContentType: "application/json", Body: jsonLine(body)}
}

func jsonLine(value any) string {
	text, _ := json.Marshal(value) // strings and numbers cannot fail
	return string(text) + "\n"
}

type openAIError struct {
	Message string  `json:"message"`
	Type    string  `json:"type"`
	Param   *string `json:"param"`
	Code    *string `json:"code"`
}

type anthropicBody struct {
	Type      string         `json:"type"`
	Error     anthropicError `json:"error"`
	RequestID *string        `json:"request_id"`
}

type anthropicError struct {
	Type    string `json:"type"`
	Message string `json:"message"`
}

// errorType is the type that Anthropic's SDK lists for a status. OpenAI's takes any text.
func errorType(status int) string {
	switch status {
	case http.StatusUnauthorized:
		return "authentication_error"
	case http.StatusPaymentRequired:
		return "billing_error"
	case http.StatusForbidden:
		return "permission_error"
	case http.StatusNotFound:
		return "not_found_error"
	case http.StatusTooManyRequests:
		return "rate_limit_error"
	case http.StatusServiceUnavailable:
		return "overloaded_error"
	}
	if status >= http.StatusInternalServerError {
		return "api_error"
	}
	return "invalid_request_error"
}

// codeOf uses OpenAI's own codes for a short wait and for a spent budget.
func codeOf(v *engine.Verdict) string {
	switch {
	case v.Reason == engine.OverLimit && v.RetryAfter <= longestRetry:
		return "rate_limit_exceeded"
	case v.Reason == engine.OverLimit:
		return "insufficient_quota"
	case v.Deciding != nil:
		return v.Deciding.PreciseReason()
	}
	return v.Reason
}
