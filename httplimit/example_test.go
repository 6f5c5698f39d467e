package httplimit_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/httplimit"
	"github.com/headgate/headgate/policy"
)

func ExampleLimit() {
	limiter := headgate.New(headgate.Config{})
	defer limiter.Close()

	mux := http.NewServeMux()
	mux.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "hello") })
	handler := httplimit.Limit(limiter, headgate.TokenBucket("api", headgate.Per(1, time.Minute), 2))(mux)

	for range 3 {
		w := httptest.NewRecorder()
		handler.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
		fmt.Println(w.Code, w.Header().Get("RateLimit"))
	}
	// Output:
	// 200 "api";r=1;t=60
	// 200 "api";r=0;t=60
	// 429 "api";r=0;t=60
}

func ExamplePolicy() {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	limiter := headgate.New(headgate.Config{})
	defer limiter.Close()
	mux := http.NewServeMux()
	mux.HandleFunc("/", func(http.ResponseWriter, *http.Request) {})

	p, err := policy.Load("testdata/policy.yaml")
	if err != nil {
		panic(err)
	}
	go p.Watch(ctx, nil)

	handler := httplimit.Policy(limiter, p)(mux)

	for _, path := range []string{"/api/orders", "/api/orders", "/about"} {
		w := httptest.NewRecorder()
		handler.ServeHTTP(w, httptest.NewRequest(http.MethodGet, path, nil))
		fmt.Println(path, w.Code)
	}
	// Output:
	// /api/orders 200
	// /api/orders 429
	// /about 200
}

func ExampleWithAttrs() {
	p, err := policy.Parse("policy.yaml", []byte(`
rules:
  - name: api
    match: {path: /api/*}
    key: attr.user
    rate: 1/min
`))
	if err != nil {
		log.Fatal(err)
	}
	limiter := headgate.New(headgate.Config{})
	defer limiter.Close()

	user := httplimit.WithAttrs(func(r *http.Request) map[string]string {
		name, _, _ := r.BasicAuth() // in earnest, the user whom an earlier middleware verified
		return map[string]string{"user": name}
	})
	handler := httplimit.Policy(limiter, p, user)(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))

	for _, name := range []string{"first", "first", "second"} {
		w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/api/orders", nil)
		r.SetBasicAuth(name, "")
		handler.ServeHTTP(w, r)
		fmt.Println(name, w.Code)
	}
	// Output:
	// first 200
	// first 429
	// second 200
}
