package httplimit_test

import (
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/testenv"
)

const usagePolicy = `
read_after_hangup: 10s
rules:
  - name: tokens
    rate: 1000/hour
    key: path
    count_status: 2xx
    cost: query.estimate | 100
    cost_from_response: {response.json.usage.in: query.price | 1, response.json.usage.out: 2}`

// wantUsed checks what the requests to a path have cost.
func (s *site) wantUsed(path string, used int) {
	s.t.Helper()
	s.send("GET "+path+"?estimate=0&probe").want(200, fmt.Sprint("X-RateLimit-Remaining: ", 1000-used))
}

func (s *site) serveUsage(next http.HandlerFunc) *site {
	return s.serve(usagePolicy, func(w http.ResponseWriter, r *http.Request) {
		if !r.URL.Query().Has("probe") {
			next(w, r)
		}
	})
}

func TestTheFinalCostComesFromTheBody(t *testing.T) {
	const body = `{"usage": {"in": 3, "out": 4}}`
	onEachStore(t, func(t *testing.T, s *site) {
		s.serveUsage(func(w http.ResponseWriter, r *http.Request) {
			switch r.URL.Path {
			case "/failed":
				w.WriteHeader(http.StatusInternalServerError)
			case "/text":
				w.Header().Set("Content-Type", "text/plain")
			case "/copied":
				_, _ = io.Copy(w, io.LimitReader(strings.NewReader(body), 1000))
				return
			}
			_, _ = io.WriteString(w, body)
		})
		for target, used := range map[string]int{"/written": 11, "/copied": 11, "/priced?price=100.1": 309, "/failed": 0, "/text": 100} {
			if got := s.send("POST " + target).Body.String(); got != body {
				t.Errorf("%s: got %q", target, got)
			}
			path, _, _ := strings.Cut(target, "?")
			s.wantUsed(path, used)
		}
	})
}

type gzipWriter struct {
	http.ResponseWriter
	to io.Writer
}

func (w gzipWriter) Write(p []byte) (int, error) { return w.to.Write(p) }

func compressing(next http.Handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Encoding", "gzip")
		compressor := gzip.NewWriter(w)
		defer compressor.Close()
		next.ServeHTTP(gzipWriter{w, compressor}, r)
	}
}

func TestCompressionOnEitherSideOfTheMiddleware(t *testing.T) {
	var accepted string
	reply := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		accepted = r.Header.Get("Accept-Encoding")
		_, _ = io.WriteString(w, `{"usage": {"in": 3}}`)
	})
	s := newSite(t, headgate.Config{}).serveUsage(compressing(reply))
	request := newRequest("POST /inside", "Accept-Encoding: br, gzip", "Accept-Encoding: zstd")
	s.do(request).want(200, "Content-Encoding: gzip")
	if accepted != "gzip" || request.Header.Get("Accept-Encoding") != "br, gzip" {
		t.Errorf("the handler was offered %q, and the caller's request has %q", accepted, request.Header["Accept-Encoding"])
	}
	s.wantUsed("/inside", 3)

	compressing(s.serveUsage(reply).handler).ServeHTTP(httptest.NewRecorder(), newRequest("POST /outside"))
	s.wantUsed("/outside", 3)
}

// brokenPipe is a client that can no longer be written to.
type brokenPipe struct{ http.ResponseWriter }

func (brokenPipe) Write([]byte) (int, error) { return 0, errors.New("broken pipe") }

func TestAHandlerOutlastsItsClientForABoundedTime(t *testing.T) {
	for _, test := range []struct {
		name            string
		work, deadline  time.Duration
		noticed, panics bool
		wantTook        time.Duration
		wantUsed        int
	}{
		{name: "the usage comes in time", work: 9 * time.Second, deadline: time.Hour, noticed: true, wantTook: 9 * time.Second, wantUsed: 403},
		{name: "it comes too late", work: time.Minute, deadline: time.Hour, noticed: true, wantTook: 10 * time.Second, wantUsed: 100},
		{name: "only a write fails", work: time.Minute, deadline: time.Hour, wantTook: 10 * time.Second, wantUsed: 100},
		{name: "a deadline still holds", work: time.Minute, deadline: time.Second, wantTook: time.Second, wantUsed: 100},
		{name: "the handler aborts", deadline: time.Hour, panics: true, wantUsed: 100},
	} {
		testenv.OnVirtualTime(t, func(t *testing.T) {
			ctx, hangUp := context.WithTimeout(t.Context(), test.deadline)
			defer hangUp()
			s := newSite(t, headgate.Config{}).serveUsage(func(w http.ResponseWriter, r *http.Request) {
				if test.noticed {
					hangUp()
				}
				if _, err := io.WriteString(w, "data: {\"usage\": {\"in\": 3, \"out\": 1}}\n\n"); err != nil || test.panics {
					panic(http.ErrAbortHandler)
				}
				select {
				case <-r.Context().Done():
				case <-time.After(test.work):
					_, _ = io.WriteString(w, "data: {\"usage\": {\"out\": 200}}\n\n")
				}
			})
			started := time.Now()
			func() {
				defer func() { _ = recover() }()
				s.handler.ServeHTTP(brokenPipe{httptest.NewRecorder()}, newRequest("POST /").WithContext(ctx))
			}()
			if took := time.Since(started); took != test.wantTook {
				t.Errorf("%s: the handler ran for %v, want %v", test.name, took, test.wantTook)
			}
			s.wantUsed("/", test.wantUsed)
		})
	}
}
