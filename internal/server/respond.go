package server

import (
	"encoding/json"
	"net/http"

	"github.com/headgate/headgate/internal/httpgate"
)

// plainProblem describes an error that is not a limit's refusal.
func plainProblem(status int, detail string) httpgate.Problem {
	return httpgate.Problem{Type: "about:blank", Title: http.StatusText(status), Status: status, Detail: detail}
}

func writeProblem(w http.ResponseWriter, status int, detail string) {
	plainProblem(status, detail).Write(w, status)
}

func writeJSON(w http.ResponseWriter, status int, body any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // fails only if the client has gone
}
