package httplimit_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/httplimit"
	"github.com/headgate/headgate/internal/testenv"
)

// bubbleSite runs on the clock of the synctest bubble that calls it.
func bubbleSite(t *testing.T) *site {
	s := &site{t: t, limiter: headgate.New(headgate.Config{})}
	t.Cleanup(func() { s.limiter.Close() })
	return s
}

// hold keeps a request in flight for as long as its query says.
func hold(_ http.ResponseWriter, r *http.Request) {
	d, _ := time.ParseDuration(r.URL.Query().Get("for"))
	time.Sleep(d)
}

func TestLeakyBucketHoldsRequests(t *testing.T) {
	testenv.OnVirtualTime(t, func(t *testing.T) {
		var mu sync.Mutex
		var arrivals []time.Duration
		start := time.Now()
		s := bubbleSite(t).serve("rules: [{name: a, algorithm: leaky_bucket, rate: 5/s, queue: 50, max_delay: 600ms}]", func(http.ResponseWriter, *http.Request) {
			mu.Lock()
			defer mu.Unlock()
			arrivals = append(arrivals, time.Since(start)/time.Millisecond)
		})
		if got := tally(s.flood(10, "GET /"), 10); got[429] != 6 || !slices.Equal(arrivals, []time.Duration{0, 200, 400, 600}) {
			t.Errorf("statuses %v, arrivals %d ms", got, arrivals)
		}
	})
}

func TestAWaitCanEndInARefusal(t *testing.T) {
	testenv.OnVirtualTime(t, func(t *testing.T) {
		s := bubbleSite(t).serve("rules: [{name: a, algorithm: leaky_bucket, rate: 1/s, queue: 5}, {name: b, algorithm: concurrency, max: 1}]", answer)
		s.send("GET /").want(200)

		ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
		defer cancel()
		s.do(newRequest("GET /").WithContext(ctx)).want(429, "Retry-After: 1")

		ctx, hangUp := context.WithCancel(t.Context())
		time.AfterFunc(100*time.Millisecond, hangUp)
		s.do(newRequest("GET /").WithContext(ctx)).want(503)

		// Its slot is free again, and its turn is not.
		start := time.Now()
		s.send("GET /").want(200)
		if waited := time.Since(start); waited != 1900*time.Millisecond {
			t.Errorf("waited %v", waited)
		}

		time.AfterFunc(time.Second/2, func() {
			_ = s.limiter.Block(t.Context(), headgate.LeakyBucket("a", headgate.Per(1, time.Second), 5), "", time.Minute)
		})
		s.send("GET /").want(429, "Retry-After: 60")
	})
}

func TestALongStreamKeepsItsSlot(t *testing.T) {
	testenv.OnVirtualTime(t, func(t *testing.T) {
		s := bubbleSite(t)
		s.handler = httplimit.Limit(s.limiter, headgate.Concurrency("a", 1).WithLease(time.Second))(http.HandlerFunc(hold))
		stream := s.flood(1, "GET /?for=1m")
		time.Sleep(59 * time.Second)
		s.send("GET /").want(429, "Retry-After: 1")
		<-stream
		s.send("GET /").want(200)
	})
}

func TestSlotsAreFreedOnceHoweverARequestEnds(t *testing.T) {
	onEachStore(t, func(_ *testing.T, s *site) {
		entered, release, left := make(chan bool), make(chan bool), make(chan bool)
		s.serve("rules: [{name: a, algorithm: concurrency, max: 2}]", func(w http.ResponseWriter, r *http.Request) {
			switch r.URL.Path {
			case "/neighbour":
				entered <- true
				<-release
			case "/panic":
				panic(http.ErrAbortHandler)
			case "/hijack":
				conn, _, _ := w.(http.Hijacker).Hijack()
				conn.Close()
			case "/disconnect":
				w.(http.Flusher).Flush()
				<-r.Context().Done()
			}
		})
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			defer func() { left <- true }()
			s.handler.ServeHTTP(w, r)
		}))
		defer server.Close()
		s.flood(1, "GET /neighbour")
		<-entered
		defer close(release)

		for _, path := range []string{"/panic", "/hijack", "/disconnect"} {
			ended := make(chan bool)
			go func() { ended <- <-left }()
			if response, err := http.Get(server.URL + path); err == nil {
				response.Body.Close()
			}
			<-ended
			s.send("GET /").want(200, `RateLimit: "a";r=0`) // the neighbour holds the other slot still
		}
	})
}

