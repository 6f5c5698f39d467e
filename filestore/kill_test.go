package filestore_test

import (
	"bufio"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/storetest"
	"github.com/headgate/headgate/internal/testenv"
)

const (
	killedVariable = "FILESTORE_TEST_KILLED"
	plenty         = 10_000_000
	groupKeys      = 20_000
)

var (
	inTotal = storetest.Limit("fixed_window", "total", plenty, 24*time.Hour)
	byKey   = storetest.Limit("sliding_counter", "keys", plenty, 24*time.Hour)
	inLog   = storetest.Limit("sliding_log", "log", plenty, 24*time.Hour)
)

// chargeUntilKilled charges three limits in each call, and prints how many calls are on the disk.
func chargeUntilKilled(t *testing.T, dir string) {
	clock := new(storetest.Clock)
	n := start(t, dir, headgate.Config{Clock: clock.Now})
	var calls atomic.Int64
	calls.Store(plenty - n.remaining(inTotal, ""))
	for range 2 {
		go func() {
			for {
				clock.Set(time.Duration(calls.Load()/20) * time.Microsecond)
				if d, _ := n.AllowAll(t.Context(), inTotal.For(""), byKey.For(strconv.Itoa(rand.IntN(groupKeys))), inLog.For("")); d.Allowed && calls.Add(1)%200 == 0 {
					time.Sleep(time.Millisecond)
				}
			}
		}()
	}
	for {
		made := calls.Load()
		n.awaitSaved()
		fmt.Println(made)
	}
}

// Half of the kills come while the file is being replaced. The binary is killed 200 times in e2e.
func TestAKillNeverDividesAGroupOrLosesWhatWasSaved(t *testing.T) {
	if dir := os.Getenv(killedVariable); dir != "" {
		chargeUntilKilled(t, dir)
	}
	t.Parallel()
	dir, random := t.TempDir(), rand.New(rand.NewPCG(3, 4))
	for round := range 8 {
		cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
		cmd.Env, cmd.Stderr = append(os.Environ(), killedVariable+"="+dir), os.Stderr
		testenv.EndWithParent(cmd)
		output, err := cmd.StdoutPipe()
		must(t, err)
		must(t, cmd.Start())
		lines := bufio.NewScanner(output)
		lines.Scan()
		if round%2 == 0 {
			time.Sleep(time.Duration(random.IntN(1500)) * time.Millisecond)
		} else {
			testenv.Await(t, "a draft", func() bool {
				_, err := os.Stat(filepath.Join(dir, "state.db.new"))
				return err == nil
			})
			time.Sleep(time.Duration(random.IntN(30)) * time.Millisecond)
		}
		must(t, cmd.Process.Kill())
		last := lines.Text()
		for lines.Scan() {
			last = lines.Text()
		}
		_ = cmd.Wait()
		saved, err := strconv.ParseInt(last, 10, 64)
		must(t, err)

		n := start(t, dir, headgate.Config{Clock: new(storetest.Clock).Now})
		total, ofKeys := plenty-n.remaining(inTotal, ""), int64(0)
		for key := range groupKeys {
			ofKeys += plenty - n.remaining(byKey, strconv.Itoa(key))
		}
		if ofLog := plenty - n.remaining(inLog, ""); total < saved || ofKeys != total || ofLog != total {
			t.Fatalf("round %d: %d calls were saved, and the three limits have %d, %d and %d", round, saved, total, ofKeys, ofLog)
		}
		n.stop()
	}
}
