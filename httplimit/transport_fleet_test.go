package httplimit_test

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/httplimit"
	"github.com/headgate/headgate/internal/redistest"
	"github.com/headgate/headgate/redisstore"
)

const workerRedisVariable = "HEADGATE_TEST_WORKER_REDIS"

// A busy machine makes requests late, which can bring two of them close together.
// It cannot make one early, so this test holds each to its earliest moment.
// TestTransportPacesFortyWorkers checks the exact gaps.
func TestTransportPacesWorkersInSeveralProcesses(t *testing.T) {
	if url := os.Getenv(workerRedisVariable); url != "" {
		runWorkers(t, url)
		return
	}
	t.Parallel()
	const pause = 2 * time.Second
	fleet := startWorkerFleet(t, redistest.Start(t).URL(), 4)
	first, afterIdle, duringPause := &mockVendor{}, &mockVendor{refuse: 5, refusal: http.Header{"Retry-After": {"2"}}}, &mockVendor{}

	start := time.Now()
	fleet.send(40, first)
	fleet.await(40)
	wantPace(t, "at first", first.times(), start)

	time.Sleep(10 * vendorGap)
	start = time.Now()
	fleet.send(12, afterIdle)
	answered := 1
	for fleet.next() != "429" {
		answered++
	}
	pausedBy := time.Now()
	fleet.send(12, duringPause)
	fleet.await(24 - answered)
	wantPace(t, "after an idle spell", afterIdle.times(), start)

	pauseEnds := afterIdle.times()[4].Add(pause)
	early, _ := slices.BinarySearchFunc(afterIdle.times(), pauseEnds, time.Time.Compare)
	if turns := int(pausedBy.Sub(start)/vendorGap) + 1; early > turns {
		t.Errorf("%d requests came before the pause ended, and only %d had their turn before it began", early, turns)
	}
	wantPace(t, "after the pause", duringPause.times(), pauseEnds)
}

func (v *mockVendor) times() []time.Time {
	v.mu.Lock()
	defer v.mu.Unlock()
	return slices.Clone(v.arrivals)
}

func wantPace(t *testing.T, when string, arrivals []time.Time, start time.Time) {
	t.Helper()
	const drift = time.Millisecond // between Redis's wall clock and a monotonic one
	for i, arrival := range arrivals {
		if after, earliest := arrival.Sub(start), time.Duration(i)*vendorGap; after < earliest-drift {
			t.Errorf("%s, request %d came after %v, before its turn at %v", when, i+1, after, earliest)
		}
	}
	t.Logf("%s: %d requests in %v", when, len(arrivals), arrivals[len(arrivals)-1].Sub(arrivals[0]))
}

// runWorkers starts a worker for each URL on standard input, and prints its status.
func runWorkers(t *testing.T, redisURL string) {
	store, err := redisstore.Open(redisURL, redisstore.Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer store.Close()
	limiter := headgate.New(headgate.Config{Store: store, Timeout: time.Minute, OnFailure: headgate.FailClosed})
	defer limiter.Close()
	client := &http.Client{Transport: &httplimit.Transport{Limiter: limiter, Limit: vendorLimit}}
	fmt.Println(limiter.Peek(t.Context(), vendorLimit, "", 0).Err)

	var workers sync.WaitGroup
	defer workers.Wait()
	for input := bufio.NewScanner(os.Stdin); input.Scan(); {
		url := input.Text()
		workers.Go(func() {
			response, err := client.Get(url)
			if err != nil {
				fmt.Println(err)
				return
			}
			response.Body.Close()
			fmt.Println(response.StatusCode)
		})
	}
}

type workerFleet struct {
	t      *testing.T
	inputs []io.Writer
	output chan string
}

func startWorkerFleet(t *testing.T, redisURL string, processes int) *workerFleet {
	fleet := &workerFleet{t: t, output: make(chan string, 1000)}
	for range processes {
		process := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
		process.Env = append(os.Environ(), workerRedisVariable+"="+redisURL)
		input, _ := process.StdinPipe() // fails only if Start does
		output, _ := process.StdoutPipe()
		if err := process.Start(); err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = process.Wait() }) // the test's context has killed it
		go func() {
			for lines := bufio.NewScanner(output); lines.Scan(); {
				fleet.output <- lines.Text()
			}
		}()
		fleet.inputs = append(fleet.inputs, input)
	}
	fleet.await(processes)
	return fleet
}

func (f *workerFleet) send(workers int, vendor *mockVendor) {
	server := httptest.NewServer(vendor)
	f.t.Cleanup(server.Close)
	for i := range workers {
		fmt.Fprintln(f.inputs[i%len(f.inputs)], server.URL)
	}
}

func (f *workerFleet) next() (line string) {
	f.t.Helper()
	select {
	case line = <-f.output:
	case <-time.After(time.Minute):
		line = "nothing for a minute"
	}
	if line != "<nil>" && line != "200" && line != "429" {
		f.t.Fatalf("a worker said: %s", line)
	}
	return line
}

func (f *workerFleet) await(lines int) {
	f.t.Helper()
	for range lines {
		f.next()
	}
}
