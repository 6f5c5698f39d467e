package e2e

import (
	"crypto/x509"
	"encoding/pem"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"
)

func (n *node) hasMetric(line string) bool {
	return strings.Contains(fetch("GET", n.url("api", "/metrics"), "").body, "\n"+line+"\n")
}

func TestTheDefaultPolicyAdmitsABurstOfTen(t *testing.T) {
	n, start := startNode(t), time.Now()
	got := tally(40, 1, func(int) reply { return fetch("GET", n.url("listen", "/"), "") })
	if refilled := int(time.Since(start) / time.Second); got[200] < 10 || got[200] > 10+refilled || got[200]+got[429] != 40 {
		t.Errorf("statuses %v", got)
	}
}

func TestTheProxyLimitsPacesAndReportsADeadUpstream(t *testing.T) {
	app := echoApplication(t)
	n := startNode(t, "--upstream", app.URL, "--policy", tempFile(t, "policy.yaml", `
version: 1
rules:
  - {name: few, match: {path: /few}, key: ip, rate: 5/hour}
  - {name: paced, match: {path: /paced}, algorithm: leaky_bucket, rate: 20/s, queue: 20}`))

	defer sharedClient.CloseIdleConnections() // an unused one would hold up the drain
	got := tally(100, 100, func(int) reply { return fetch("GET", n.url("listen", "/few"), "") })
	if reached := len(app.arrived("/few")); reached != 5 || got[200] != 5 || got[429] != 95 {
		t.Errorf("100 at once reached the upstream %d times; statuses %v", reached, got)
	}

	start := time.Now()
	if got := tally(10, 10, func(int) reply { return fetch("GET", n.url("listen", "/paced"), "") }); got[200] != 10 {
		t.Errorf("paced: statuses %v", got)
	}
	wantPaced(t, app.arrived("/paced"), start, 50*time.Millisecond)

	app.Close()
	wantStatus(t, fetch("GET", n.url("listen", "/"), ""), http.StatusBadGateway)
}

func TestThePolicyReloadsOnAChangeAndOnSIGHUP(t *testing.T) {
	policy := tempFile(t, "policy.yaml", "version: 1\nrules: [{name: a, rate: 1/hour}]")
	n := startNode(t, "--policy", policy)
	wantStatus(t, fetch("GET", n.url("listen", "/"), ""), 200)

	if err := n.cmd.Process.Signal(syscall.SIGHUP); err != nil {
		t.Fatal(err)
	}
	eventually(t, "SIGHUP has reloaded", func() bool { return n.hasMetric(`headgate_policy_reloads_total{result="success"} 1`) })
	wantStatus(t, fetch("GET", n.url("listen", "/"), ""), 429)

	if err := os.WriteFile(policy, []byte("version: 1\nrules: [{name: a, rate: 1/hour, burst: 2}]"), 0o600); err != nil {
		t.Fatal(err)
	}
	eventually(t, "the change is in force", func() bool { return fetch("GET", n.url("listen", "/"), "").status == 200 })
	wantStatus(t, fetch("GET", n.url("listen", "/"), ""), 429)
}

func TestSIGTERMDrainsRequestsInFlight(t *testing.T) {
	release := make(chan struct{})
	app := startApplication(t, func(w http.ResponseWriter, r *http.Request) {
		select {
		case <-release:
			_, _ = io.WriteString(w, "finished")
		case <-r.Context().Done():
		}
	})
	n := startNode(t, "--upstream", app.URL)
	answered, exited := make(chan reply, 1), make(chan int, 1)
	go func() { answered <- fetch("GET", n.url("listen", "/slow"), "") }()
	eventually(t, "the request is in flight", func() bool { return len(app.arrived("/slow")) == 1 })

	go func() { exited <- n.stop(syscall.SIGTERM) }()
	eventually(t, "the node is not ready", func() bool { return fetch("GET", n.url("api", "/readyz"), "").status != 200 })
	close(release)
	if got, status := <-answered, <-exited; got.body != "finished" || status != 0 {
		t.Errorf("got %+v, then exit status %d", got, status)
	}
}

func TestTheWorkerShedderTurnsAwayReadsAndSaysSo(t *testing.T) {
	release := make(chan struct{})
	app := startApplication(t, func(_ http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/slow" {
			<-release
		}
	})
	defer close(release)
	n := startNode(t, "--upstream", app.URL, "--policy", tempFile(t, "policy.yaml", `
version: 1
priorities: [{priority: critical, match: {path: [/slow, /charge]}}]
shedders: {worker: {capacity: 1, ramp: 1s}}
rules: []`))
	go fetch("GET", n.url("listen", "/slow"), "")

	eventually(t, "reads are shed", func() bool { return fetch("GET", n.url("listen", "/"), "").status == 503 })
	wantStatus(t, fetch("POST", n.url("listen", "/charge"), ""), 200)
	if !n.hasMetric(`headgate_shed_total{mode="enforce",priority="normal",shedder="worker_shedder"} 1`) || n.hasMetric(`headgate_shedding_ratio{priority="low"} 0`) {
		t.Error(fetch("GET", n.url("api", "/metrics"), "").body)
	}
	wantText(t, fetch("GET", n.url("api", "/metrics"), "").body, `headgate_shedding_ratio{priority="low"} `)
}

func TestTLSOnBothListenersAndToTheUpstream(t *testing.T) {
	upstream := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(w, r.Header.Get("X-Forwarded-Proto"))
	}))
	defer upstream.Close()
	private, err := x509.MarshalPKCS8PrivateKey(upstream.TLS.Certificates[0].PrivateKey)
	if err != nil {
		t.Fatal(err)
	}
	key := tempFile(t, "key.pem", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private})))
	cert := tempFile(t, "cert.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: upstream.Certificate().Raw})))
	n := startNode(t, "--upstream", upstream.URL, "--upstream-ca", cert,
		"--listen-tls-cert", cert, "--listen-tls-key", key, "--api-tls-cert", cert, "--api-tls-key", key)

	for listener, want := range map[string]string{"listen": "https", "api": "ok\n"} {
		response, err := upstream.Client().Get("https://" + n.addrs[listener] + "/healthz")
		if err != nil {
			t.Fatal(err)
		}
		body, _ := io.ReadAll(response.Body)
		response.Body.Close()
		if string(body) != want {
			t.Errorf("--%s answered %q", listener, body)
		}
		if got := fetch("GET", n.url(listener, "/healthz"), ""); got.status == 200 {
			t.Errorf("--%s also answers without TLS", listener)
		}
	}
}
