package server

import "net/http"

// Monitoring returns the handler of the --metrics listener. It serves the metrics at
// path, /healthz and /readyz, and nothing that needs a token.
func (n *Node) Monitoring(path string, ready func() bool) http.Handler {
	routes := map[string]http.Handler{
		"/healthz": PlainText("ok\n"),
		"/readyz":  http.HandlerFunc((&api{Node: n, ready: ready}).readiness),
	}
	routes[path] = n.Metrics.handler()
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if handler := routes[r.URL.Path]; handler != nil {
			handler.ServeHTTP(w, r)
		} else {
			http.NotFound(w, r)
		}
	})
}
