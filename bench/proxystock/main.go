// Command proxystock is httputil.ReverseProxy with no limiter, or a handler that only
// writes a status: the baselines of the proxy's benchmarks.
package main

import (
	"flag"
	"log"
	"net/http"
	"net/http/httputil"
	"net/url"
)

func main() {
	listen := flag.String("listen", "127.0.0.1:8080", "address to listen on")
	upstream := flag.String("upstream", "127.0.0.1:3000", "address of the upstream")
	idle := flag.Int("idle", http.DefaultMaxIdleConnsPerHost, "idle connections to keep")
	status := flag.Int("status", 0, "answer with this status, and pass nothing on")
	flag.Parse()

	if *status != 0 {
		log.Fatal(http.ListenAndServe(*listen, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(*status) })))
	}
	http.DefaultTransport.(*http.Transport).MaxIdleConnsPerHost = *idle
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: *upstream})
	log.Fatal(http.ListenAndServe(*listen, proxy))
}
