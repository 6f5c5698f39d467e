//go:build linux

package install

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/headgate/headgate/internal/testenv"
)

// TestFromSource has the go command fetch the module from a local repository,
// and its dependencies from this machine's cache. Nothing goes over the network.
func TestFromSource(t *testing.T) {
	repository, bin := copySource(t), t.TempDir()
	tag(t, repository)
	run(t, repository, nil, "go", "mod", "download")
	env := []string{
		"GOPROXY=file://" + strings.TrimSpace(run(t, "", nil, "go", "env", "GOMODCACHE")) + "/cache/download",
		"GOPRIVATE=" + module, "GOSUMDB=off", "GOMODCACHE=" + t.TempDir(), "GOBIN=" + bin,
		// The same flags as a release, so that packages are compiled once for every test here.
		"GOFLAGS=-modcacherw -trimpath", "CGO_ENABLED=0",
		"GIT_ALLOW_PROTOCOL=file", "GIT_CONFIG_COUNT=1",
		"GIT_CONFIG_KEY_0=url.file://" + repository + ".insteadOf", "GIT_CONFIG_VALUE_0=https://" + module,
	}
	typed := func(t *testing.T, dir, start string) {
		for line := range strings.Lines(strings.Join(testenv.Blocks(t, "docs/install.md", "sh"), "")) {
			if strings.HasPrefix(line, start) {
				run(t, dir, env, "sh", "-c", line)
				return
			}
		}
		t.Fatalf("docs/install.md has no %q", start)
	}

	t.Run("go install", func(t *testing.T) {
		typed(t, t.TempDir(), "go install")
		wantVersion(t, filepath.Join(bin, "headgate"), release)
		wantServing(t, filepath.Join(bin, "headgate"))
	})

	t.Run("a module that imports the library", func(t *testing.T) {
		dir, addr := t.TempDir(), testenv.FreeAddr(t)
		write(t, filepath.Join(dir, "main.go"), strings.Replace(testenv.Example(t, "docs/install.md", "program"), "127.0.0.1:8080", addr, 1))
		typed(t, dir, "go mod init")
		typed(t, dir, "go get")
		run(t, dir, env, "go", "build", "-o", "app")
		start(t, nil, addr, filepath.Join(dir, "app"))
		wantLimit(t, addr)
	})
}
