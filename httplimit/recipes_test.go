package httplimit_test

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/httplimit"
	"github.com/headgate/headgate/internal/testenv"
	"github.com/headgate/headgate/policy"
)

// A burst that the rate refuses does not use up the day's quota.
func Example_freeAccount() {
	p, err := policy.Load("../examples/policies/quotas.yaml") // 10/s and 250/day
	if err != nil {
		log.Fatal(err)
	}
	noon := time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)
	limiter := headgate.New(headgate.Config{Clock: func() time.Time { return noon }})
	defer limiter.Close()

	admitted := 0
	handler := httplimit.Policy(limiter, p)(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { admitted++ }))

	var last *httptest.ResponseRecorder
	for range 1000 {
		r := httptest.NewRequest(http.MethodGet, "/", nil)
		r.Header.Set("X-Api-Key", "k1")
		last = httptest.NewRecorder()
		handler.ServeHTTP(last, r)
	}
	fmt.Println(admitted, "admitted;", last.Header().Get("RateLimit"))
	// Output: 10 admitted; "second";r=0;t=1, "day";r=240;t=43200
}

// Only wrong passwords count, and the fifth locks the address out.
func Example_login() {
	p, err := policy.Load("../examples/policies/login.yaml")
	if err != nil {
		log.Fatal(err)
	}
	limiter := headgate.New(headgate.Config{})
	defer limiter.Close()

	handler := httplimit.Policy(limiter, p)(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); password != "right" {
			w.WriteHeader(http.StatusUnauthorized)
		}
	}))
	try := func(times int, password string) {
		statuses := map[int]int{}
		for range times {
			w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/login", nil)
			r.SetBasicAuth("user", password)
			handler.ServeHTTP(w, r)
			statuses[w.Code]++
		}
		fmt.Println(password, statuses)
	}
	try(100, "right")
	try(100, "wrong")
	try(1, "right")
	// Output:
	// right map[200:100]
	// wrong map[401:5 429:95]
	// right map[429:1]
}

// recipe returns the policy that a recipe shows, which must be the example's.
func recipe(t *testing.T, name string) string {
	text := testenv.Example(t, "docs/recipes/"+name+".md", "policy")
	if !strings.HasSuffix(testenv.Read(t, "examples/policies/"+name+".yaml"), text) {
		t.Errorf("the recipe %s and its example differ", name)
	}
	return text
}

func TestFreeAccount(t *testing.T) {
	onEachStore(t, func(t *testing.T, s *site) {
		s.serve(recipe(t, "quotas"), answer)
		if got := tally(s.flood(1000, "GET /", "X-Api-Key: k1"), 1000); got[200] != 10 || got[429] != 990 {
			t.Errorf("got %v", got)
		}
		s.at(time.Second).send("GET /", "X-Api-Key: k1").want(200, `RateLimit: "second";r=9;t=1, "day";r=239;t=86399`)
	})
}

// slowLogin holds the requests that ask for it until release is closed.
func slowLogin(t *testing.T, s *site) (checks *atomic.Int64, release chan bool) {
	checks, release = new(atomic.Int64), make(chan bool)
	s.serve(recipe(t, "login"), func(w http.ResponseWriter, r *http.Request) {
		checks.Add(1)
		if r.URL.Query().Has("slow") {
			<-release
		}
		answer(w, r)
	})
	return checks, release
}

func TestParallelWrongPasswordsAreCheckedFiveTimes(t *testing.T) {
	onEachStore(t, func(t *testing.T, s *site) {
		checks, release := slowLogin(t, s)
		statuses := s.flood(100, "POST /login?status=401&slow")
		refused := tally(statuses, 95)
		s.at(time.Minute)
		close(release)
		if failed := tally(statuses, 5); refused[429] != 95 || failed[401] != 5 || checks.Load() != 5 {
			t.Errorf("%d checks; %v, then %v", checks.Load(), refused, failed)
		}
		// The limit has room again at 15:00, and the block began at 1:00.
		s.at(15*time.Minute).send("POST /login").want(429, "Retry-After: 60")
		s.at(16 * time.Minute).send("POST /login").want(200)
	})
}

func TestCorrectLoginsCostNothing(t *testing.T) {
	onEachStore(t, func(t *testing.T, s *site) {
		_, release := slowLogin(t, s)
		for range 100 {
			s.send("POST /login").want(200, "X-RateLimit-Remaining: 4")
		}
		statuses := s.flood(100, "POST /login?slow")
		tally(statuses, 95)
		close(release)
		if got := tally(statuses, 5); got[200] != 5 {
			t.Errorf("got %v", got)
		}
		s.send("POST /login").want(200, "X-RateLimit-Remaining: 4")
	})
}

func TestOneTypoAmongLoginsInFlightLocksNobodyOut(t *testing.T) {
	onEachStore(t, func(t *testing.T, s *site) {
		checks, release := slowLogin(t, s)
		statuses := s.flood(4, "POST /login?slow")
		for deadline := time.Now().Add(time.Minute); checks.Load() < 4 && time.Now().Before(deadline); {
			time.Sleep(time.Millisecond)
		}
		s.send("POST /login?status=401").want(401, "X-RateLimit-Remaining: 0")
		s.send("POST /login").want(429)
		close(release)
		tally(statuses, 4)
		s.send("POST /login").want(200, "X-RateLimit-Remaining: 3")
	})
}
