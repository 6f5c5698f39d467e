package e2e

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/headgate/headgate/internal/pgtest"
	"github.com/headgate/headgate/internal/redistest"
	"github.com/headgate/headgate/internal/testenv"
)

func eventsSecret(filler string) string {
	return "whsec_" + base64.StdEncoding.EncodeToString([]byte(strings.Repeat(filler, 32)))
}

func receiveEvents(verifier *standardwebhooks.Webhook, warn func(id, tenant, threshold string) error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var event struct{ ID, Type, Key, Threshold string }
		body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, 64<<10))
		if err != nil || verifier.Verify(body, r.Header) != nil || json.Unmarshal(body, &event) != nil {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		if event.Type == "quota.threshold_reached" && warn(event.ID, event.Key, event.Threshold) != nil {
			w.WriteHeader(http.StatusServiceUnavailable) // Headgate tries again
		}
	}
}

// A mailer is the application behind the recipe's receiver.
type mailer struct {
	*application

	mu       sync.Mutex
	down     bool
	ids      map[string]string // of every attempt, by tenant and threshold
	sent     []string
	received string // the headers and body of every attempt
}

func startMailer(t *testing.T, secret string) *mailer {
	verifier, err := standardwebhooks.NewWebhook(secret)
	if err != nil {
		t.Fatal(err)
	}
	m := &mailer{ids: map[string]string{}}
	receive := receiveEvents(verifier, func(id, tenant, threshold string) error {
		m.mu.Lock()
		defer m.mu.Unlock()
		about := tenant + " " + threshold
		if first := m.ids[about]; first != "" && first != id {
			t.Errorf("%s has the ids %s and %s", about, first, id)
		}
		if m.ids[about] = id; m.down {
			return errors.New("down")
		}
		m.sent = append(m.sent, about)
		return nil
	})
	m.application = startApplication(t, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body) // a part of a body fails the signature
		m.mu.Lock()
		m.received += fmt.Sprintln(r.Header, string(body))
		m.mu.Unlock()
		r.Body = io.NopCloser(bytes.NewReader(body))
		receive(w, r)
	})
	return m
}

func (m *mailer) setDown(down bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.down = down
}

func (m *mailer) await(t *testing.T, want ...string) {
	t.Helper()
	var got []string
	eventually(t, fmt.Sprint("the e-mails are ", want), func() bool {
		m.mu.Lock()
		defer m.mu.Unlock()
		got = slices.Sorted(slices.Values(m.sent))
		return len(got) >= len(want)
	})
	if !slices.Equal(got, want) {
		t.Fatalf("sent %q, want %q", got, want)
	}
}

func (n *node) awaitMetric(t *testing.T, line string) {
	t.Helper()
	eventually(t, "the metrics have "+line, func() bool { return strings.Contains(fetch("GET", n.url("api", "/metrics"), "").body, "\n"+line+"\n") })
}

func TestCustomersAreWarnedOnceOnEveryStore(t *testing.T) {
	const page = "docs/recipes/warnings.md"
	testenv.Quotes(t, page, "go", "e2e/events_test.go")
	for name, open := range map[string]func(*testing.T) (nodes int, args []string){
		"Redis":       func(t *testing.T) (int, []string) { return 2, onRedis(redistest.Start(t).URL()) },
		"PostgreSQL":  func(t *testing.T) (int, []string) { return 2, onPostgres(pgtest.Start(t).URL()) },
		"a directory": func(t *testing.T) (int, []string) { return 1, []string{"--state", t.TempDir()} },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m, policy := startMailer(t, eventsSecret("a")), testenv.Example(t, page, "policy")
			size, args := open(t)
			args = append(args, "--events-url", m.URL+"/hooks", "--events-secret", eventsSecret("a"))
			fleet := startFleet(t, size, policy, args...)
			use := func(n *node, tenant string, cost int) reply {
				return fetch("POST", n.url("api", "/v1/check"), fmt.Sprintf(`{"attrs": {"tenant": %q}, "cost": %d}`, tenant, cost))
			}
			if got := tally(120, 8, func(i int) reply { return use(fleet[i%size], "acme", 10) }); got[200] != 100 {
				t.Fatalf("statuses %v", got)
			}
			m.await(t, "acme 100%", "acme 80%")

			m.setDown(true)
			use(fleet[0], "globex", 900)
			eventually(t, "an attempt has failed", func() bool { return strings.Contains(fleet[0].output(), "will be tried again") })
			for _, n := range fleet {
				if status := n.stop(syscall.SIGTERM); status != 0 {
					t.Errorf("exit status %d", status)
				}
			}
			m.setDown(false)
			next := startFleet(t, 1, policy, args...)[0]
			use(next, "acme", 10)
			m.await(t, "acme 100%", "acme 80%", "globex 80%")
			next.awaitMetric(t, "headgate_events_pending 0")
			next.awaitMetric(t, "headgate_events_delivered_total 1")
		})
	}
}

func TestAnEventOutlivesAKillAndAChangeOfSecret(t *testing.T) {
	m, secretFile := startMailer(t, eventsSecret("b")), tempFile(t, "secret", eventsSecret("a"))
	policy, state := tempFile(t, "policy.yaml", testenv.Example(t, "docs/events.md", "policy")), t.TempDir()
	args := []string{"--policy", policy, "--state", state, "--events-url", m.URL + "/hooks?token=url-secret", "--events-secret-file", secretFile}
	n := startNode(t, args...)
	t.Cleanup(sharedClient.CloseIdleConnections)
	n.ask(t, "check", `{"headers": {"x-api-key": %q}, "cost": 800}`, customer)
	eventually(t, "the signature has been refused three times", func() bool { return len(m.arrived("/hooks")) >= 3 })
	n.awaitLog(t, "will be tried again")
	n.stop(syscall.SIGKILL)
	saved, err := os.ReadFile(filepath.Join(state, "state.db"))
	if err != nil || !bytes.Contains(saved, []byte("quota.threshold_reached")) {
		t.Fatalf("the event is not in the state file: %v", err)
	}

	next := startNode(t, args...)
	next.awaitMetric(t, "headgate_events_pending 1")
	if err := os.WriteFile(secretFile, []byte(eventsSecret("a")+" "+eventsSecret("b")+"\r\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	next.awaitMetric(t, "headgate_events_delivered_total 1")
	metrics, manual := fetch("GET", next.url("api", "/metrics"), "").body, testenv.Read(t, "docs/events.md")
	logs := n.output() + next.finalOutput()
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.sent) != 1 || !strings.Contains(m.received, "quota.threshold_reached") {
		t.Errorf("want one event, got %q from:\n%s", m.sent, m.received)
	}
	for where, text := range map[string]string{"the event": m.received, "the state file": string(saved), "the logs": logs, "the metrics": metrics} {
		if secret := regexp.MustCompile(`url-secret|whsec_|` + customer).FindString(text); secret != "" {
			t.Errorf("%s is in %s", secret, where)
		}
	}
	for _, name := range regexp.MustCompile(`headgate_events_\w+`).FindAllString(metrics+manual, -1) {
		if !strings.Contains(metrics, name) || !strings.Contains(manual, name) {
			t.Errorf("%s is not both served and listed", name)
		}
	}
}
