package httpgate

import (
	"net/http"

	"github.com/headgate/headgate/internal/engine"
	"github.com/headgate/headgate/internal/reqbody"
	"github.com/headgate/headgate/internal/rules"
)

// RequestProblem describes an error that is a *rules.RequestError, and adds to h the
// headers that go with its status.
func RequestProblem(h http.Header, err error) Problem {
	status := rules.StatusOf(err)
	switch status {
	case http.StatusServiceUnavailable:
		h.Set("Retry-After", "1")
	case http.StatusUnsupportedMediaType:
		h.Set("Accept-Encoding", "identity")
	}
	return PlainProblem(status, err.Error())
}

// passBody returns an admitted request with its whole body. If the body was lost while a
// shadow rule read it, it answers the request and returns nil.
func passBody(w http.ResponseWriter, r *http.Request, body *reqbody.Body, v *engine.Verdict) *http.Request {
	passed, lost := body.Pass(r)
	if lost != nil {
		_ = v.Finish(r.Context(), engine.Ending{}) // a slot that cannot be given back expires with its lease
		AllowOrigin(w.Header(), v.Policy, r.Header.Get("Origin"))
		err := &rules.UnreadableError{RequestError: rules.RequestError{Field: "body", Problem: lost.Problem}, Status: lost.Status}
		RequestProblem(w.Header(), err).Write(w)
	}
	return passed
}
