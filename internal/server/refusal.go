package server

import (
	"net/http"
	"strconv"
	"strings"

	"github.com/headgate/headgate/internal/engine"
	"github.com/headgate/headgate/internal/httpgate"
)

// refusalAnswer is the response that the policy asks for, for a caller of the decision API to relay.
type refusalAnswer struct {
	Status  int         `json:"status"`
	Headers http.Header `json:"headers"`
	Body    string      `json:"body"`
}

// renderRefusal is nil unless the request is refused, and the policy says how to answer it.
func renderRefusal(v *engine.Verdict) *refusalAnswer {
	if v.Allowed || v.Refusal() == nil {
		return nil
	}
	response := httpgate.RefusalOf(v)
	headers := http.Header{"Content-Type": {response.ContentType}}
	httpgate.SetHeaders(headers, v)
	response.AddHeaders(headers)
	return &refusalAnswer{response.Status, headers, response.Body}
}

// longestNginxBody leaves room for the other headers in the 32 KiB that nginx's
// example reads. Past that nginx would take Headgate to be down, and let the request pass.
const longestNginxBody = 16 << 10

// refuseForNginx refuses with 403, as auth_request turns 429 into 500, and sends
// the body in a header, as nginx would drop it along with the connection.
func (a *api) refuseForNginx(w http.ResponseWriter, response httpgate.Response) {
	if len(response.Body) > longestNginxBody {
		a.faults.Warn("a refusal's body is over the 16 KiB that nginx can relay, so a plain one was sent; shorten it")
		response.ContentType, response.Body = "text/plain; charset=utf-8", http.StatusText(response.Status)
	}
	oneLine := strings.Map(func(r rune) rune {
		if r < ' ' || r == '\x7f' {
			return ' '
		}
		return r
	}, response.Body)
	h := w.Header()
	response.AddHeaders(h)
	h.Set("X-Headgate-Status", strconv.Itoa(response.Status))
	if response.Status != http.StatusFound && response.Status != http.StatusSeeOther { // nginx writes a page of its own for these
		h.Set("X-Headgate-Content-Type", response.ContentType)
	}
	h.Set("X-Headgate-Body", strings.TrimSpace(oneLine))
	w.WriteHeader(http.StatusForbidden)
}
