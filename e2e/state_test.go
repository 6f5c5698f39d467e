package e2e

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/headgate/headgate/internal/pgtest"
	"github.com/headgate/headgate/internal/redistest"
	"github.com/headgate/headgate/internal/testenv"
)

// Each request is charged under both rules, and nothing expires during a test.
const (
	killedLimit  = 1_000_000
	killedPolicy = `
version: 1
rules:
  - {name: a, algorithm: sliding_log, rate: 1000000/30d}
  - {name: b, algorithm: sliding_log, rate: 1000000/60d}
`
)

func TestAStateDirectoryKeepsAllButTheLastSecondThrough200Kills(t *testing.T) {
	policy := tempFile(t, "policy.yaml", killedPolicy)
	var lanes sync.WaitGroup
	for lane := range uint64(10) {
		lanes.Go(func() {
			t.Run(fmt.Sprint("directory ", lane), func(t *testing.T) { killRepeatedly(t, policy, 20, rand.New(rand.NewPCG(lane, 0))) })
		})
	}
	lanes.Wait()
}

func killRepeatedly(t *testing.T, policy string, kills int, random *rand.Rand) {
	args := []string{"--policy", policy, "--state", t.TempDir()}
	var least, most int64
	for kill := 0; ; kill++ {
		began := time.Now()
		n := startNode(t, args...)
		startup := time.Since(began)
		used := killedLimit - n.ask(t, "check", `{"rule": "a", "peek": true}`).Remaining
		if other := killedLimit - n.ask(t, "check", `{"rule": "b", "peek": true}`).Remaining; used < least || used > most || other != used {
			t.Fatalf("after %d kills the rules have used %d and %d, want both from %d to %d", kill, used, other, least, most)
		}
		if kill == kills {
			if used == 0 {
				t.Error("nothing was ever saved")
			}
			return
		}

		admitted := make(chan []time.Time)
		go func() {
			var times []time.Time
			for ; fetch("POST", n.url("api", "/v1/check"), `{"path": "/"}`).status == 200; time.Sleep(5 * time.Millisecond) {
				times = append(times, time.Now())
			}
			admitted <- times
		}()
		time.Sleep(time.Duration(random.Int64N(int64(2500 * time.Millisecond))))
		killed := time.Now()
		n.stop(syscall.SIGKILL)
		times := <-admitted
		old, _ := slices.BinarySearchFunc(times, killed.Add(-time.Second), time.Time.Compare)
		least, most = used+int64(old), used+int64(len(times))+1

		if kill%4 == 0 { // and once more, as it starts
			starting := startProcess(t, exec.Command(binary, append([]string{"serve", "--listen=127.0.0.1:0", "--api=off"}, args...)...))
			time.Sleep(time.Duration(random.Int64N(int64(startup))))
			starting.stop(syscall.SIGKILL)
		}
	}
}

func wantText(t *testing.T, got string, wanted ...string) {
	t.Helper()
	for _, want := range wanted {
		if !strings.Contains(got, want) {
			t.Errorf("want %q in:\n%s", want, got)
		}
	}
}

func TestCountsChangesAndTheAuditOutlastARestart(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "new", "state")
	args := append([]string{"--policy", tempFile(t, "policy.yaml", runbookPolicy), "--state", dir}, withAdmin...)
	n := startNode(t, args...)
	get := func(key string) int { return fetch("GET", n.url("listen", "/"), "", "X-Api-Key", key).status }
	for range 6 {
		get(customer)
	}
	token := n.ask(t, "check", `{"rule": "monthly", "key": "reserver", "cost": 600, "reserve": true, "ttl_ms": 600000}`).Reservation
	if status := n.stop(syscall.SIGTERM); status != 0 {
		t.Fatalf("exit status %d", status)
	}

	n = startNode(t, args...)
	if status := get(customer); status != 429 {
		t.Errorf("a spent key got %d", status)
	}
	settle := func() apiAnswer { return n.ask(t, "settle", `{"reservation": %q, "costs": {"monthly": 100}}`, token) }
	if answer := settle(); !answer.Settled {
		t.Errorf("settling: %+v", answer)
	}
	said := n.operate(t, "override --rule api --key "+customer+" --rate 7/hour --reason 'launch week'")
	wantText(t, said, "saved in the node's state directory")
	n.operate(t, "block --rule api --key scraper --reason scraping")
	n.operate(t, "block --rule api --key innocent --reason mistake")
	n.operate(t, "block --rule api --key innocent --undo")
	n.operate(t, "block --ip 203.0.113.0/24 --reason stuffing")
	n.stop(syscall.SIGKILL) // an action is on the disk once it is answered, and so is all before it

	n = startNode(t, args...)
	if got := []int{get(customer), get(customer), get("scraper"), get("innocent")}; !slices.Equal(got, []int{200, 429, 429, 200}) {
		t.Errorf("the overridden key twice, the blocked one and the unblocked one got %v", got)
	}
	if answer := n.ask(t, "check", `{"ip": "203.0.113.9", "headers": {"x-api-key": "any"}}`); answer.Reason != "blocked" {
		t.Errorf("a blocked network: %+v", answer)
	}
	if again, left := settle(), n.ask(t, "check", `{"rule": "monthly", "key": "reserver", "peek": true}`); again.Settled || left.Remaining != 900 {
		t.Errorf("settling again: %+v, then %+v", again, left)
	}
	changes := n.operate(t, "changes")
	wantText(t, changes, "launch week", "scraping", "mistake", "undo block")

	// The key of a change from an earlier run is known only by its digest.
	id := regexp.MustCompile(`"id": "(\w{12})"`).FindStringSubmatch(n.operate(t, "explain --json --rule api --key "+customer))[1]
	n.stop(syscall.SIGTERM)
	n = startNode(t, args...)
	said += n.operate(t, "reset --id "+id)
	if status := get(customer); status != 200 {
		t.Errorf("after a reset by ID the key got %d", status)
	}
	nodes := n.operate(t, "rule")
	wantText(t, nodes, "state directory, saved")
	if said += changes + nodes + n.operate(t, "top") + n.operate(t, "explain --key scraper"); regexp.MustCompile(`Redis|silent|pending|other node|ends when it restarts`).MatchString(said) {
		t.Errorf("operators are told of a fleet, or of memory:\n%s", said)
	}
	if file, err := os.ReadFile(filepath.Join(dir, "state.db")); err != nil || bytes.Contains(file, []byte(customer)) {
		t.Errorf("the file holds the key, or cannot be read: %v", err)
	}

	served := regexp.MustCompile(`(?m)^headgate_state_\w+`).FindAllString(fetch("GET", n.url("api", "/metrics"), "").body, -1)
	listed := regexp.MustCompile(`headgate_state_\w+`).FindAllString(testenv.Read(t, "docs/state.md"), -1)
	if slices.Sort(listed); len(served) == 0 || !slices.Equal(listed, served) {
		t.Errorf("listed %q, served %q", listed, served)
	}
}

