package shed_test

import (
	"fmt"
	"math"
	"net/http"
	"net/http/httptest"
	"strconv"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/shed"
)

func Example() {
	limiter := headgate.New(headgate.Config{})
	defer limiter.Close()

	worker, err := shed.NewWorker(shed.WorkerConfig{Capacity: 50})
	if err != nil {
		panic(err)
	}
	fleet, err := shed.NewFleet(limiter, shed.FleetConfig{Capacity: 500, Reserved: 0.2})
	if err != nil {
		panic(err)
	}
	handler := func(w http.ResponseWriter, r *http.Request) {
		priority := shed.ForMethod(r.Method)
		if r.URL.Path == "/charges" {
			priority = shed.Critical
		}
		for _, shedder := range []shed.Shedder{worker, fleet} {
			ticket := shedder.Admit(r.Context(), priority)
			defer ticket.Done()
			if !ticket.Allowed {
				w.Header().Set("Retry-After", strconv.Itoa(int(math.Ceil(ticket.RetryAfter.Seconds()))))
				w.WriteHeader(http.StatusServiceUnavailable)
				return
			}
		}
		fmt.Fprintln(w, "served")
	}

	// Slow reads fill everything that is not reserved.
	for range 400 {
		request := httptest.NewRequest(http.MethodGet, "/reports", nil)
		defer fleet.Admit(request.Context(), shed.Normal).Done()
	}
	for _, path := range []string{"/comments", "/charges"} {
		response := httptest.NewRecorder()
		handler(response, httptest.NewRequest(http.MethodPost, path, nil))
		fmt.Println(path, response.Code)
	}
	// Output:
	// /comments 503
	// /charges 200
}
