package shed_test

import (
	"errors"
	"math"
	"sync"
	"testing"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/testenv"
	"github.com/headgate/headgate/shed"
)

var priorities = []shed.Priority{shed.Low, shed.Normal, shed.High, shed.Critical}

func newWorker(t *testing.T, config shed.WorkerConfig) *shed.Worker {
	t.Helper()
	w, err := shed.NewWorker(config)
	if err != nil {
		t.Fatal(err)
	}
	return w
}

// hold admits n requests and returns a function that ends them.
func hold(t *testing.T, s shed.Shedder, priority shed.Priority, n int) (done func()) {
	t.Helper()
	var tickets []*shed.Ticket
	for i := range n {
		ticket := s.Admit(t.Context(), priority)
		if !ticket.Allowed {
			t.Fatalf("%v request %d of %d was refused", priority, i+1, n)
		}
		tickets = append(tickets, ticket)
	}
	done = func() {
		for _, ticket := range tickets {
			ticket.Done()
		}
	}
	t.Cleanup(done)
	return done
}

// pass lets d go by while the Worker is in use.
func pass(w *shed.Worker, d time.Duration) {
	for range d / (100 * time.Millisecond) {
		time.Sleep(100 * time.Millisecond)
		w.Shedding(shed.Low)
	}
}

func wantShedding(t *testing.T, w *shed.Worker, want ...float64) {
	t.Helper()
	for i, priority := range priorities {
		// One sample is 3% of a priority.
		if got := w.Shedding(priority); math.Abs(got-want[i]) > 0.031 {
			t.Errorf("sheds %.2f of %v, want %.2f", got, priority, want[i])
		}
	}
}

func TestWorkerShedsInOrderAndRecoversInReverse(t *testing.T) {
	testenv.OnVirtualTime(t, func(t *testing.T) {
		w := newWorker(t, shed.WorkerConfig{Capacity: 10})
		done := hold(t, w, shed.Normal, 10)
		pass(w, 30*time.Second)
		wantShedding(t, w, 0, 0, 0, 0)
		pass(w, 20*time.Second)
		wantShedding(t, w, 0.5, 0, 0, 0)
		pass(w, 40*time.Second)
		wantShedding(t, w, 1, 0.5, 0, 0)
		pass(w, 10*time.Minute)
		wantShedding(t, w, 1, 1, 1, 0)
		if ticket := w.Admit(t.Context(), shed.Low); ticket.Allowed || !ticket.Shed || ticket.RetryAfter != 80*time.Second {
			t.Errorf("low got %+v, want a refusal for the 80s in which it cannot return", ticket)
		}
		hold(t, w, shed.Critical, 100)()

		done()
		pass(w, 20*time.Second)
		wantShedding(t, w, 1, 1, 0.5, 0)
		pass(w, 102*time.Second)
		wantShedding(t, w, 0, 0, 0, 0)
	})
}

func TestWorkerHoldsStillInsideTheBand(t *testing.T) {
	testenv.OnVirtualTime(t, func(t *testing.T) {
		utilization := 1.0
		w := newWorker(t, shed.WorkerConfig{Utilization: func() float64 { return utilization }})
		pass(w, 90*time.Second)
		for _, utilization = range []float64{0.7, 0.8, 0.75, math.NaN()} {
			pass(w, 5*time.Minute)
			wantShedding(t, w, 1, 0.5, 0, 0)
		}

		refused := 0
		for range 1000 {
			if !w.Admit(t.Context(), shed.Normal).Allowed {
				refused++
			}
		}
		if want := 1000 * w.Shedding(shed.Normal); math.Abs(float64(refused)-want) > 3 {
			t.Errorf("refused %d of 1000, want %.0f", refused, want)
		}
	})
}

func TestWorkerShedsCriticalOnlyWhenTold(t *testing.T) {
	testenv.OnVirtualTime(t, func(t *testing.T) {
		config := shed.WorkerConfig{Capacity: 1, Ramp: 10 * time.Second, ShedCritical: true}
		w := newWorker(t, config)
		hold(t, w, shed.Normal, 1)
		pass(w, 20*time.Second)
		if w.Admit(t.Context(), shed.Critical).Allowed {
			t.Error("a critical request was admitted")
		}
		config.ShedCritical = false
		if err := w.Configure(config); err != nil {
			t.Fatal(err)
		}
		wantShedding(t, w, 1, 1, 1, 0)
	})
}

func TestWorkerAfterAQuietSpell(t *testing.T) {
	testenv.OnVirtualTime(t, func(t *testing.T) {
		counted := newWorker(t, shed.WorkerConfig{Capacity: 1})
		done := hold(t, counted, shed.Normal, 1)
		pass(counted, 5*time.Minute)
		done()
		signaled := newWorker(t, shed.WorkerConfig{Utilization: func() float64 { return 1 }})

		time.Sleep(time.Hour)
		wantShedding(t, counted, 0, 0, 0, 0)  // it recovered with nobody calling
		wantShedding(t, signaled, 0, 0, 0, 0) // one reading does not stand for the hour
	})
}

