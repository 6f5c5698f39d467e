package e2e

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"
)

// A reply is a response that has been read to its end. Its status is 0, and its
// body the error, if there was none.
type reply struct {
	status int
	header http.Header
	body   string
}

var sharedClient = &http.Client{Timeout: patience, Transport: &http.Transport{MaxIdleConnsPerHost: 64}}

// fetch makes a request. Headers are given as name, value, name, value...
func fetch(method, url, body string, headers ...string) reply {
	request, err := http.NewRequest(method, url, strings.NewReader(body))
	if err != nil {
		return reply{body: err.Error()}
	}
	for i := 0; i < len(headers); i += 2 {
		request.Header.Add(headers[i], headers[i+1])
	}
	response, err := sharedClient.Do(request)
	if err != nil {
		return reply{body: err.Error()}
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if err != nil {
		return reply{body: err.Error()}
	}
	return reply{response.StatusCode, response.Header, string(text)}
}

// tally makes total requests from several workers and counts the statuses.
func tally(total, workers int, request func(i int) reply) map[int]int {
	var mu sync.Mutex
	var running sync.WaitGroup
	counts := map[int]int{}
	for worker := range workers {
		running.Go(func() {
			for i := worker; i < total; i += workers {
				status := request(i).status
				mu.Lock()
				counts[status]++
				mu.Unlock()
			}
		})
	}
	running.Wait()
	return counts
}

// An application is an upstream that notes when each path was requested.
type application struct {
	*httptest.Server

	mu       sync.Mutex
	arrivals map[string][]time.Time
}

func startApplication(t *testing.T, handler http.HandlerFunc) *application {
	app := &application{arrivals: map[string][]time.Time{}}
	app.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		app.mu.Lock()
		app.arrivals[r.URL.Path] = append(app.arrivals[r.URL.Path], time.Now())
		app.mu.Unlock()
		handler(w, r)
	}))
	t.Cleanup(app.Close)
	return app
}

func (a *application) arrived(path string) []time.Time {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.arrivals[path]
}
