package filestore_test

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/filestore"
	"github.com/headgate/headgate/internal/store"
	"github.com/headgate/headgate/internal/testenv"
)

const childVariable = "FILESTORE_TEST_CHILD"

// inChild runs the test again in a process of its own, and reports whether this is that process.
func inChild(t *testing.T, attributes syscall.SysProcAttr) bool {
	if os.Getenv(childVariable) == t.Name() {
		return true
	}
	t.Parallel()
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.v", "-test.run=^"+t.Name()+"$")
	cmd.Env, cmd.SysProcAttr = append(os.Environ(), childVariable+"="+t.Name()), &attributes
	output, err := cmd.CombinedOutput()
	if _, ran := errors.AsType[*exec.ExitError](err); ran {
		t.Fatalf("%v\n%s", err, output)
	} else if err != nil || !strings.Contains(string(output), "--- PASS") {
		t.Skipf("this system gives a test no namespace of its own: %v\n%s", err, output)
	}
	return false
}

// asUser maps whoever runs the test to a user in new namespaces. User 0 may mount there.
func asUser(id int) syscall.SysProcAttr {
	return syscall.SysProcAttr{
		Cloneflags: syscall.CLONE_NEWUSER, Unshareflags: map[bool]uintptr{true: syscall.CLONE_NEWNS}[id == 0],
		UidMappings: []syscall.SysProcIDMap{{ContainerID: id, HostID: os.Geteuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{ContainerID: id, HostID: os.Getegid(), Size: 1}},
	}
}

// smallDisk mounts a file system of 4 MiB, which only this process sees.
func smallDisk(t *testing.T) string {
	dir := t.TempDir()
	if err := syscall.Mount("tmpfs", dir, "tmpfs", 0, "size=4m"); err != nil {
		t.Skip("cannot mount: ", err)
	}
	t.Cleanup(func() { _ = syscall.Unmount(dir, syscall.MNT_DETACH) })
	return dir
}

func fill(t *testing.T, disk string) (free func()) {
	filler := filepath.Join(disk, "filler")
	if err := os.WriteFile(filler, make([]byte, 5<<20), 0o600); !errors.Is(err, syscall.ENOSPC) {
		t.Fatalf("filling the disk: %v", err)
	}
	return func() { must(t, os.Remove(filler)) }
}

// limitsWhileFailing uses one unit of 2,000 keys, and checks that the failure is reported.
func limitsWhileFailing(t *testing.T, n *node, cause string) {
	t.Helper()
	for i := range 2000 {
		n.use(quota, fmt.Sprint(i), 1)
	}
	testenv.Await(t, "a failure", func() bool { return n.store.Stats().Err != nil })
	failsWith(t, n.store.Stats().Err, cause)
	n.awaitLog("cannot save the state")
	if d := n.AllowN(t.Context(), quota, "0", 100); d.Allowed || d.Err != nil || n.Stats().Degraded {
		t.Errorf("a call over the limit: %+v", d)
	}
}

// recovers checks that what limitsWhileFailing used is saved without a further call.
func recovers(t *testing.T, n *node) {
	t.Helper()
	n.awaitLog("being saved again")
	equal(t, "remaining after a crash", start(t, n.crashCopy(), headgate.Config{}).remaining(quota, "1999"), 99)
}

func TestADiskThatFillsUp(t *testing.T) {
	if !inChild(t, asUser(0)) {
		return
	}
	disk := smallDisk(t)
	n := start(t, filepath.Join(disk, "state"), headgate.Config{})
	n.use(quota, "early", 5)
	n.awaitSaved()
	free := fill(t, disk)
	limitsWhileFailing(t, n, "no space left")
	list, record := store.List{Name: "changes", Most: 1}, store.Record{Name: "a", Expires: time.Now().Add(time.Hour).UnixMilli()}
	if n.records().Records.Post(t.Context(), list, record) == nil {
		t.Error("a record counts as saved on a full disk")
	}
	equal(t, "remaining after a crash", start(t, n.crashCopy(), headgate.Config{}).remaining(quota, "early"), 95)
	free()
	recovers(t, n)
	start(t, n.crashCopy(), headgate.Config{}).records().Want(list, record)
	equal(t, "lines about the failure", n.log.count("cannot save the state"), 1)
}

func TestADiskThatIsFullAtTheStartAndAtTheStop(t *testing.T) {
	if !inChild(t, asUser(0)) {
		return
	}
	disk := smallDisk(t)
	n := start(t, filepath.Join(disk, "state"), headgate.Config{})
	n.use(quota, "early", 5)
	n.stop()
	free := fill(t, disk)
	n.open()
	limitsWhileFailing(t, n, "no space left")
	failsWith(t, n.store.Close(), "not saved", "no space left")

	n.open()
	equal(t, "remaining", n.remaining(quota, "early"), 95)
	limitsWhileFailing(t, n, "no space left")
	free()
	n.restart()
	equal(t, "remaining", n.remaining(quota, "1999"), 99)
}

func TestAReadOnlyDisk(t *testing.T) {
	if !inChild(t, asUser(0)) {
		return
	}
	disk := smallDisk(t)
	used := start(t, filepath.Join(disk, "used"), headgate.Config{})
	used.use(quota, "early", 5)
	used.stop()
	must(t, syscall.Mount("", disk, "", syscall.MS_REMOUNT|syscall.MS_RDONLY, ""))
	used.open()
	equal(t, "remaining", used.remaining(quota, "early"), 95)
	fresh := start(t, filepath.Join(disk, "fresh"), headgate.Config{})
	limitsWhileFailing(t, used, "read-only file system")
	limitsWhileFailing(t, fresh, "read-only file system")
	must(t, syscall.Mount("", disk, "", syscall.MS_REMOUNT, ""))
	recovers(t, used)
	recovers(t, fresh)
}

// This one needs no namespace.
func TestAFileThatMayNotGrow(t *testing.T) {
	if !inChild(t, syscall.SysProcAttr{}) {
		return
	}
	n := start(t, t.TempDir(), headgate.Config{})
	var usual syscall.Rlimit
	must(t, syscall.Getrlimit(syscall.RLIMIT_FSIZE, &usual))
	must(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: 32 << 10, Max: usual.Max}))
	limitsWhileFailing(t, n, "file too large")
	must(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &usual))
	recovers(t, n)
}

func TestADirectoryWithoutPermission(t *testing.T) {
	if os.Geteuid() == 0 && !inChild(t, asUser(1000)) { // root may write anywhere
		return
	}
	dir := t.TempDir()
	must(t, os.Chmod(dir, 0o500))
	if _, err := filestore.Open(filepath.Join(dir, "new"), quiet); !errors.Is(err, fs.ErrPermission) {
		t.Errorf("a directory that cannot be made: %v", err)
	}
	n := start(t, dir, headgate.Config{})
	limitsWhileFailing(t, n, "permission denied")
	must(t, os.Chmod(dir, 0o700))
	recovers(t, n)
	n.stop()
	must(t, os.Chmod(n.file(), 0))
	if _, err := filestore.Open(dir, quiet); !errors.Is(err, fs.ErrPermission) || strings.Contains(err.Error(), "damaged") {
		t.Errorf("a file that cannot be read: %v", err)
	}
}