func TestWorkerKeepsItsStateAcrossModes(t *testing.T) {
	testenv.OnVirtualTime(t, func(t *testing.T) {
		w := newWorker(t, shed.WorkerConfig{Capacity: 10, Mode: shed.Off})
		hold(t, w, shed.Low, 10)
		for _, step := range []struct {
			config        shed.WorkerConfig
			wait          time.Duration
			allowed, shed bool
		}{
			{shed.WorkerConfig{Capacity: 10, Mode: shed.Off}, time.Hour, true, false},
			{shed.WorkerConfig{Capacity: 10, Mode: shed.Shadow}, 90 * time.Second, true, true},
			{shed.WorkerConfig{Capacity: 11}, 0, false, true},
			{shed.WorkerConfig{Capacity: 11, Mode: shed.Off}, 0, true, false},
			{shed.WorkerConfig{Capacity: 11}, 0, true, false},
		} {
			if err := w.Configure(step.config); err != nil {
				t.Fatal(err)
			}
			pass(w, step.wait)
			ticket := w.Admit(t.Context(), shed.Low)
			ticket.Done()
			if ticket.Allowed != step.allowed || ticket.Shed != step.shed {
				t.Errorf("under %+v got %+v", step.config, ticket)
			}
		}
	})
}

func TestDoneCountsOnce(t *testing.T) {
	testenv.OnVirtualTime(t, func(t *testing.T) {
		w := newWorker(t, shed.WorkerConfig{Capacity: 1})
		hold(t, w, shed.Normal, 1)
		var wg sync.WaitGroup
		for range 20 {
			ticket := w.Admit(t.Context(), shed.Normal)
			wg.Go(ticket.Done)
			wg.Go(ticket.Done)
		}
		wg.Wait()
		pass(w, 50*time.Second)
		wantShedding(t, w, 0.5, 0, 0, 0)
	})
}

func TestBadSettingsNameTheField(t *testing.T) {
	var priority shed.Priority
	var mode shed.Mode
	for _, test := range []struct {
		field string
		err   error
	}{
		{"capacity", shed.WorkerConfig{}.Validate()},
		{"shed_above", shed.WorkerConfig{Capacity: 1, ShedAbove: 80}.Validate()},
		{"recover_below", shed.WorkerConfig{Capacity: 1, RecoverBelow: 0.9}.Validate()},
		{"ramp", shed.WorkerConfig{Capacity: 1, Ramp: 120}.Validate()},
		{"mode", shed.WorkerConfig{Capacity: 1, Mode: 7}.Validate()},
		{"capacity", shed.FleetConfig{}.Validate()},
		{"reserved", shed.FleetConfig{Capacity: 1, Reserved: 20}.Validate()},
		{"reserved", shed.FleetConfig{Capacity: 1, Reserved: math.NaN()}.Validate()},
		{"name", shed.FleetConfig{Capacity: 1, Name: "a b"}.Validate()},
		{"lease", shed.FleetConfig{Capacity: 1, Lease: -time.Second}.Validate()},
		{"priority", priority.UnmarshalText([]byte("urgent"))},
		{"mode", mode.UnmarshalText([]byte("on"))},
	} {
		if invalid, ok := errors.AsType[*headgate.InvalidError](test.err); !ok || invalid.Field != test.field {
			t.Errorf("got %v, want an error about %s", test.err, test.field)
		}
	}
}

func TestPriorityNames(t *testing.T) {
	for text, want := range map[string]shed.Priority{"low": shed.Low, "Normal": shed.Normal, "HIGH": shed.High, "critical": shed.Critical} {
		var got shed.Priority
		if err := got.UnmarshalText([]byte(text)); err != nil || got != want {
			t.Errorf("%q reads as %v, %v", text, got, err)
		}
	}
	for method, want := range map[string]shed.Priority{"GET": shed.Normal, "HEAD": shed.Normal, "POST": shed.High, "DELETE": shed.High} {
		if got := shed.ForMethod(method); got != want {
			t.Errorf("%s is %v, want %v", method, got, want)
		}
	}
}

// Were the requests that it would shed counted, Shadow would see no relief and
// climb to the top.
func TestShadowPredictsEnforce(t *testing.T) {
	settle := func(mode shed.Mode) (low, normal float64) {
		testenv.OnVirtualTime(t, func(t *testing.T) {
			w := newWorker(t, shed.WorkerConfig{Capacity: 20, Mode: mode})
			for range 600 {
				var tickets []*shed.Ticket
				for i := range 48 {
					tickets = append(tickets, w.Admit(t.Context(), priorities[i%2]))
				}
				time.Sleep(time.Second)
				for _, ticket := range tickets {
					ticket.Done()
				}
			}
			low, normal = w.Shedding(shed.Low), w.Shedding(shed.Normal)
		})
		return low, normal
	}
	for _, mode := range []shed.Mode{shed.Enforce, shed.Shadow} {
		// 14 to 16 of the 24 normal requests fit the band.
		if low, normal := settle(mode); low != 1 || normal < 0.3 || normal > 0.45 {
			t.Errorf("%v settles at shedding %.2f of low and %.2f of normal", mode, low, normal)
		}
	}
}
