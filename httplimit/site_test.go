package httplimit_test

import (
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/httplimit"
	"github.com/headgate/headgate/policy"
)

// epoch starts a window of every period that the tests use.
var epoch = time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)

// site is a handler behind a policy, on a clock that moves only when told to.
type site struct {
	t       *testing.T
	limiter *headgate.Limiter
	handler http.Handler
	elapsed atomic.Int64
}

func newSite(t *testing.T, config headgate.Config) *site {
	s := &site{t: t}
	config.Clock = func() time.Time { return epoch.Add(time.Duration(s.elapsed.Load())) }
	s.limiter = headgate.New(config)
	t.Cleanup(func() { s.limiter.Close() })
	return s
}

func memorySite(t *testing.T, text string) *site {
	return newSite(t, headgate.Config{}).serve(text, answer)
}

func (s *site) serve(text string, next http.HandlerFunc, options ...httplimit.PolicyOption) *site {
	s.t.Helper()
	p, err := policy.Parse("policy.yaml", []byte(text))
	if err != nil {
		s.t.Fatal(err)
	}
	s.handler = httplimit.Policy(s.limiter, p, options...)(next)
	return s
}

// answer gives the status that the query asks for, or 200.
func answer(w http.ResponseWriter, r *http.Request) {
	if status, err := strconv.Atoi(r.URL.Query().Get("status")); err == nil {
		w.WriteHeader(status)
	}
}

func (s *site) at(elapsed time.Duration) *site {
	s.elapsed.Store(int64(elapsed))
	return s
}

// newRequest reads "METHOD TARGET" and header lines; "Peer" sets the remote address.
func newRequest(line string, headers ...string) *http.Request {
	method, target, _ := strings.Cut(line, " ")
	r := httptest.NewRequest(method, target, nil)
	for _, h := range headers {
		if name, value, _ := strings.Cut(h, ":"); name == "Peer" {
			r.RemoteAddr = strings.TrimSpace(value)
		} else {
			r.Header.Add(name, strings.TrimSpace(value))
		}
	}
	return r
}

func (s *site) send(line string, headers ...string) reply {
	return s.do(newRequest(line, headers...))
}

func (s *site) do(r *http.Request) reply {
	w := httptest.NewRecorder()
	s.handler.ServeHTTP(w, r)
	return reply{w, s.t}
}

// flood sends n requests at once, and yields each status as it comes.
func (s *site) flood(n int, line string, headers ...string) <-chan int {
	statuses := make(chan int, n)
	var senders sync.WaitGroup
	for range n {
		senders.Go(func() { statuses <- s.send(line, headers...).Code })
	}
	s.t.Cleanup(senders.Wait)
	return statuses
}

func tally(statuses <-chan int, n int) map[int]int {
	counts := map[int]int{}
	for range n {
		counts[<-statuses]++
	}
	return counts
}

type reply struct {
	*httptest.ResponseRecorder
	t *testing.T
}

// want checks the status and "Name: value" lines; an empty value means absent.
func (r reply) want(status int, headers ...string) reply {
	r.t.Helper()
	if r.Code != status {
		r.t.Errorf("status %d, want %d: %s", r.Code, status, r.Body)
	}
	sent := r.Result().Header
	for _, h := range headers {
		name, value, _ := strings.Cut(h, ":")
		if got := strings.Join(sent.Values(name), "\n"); got != strings.TrimSpace(value) {
			r.t.Errorf("%s: got %q, want %q", name, got, strings.TrimSpace(value))
		}
	}
	return r
}

func (r reply) says(texts ...string) {
	r.t.Helper()
	for _, text := range texts {
		if !strings.Contains(r.Body.String(), text) {
			r.t.Errorf("the body lacks %q: %s", text, r.Body)
		}
	}
}
