// Command proxystock is httputil.ReverseProxy with no limiter: the baseline of
// BenchmarkProxy.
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
	flag.Parse()

	http.DefaultTransport.(*http.Transport).MaxIdleConnsPerHost = *idle
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: *upstream})
	log.Fatal(http.ListenAndServe(*listen, proxy))
}
