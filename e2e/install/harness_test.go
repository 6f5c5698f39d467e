//go:build linux

// Package install tries each way to install Headgate from outside the
// checkout, and runs the settings in deploy/ on the real program.
package install

import (
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/headgate/headgate/internal/testenv"
)

const (
	module  = "github.com/headgate/headgate"
	release = "v0.1.0"
)

// run gives a command's output, and fails the test if the command fails.
func run(t *testing.T, dir string, env []string, program string, args ...string) string {
	t.Helper()
	var stderr strings.Builder
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Dir, cmd.Stderr = dir, &stderr
	cmd.Env = append(cmd.Environ(), env...)
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%v: %v\n%s%s", cmd, err, out, &stderr)
	}
	return string(out)
}

func write(t *testing.T, path, text string) {
	t.Helper()
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
}

func read(t *testing.T, path ...string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(path...))
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// copySource copies the working tree, as far as git does not ignore it.
func copySource(t *testing.T) (dir string) {
	dir = t.TempDir()
	for name := range strings.Lines(run(t, testenv.Root(), nil, "git", "ls-files", "--cached", "--others", "--exclude-standard")) {
		name = strings.TrimSpace(name)
		if text, err := os.ReadFile(filepath.Join(testenv.Root(), name)); err == nil { // or it is deleted, but not yet committed
			write(t, filepath.Join(dir, name), string(text))
		}
	}
	return dir
}

// tag makes dir a repository with one release.
func tag(t *testing.T, dir string) {
	run(t, dir, []string{"GIT_CONFIG_GLOBAL=" + os.DevNull}, "sh", "-ec", `git init -q; git add -A
		git -c user.name=test -c user.email=test@example.com commit -qm Release; git tag `+release+`; git remote add origin "$PWD"`)
}

func wantVersion(t *testing.T, program, version string) {
	t.Helper()
	if got := run(t, t.TempDir(), nil, program, "version"); !strings.HasPrefix(got, "headgate "+version+" ") {
		t.Errorf("want version %s, got %q", version, got)
	}
}

// start runs a server in an empty folder, with no variables but env, until the test ends.
func start(t *testing.T, env []string, addr, program string, args ...string) {
	t.Helper()
	var log strings.Builder
	cmd := exec.Command(program, args...)
	cmd.Dir, cmd.Env, cmd.Stderr = t.TempDir(), append([]string{}, env...), &log
	testenv.EndWithParent(cmd)
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = cmd.Process.Signal(syscall.SIGTERM)
		_ = cmd.Wait()
		if t.Failed() {
			t.Logf("log of %v:\n%s", cmd, &log)
		}
	})
	testenv.Await(t, "the server to answer", func() bool { return status("GET", addr, "/", "") != 0 })
}

// status is 0 if there was no answer.
func status(method, addr, path, token string) int {
	request, _ := http.NewRequest(method, "http://"+addr+path, strings.NewReader("{}"))
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	response, err := (&http.Client{Timeout: 30 * time.Second}).Do(request)
	if err != nil {
		return 0
	}
	defer response.Body.Close()
	_, _ = io.Copy(io.Discard, response.Body)
	return response.StatusCode
}

// wantLimit checks the main job, on a limit of one a second with a burst of 10.
// One request went on finding the server up.
func wantLimit(t *testing.T, addr string) {
	t.Helper()
	began, admitted := time.Now(), 1
	got := status("GET", addr, "/", "")
	for ; got == http.StatusOK && admitted < 100; got = status("GET", addr, "/", "") {
		admitted++
	}
	t.Logf("%d times 200, then %d", admitted, got)
	if got != http.StatusTooManyRequests || admitted < 10 || float64(admitted) > 11+time.Since(began).Seconds() {
		t.Error("want 10 times 200, then 429")
	}
}

// wantServing runs the program as it comes, but for its ports.
func wantServing(t *testing.T, program string, args ...string) {
	t.Helper()
	addr := testenv.FreeAddr(t)
	start(t, nil, addr, program, append([]string{"serve", "--listen", addr, "--api", testenv.FreeAddr(t)}, args...)...)
	wantLimit(t, addr)
}