func TestANodeThatCannotSaveSaysSoAndGoesOnLimiting(t *testing.T) {
	// No file of this node may pass 512 bytes.
	limited := tempFile(t, "headgate", "#!/bin/sh\nulimit -f 1\nexec '"+binary+"' \"$@\"\n")
	if err := os.Chmod(limited, 0o700); err != nil {
		t.Fatal(err)
	}
	n := startNodeOf(t, limited, append([]string{"--policy", tempFile(t, "policy.yaml", runbookPolicy), "--state", t.TempDir()}, withAdmin...)...)
	if got := tally(9, 1, func(int) reply { return fetch("GET", n.url("listen", "/"), "", "X-Api-Key", customer) }); got[200] != 6 || got[429] != 3 {
		t.Errorf("the customer got %v", got)
	}
	wantText(t, n.operate(t, "block --rule api --key scraper --reason scraping"), "cannot write to its state directory")
	if answer := n.ask(t, "check", `{"rule": "api", "key": "scraper"}`); answer.Reason != "blocked" || answer.Degraded {
		t.Errorf("a blocked key: %+v", answer)
	}
	wantText(t, n.operate(t, "rule"), "state directory, unsaved")
	wantText(t, fetch("GET", n.url("api", "/metrics"), "").body, "headgate_state_failing 1", "headgate_store_degraded 0")
	wantStatus(t, fetch("GET", n.url("api", "/readyz"), ""), 200)
	if status := n.stop(syscall.SIGTERM); status != 1 {
		t.Errorf("exit status %d", status)
	}
	wantText(t, n.output(), "cannot save the state", "file too large", "is not saved")
}

func TestANodeRefusesADirectoryThatIsInUseOrDamaged(t *testing.T) {
	dir := t.TempDir()
	refused := func(wanted ...string) {
		t.Helper()
		_, stderr, status := runHeadgate(t, "serve", "--listen=127.0.0.1:0", "--api=off", "--state", dir)
		if wantText(t, stderr, wanted...); status != 1 {
			t.Errorf("exit status %d", status)
		}
	}
	first := startNode(t, "--state", dir)
	refused("--state: " + dir + " is in use by another process")
	first.stop(syscall.SIGTERM)
	if err := os.Truncate(filepath.Join(dir, "state.db"), 10_000); err != nil {
		t.Fatal(err)
	}
	refused("state.db is damaged", "left as it is")
}

// The systemd unit sets HEADGATE_STATE, and its environment file may add a shared store or empty it.
func TestASharedStoreWinsOverTheUnitsStateDirectory(t *testing.T) {
	dir := t.TempDir()
	for variable, url := range map[string]string{"HEADGATE_REDIS": redistest.Start(t).URL(), "HEADGATE_POSTGRES": pgtest.Start(t).URL(), "HEADGATE_STATE": ""} {
		t.Run(variable, func(t *testing.T) {
			t.Setenv("HEADGATE_STATE", dir)
			t.Setenv(variable, url)
			fleet := startFleet(t, 2, runbookPolicy, "--store-timeout=20s")
			fleet[0].ask(t, "check", `{"rule": "api", "key": "k"}`)
			left, warned := fleet[1].ask(t, "check", `{"rule": "api", "key": "k"}`).Remaining, strings.Contains(fleet[0].output(), "--state is not used")
			if shared := url != ""; shared != (left == 4) || shared != warned {
				t.Errorf("the second node has %d left; warned: %v", left, warned)
			}
			if files, _ := os.ReadDir(dir); len(files) > 0 {
				t.Errorf("the directory holds %v", files)
			}
		})
	}
}
