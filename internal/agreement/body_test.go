package agreement_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/httplimit"
	"github.com/headgate/headgate/internal/remote/remotetest"
	"github.com/headgate/headgate/internal/reqbody"
	"github.com/headgate/headgate/internal/testenv"
	"github.com/headgate/headgate/policy"
)

// The time that a body takes is the client's, so the lockout's write must still get its turn at the store.
func TestASlowBodyPassesAQueueAndEarnsALockout(t *testing.T) {
	testenv.OnVirtualTime(t, func(t *testing.T) {
		t.Cleanup(func() { time.Sleep(10 * time.Second) })
		store := (&remotetest.Database{}).NewNode(t, nil)
		limiter := headgate.New(headgate.Config{Store: store, Nodes: 1, Timeout: storeTimeout})
		defer limiter.Close()
		p, err := policy.Parse("policy.yaml", []byte(`rules:
- {name: pace, key: form.user, algorithm: leaky_bucket, rate: 6/min, queue: 3}
- {name: login, key: form.user, algorithm: sliding_log, rate: 2/min, block_for: 1h}`))
		must(t, err)
		handler := httplimit.Policy(limiter, p)(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { _, _ = io.Copy(w, r.Body) }))
		store.Set(remotetest.Faults{RoundTrip: storeTimeout / 4})

		for i, want := range []struct {
			after            int
			body, retryAfter string
		}{{2, "user=ann", ""}, {10, "user=ann", ""}, {2, "", "3600"}} {
			body, client := io.Pipe()
			go func() {
				for _, half := range []string{"user", "=ann"} {
					time.Sleep(time.Second)
					_, _ = io.WriteString(client, half)
				}
				client.Close()
			}()
			w, start := httptest.NewRecorder(), time.Now()
			handler.ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/", body))
			took := time.Since(start).Round(time.Second)
			if took != seconds(want.after) || w.Header().Get("Retry-After") != want.retryAfter || w.Code == http.StatusOK && w.Body.String() != want.body {
				t.Errorf("request %d after %v: %d %v %s", i, took, w.Code, w.Header(), w.Body)
			}
		}
		if held := reqbody.MemoryInUse(); held != 0 {
			t.Errorf("%d bytes are still held", held)
		}
	})
}
