package pgtest

import (
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/headgate/headgate/internal/testenv"
)

// nobody is the user that servers run as if the tests run as root, which they refuse to be.
const nobody = 65534

func isRoot() bool { return os.Geteuid() == 0 }

// newDir is not under t.TempDir, which only its owner may enter.
func newDir(t testing.TB) string {
	dir, err := os.MkdirTemp("", "headgate-postgres")
	must(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	giveToServer(t, dir)
	return dir
}

func writeFile(t testing.TB, path string, lines ...string) {
	must(t, os.WriteFile(path, []byte(strings.Join(lines, "\n")+"\n"), 0o600))
	giveToServer(t, path)
}

func giveToServer(t testing.TB, path string) {
	if isRoot() {
		must(t, os.Chown(path, nobody, nobody))
	}
}

func command(dir, program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Dir = dir
	testenv.EndWithParent(cmd)
	if isRoot() {
		runAsNobody(cmd)
	}
	return cmd
}

// process is a server and its children. It logs to the file "log" in its folder.
type process struct {
	*os.Process
	done chan struct{}
}

func start(t testing.TB, dir, program string, args ...string) *process {
	log, err := os.OpenFile(filepath.Join(dir, "log"), os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	must(t, err)
	defer log.Close()
	cmd := command(dir, program, args...)
	cmd.Stdout, cmd.Stderr = log, log
	must(t, cmd.Start())
	p := &process{cmd.Process, make(chan struct{})}
	go func() {
		_ = cmd.Wait()
		close(p.done)
	}()
	return p
}

func (p *process) ended() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

func (p *process) kill() {
	if p != nil && !p.ended() {
		p.signalAll((*os.Process).Kill)
		<-p.done
	}
}

// signalAll lists the children, as each has a process group of its own. The parent
// is paused meanwhile, so that it neither starts nor reaps any.
func (p *process) signalAll(send func(*os.Process) error) {
	_ = testenv.Pause(p.Process)
	children, _ := exec.Command("pgrep", "-P", strconv.Itoa(p.Pid)).Output()
	for field := range strings.FieldsSeq(string(children)) {
		if pid, err := strconv.Atoi(field); err == nil {
			if child, err := os.FindProcess(pid); err == nil {
				_ = send(child) // it may have ended
				_ = child.Release()
			}
		}
	}
	_ = send(p.Process)
}
