package httpgate

import (
	"net/http"

	"github.com/headgate/headgate/internal/engine"
)

// A RefusalHandler is a program's own answer to a refused request.
type RefusalHandler = func(http.ResponseWriter, *http.Request, engine.Decision)

// refuse gives the program's handler the first chance to answer.
func (g *Gate) refuse(w http.ResponseWriter, r *http.Request, v *engine.Verdict) {
	origin := r.Header.Get("Origin")
	if g.OnRefusal == nil {
		Refuse(w, v, origin)
		return
	}
	response := RefusalOf(v)
	SetHeaders(w.Header(), v)
	AllowOrigin(w.Header(), v.Policy, origin)
	response.AddHeaders(w.Header())
	w.Header().Set("Cache-Control", "no-store")
	own := &refusalWriter{ResponseWriter: w, status: response.Status}
	if g.OnRefusal(own, r, v.Decision()); !own.begun {
		response.Header = nil
		response.Write(w)
	}
}

// refusalWriter sends the refusal's status, and not 200, if a handler writes only a body.
type refusalWriter struct {
	http.ResponseWriter
	status int
	begun  bool
}

func (w *refusalWriter) WriteHeader(status int) {
	w.begun = w.begun || status >= http.StatusOK
	w.ResponseWriter.WriteHeader(status)
}

func (w *refusalWriter) Write(b []byte) (int, error) {
	if !w.begun {
		w.WriteHeader(w.status)
	}
	return w.ResponseWriter.Write(b)
}