func TestFinalCostComesFromTheResponse(t *testing.T) {
	onEachStore(t, func(_ *testing.T, s *site) {
		s.serve("rules: [{name: a, rate: 100/hour, key: path, cost: 10, cost_from_response: [x-in, x-out]}]", func(w http.ResponseWriter, r *http.Request) {
			for name, values := range r.URL.Query() {
				if name != "late" {
					w.Header().Set(name, values[0])
				}
			}
			fmt.Fprint(w, "body")
			if late := r.URL.Query().Get("late"); late != "" {
				w.Header().Set(late, "30")
			}
		})
		for query, used := range map[string]int{
			"x-in=3&x-out=4":                  7,
			"x-in=0":                          0,
			"x-out=60":                        60,
			"other=1":                         10,
			"x-in=1&x-out=-5":                 10,
			"x-in=1&trailer=X-Out&late=X-Out": 31,
			"x-out=1&late=Trailer:X-Out":      30,
		} {
			s.send("GET /"+query+"?"+query).want(200, "X-RateLimit-Remaining: 90")
			s.send("GET /"+query).want(200, fmt.Sprint("X-RateLimit-Remaining: ", 90-used))
		}
		s.send("GET /debt?x-out=190").want(200)
		s.send("GET /debt").want(429, "Retry-After: 3600")
	})
}

func TestBlockFor(t *testing.T) {
	onEachStore(t, func(_ *testing.T, s *site) {
		s.serve("rules: [{name: a, key: path, rate: 1/s, block_for: 1m}]", answer)
		s.send("GET /").want(200)
		s.at(time.Second).send("GET /").want(200) // using the limit up is no offence
		s.send("GET /").want(429, "Retry-After: 60", `RateLimit: "a";r=0;t=60`)
		s.at(31*time.Second).send("GET /").want(429, "Retry-After: 30", "X-RateLimit-Remaining: 0")
		s.send("GET /other").want(200)
		s.at(61 * time.Second).send("GET /").want(200)

		s.serve("rules: [{name: b, rate: 1/hour, block_for: 1m}]", answer)
		s.send("GET /").want(200)
		s.send("GET /").want(429, "Retry-After: 3600")
	})
}

func TestNoStatusEarnsNoRefund(t *testing.T) {
	onEachStore(t, func(t *testing.T, s *site) {
		ctx, hangUp := context.WithCancel(t.Context())
		s.serve("rules: [{name: a, rate: 9/hour, count_status: 4xx}]", func(w http.ResponseWriter, r *http.Request) {
			switch r.URL.Path {
			case "/panic":
				panic("no status")
			case "/gone":
				hangUp()
			}
			answer(w, r)
		})
		s.send("GET /?status=500")
		s.send("GET /?status=404").want(404, "X-RateLimit-Remaining: 8")
		s.do(newRequest("GET /gone?status=502").WithContext(ctx))
		func() {
			defer func() { _ = recover() }()
			s.send("GET /panic")
			t.Error("the middleware swallowed a panic")
		}()
		s.send("GET /").want(200, "X-RateLimit-Remaining: 5")
	})
}

const priorities = `
priorities: [{priority: low, match: {path: /test}}, {priority: critical, match: {path: /pay}}]
rules: [{name: quota, match: {query.metered: 1}, rate: 1/hour}]
`

func TestFleetShedderKeepsRoomForCriticalRequests(t *testing.T) {
	onEachStore(t, func(t *testing.T, s *site) {
		release := make(chan bool)
		s.serve("shedders: {fleet: {capacity: 10, reserved: 20%}}"+priorities, func(_ http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/slow" {
				<-release
			}
		})
		statuses := s.flood(20, "POST /slow")
		if got := tally(statuses, 12); got[503] != 12 {
			t.Errorf("got %v", got)
		}
		s.send("GET /?metered=1").want(503, "Retry-After: 1").says("#temporary-reduced-capacity", `["fleet_shedder"]`)
		s.send("POST /pay?metered=1").want(200) // so the shed request was not charged
		s.send("GET /?metered=1").want(429)
		close(release)
		if got := tally(statuses, 8); got[200] != 8 {
			t.Errorf("got %v", got)
		}
		s.send("GET /").want(200)
	})
}

func TestWorkerShedderGoesByPriority(t *testing.T) {
	testenv.OnVirtualTime(t, func(t *testing.T) {
		load := 1.0
		s := bubbleSite(t).serve("shedders: {worker: {capacity: 1, ramp: 1m}}"+priorities, answer,
			httplimit.WithUtilization(func() float64 { return load }))
		var order []string
		for range 200 {
			time.Sleep(time.Second)
			for _, line := range []string{"POST /pay", "POST /", "GET /", "GET /test"} {
				if s.send(line).Code == 503 && !slices.Contains(order, line) {
					order = append(order, line)
				}
			}
		}
		if want := []string{"GET /test", "GET /", "POST /"}; !slices.Equal(order, want) {
			t.Errorf("shed %q, want %q", order, want)
		}
		s.send("GET /?metered=1").want(503).says(`["worker_shedder"]`)
		load = 0
		for range 200 {
			time.Sleep(time.Second)
			s.send("POST /pay").want(200)
		}
		s.send("GET /test?metered=1").want(200)
	})
}
