//go:build linux

package install

import (
	"debug/elf"
	"encoding/json"
	"flag"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/headgate/headgate/internal/testenv"
)

var distFlag = flag.String("dist", "", "try the release in this folder, in place of building one")

// buildRelease runs GoReleaser for this machine alone, since each platform takes minutes.
func buildRelease(t *testing.T) (dist string) {
	goreleaser, dir := testenv.Program(t, "goreleaser"), copySource(t)
	config := testenv.Read(t, ".goreleaser.yaml")
	config = regexp.MustCompile(`goos: \[.*]`).ReplaceAllString(config, "goos: [linux]")
	config = regexp.MustCompile(`goarch: \[.*]`).ReplaceAllString(config, "goarch: ["+runtime.GOARCH+"]")
	write(t, filepath.Join(dir, ".goreleaser.yaml"), strings.Replace(config, "draft: true", "disable: true", 1))
	tag(t, dir)

	// No engine runs here, so this docker only records how it was called.
	bin := t.TempDir()
	if err := os.WriteFile(bin+"/docker", []byte("#!/bin/sh\ntest -f deploy/Dockerfile && echo \"$@\" >>"+bin+"/calls\n"), 0o700); err != nil {
		t.Fatal(err)
	}
	run(t, dir, []string{"PATH=" + bin + ":" + os.Getenv("PATH"), "IMAGE=example.com/headgate"}, goreleaser, "release")
	if calls, want := read(t, bin, "calls"), "buildx build --file deploy/Dockerfile --platform linux/amd64,linux/arm64 --build-arg VERSION="+release+
		" --tag example.com/headgate:"+release+" --push .\n"; calls != want {
		t.Errorf("docker was called with:\n%swant:\n%s", calls, want)
	}
	return filepath.Join(dir, "dist")
}

func TestARelease(t *testing.T) {
	dist := *distFlag
	if dist == "" {
		dist = buildRelease(t)
	}
	var made struct{ Version string }
	if err := json.Unmarshal([]byte(read(t, dist, "metadata.json")), &made); err != nil {
		t.Fatal(err)
	}
	run(t, dist, nil, "sha256sum", "--check", "checksums.txt")

	t.Run("archive", func(t *testing.T) {
		dir := t.TempDir()
		run(t, dist, nil, "tar", "-xzf", "headgate_"+made.Version+"_linux_"+runtime.GOARCH+".tar.gz", "-C", dir)
		program := filepath.Join(dir, "headgate")
		wantVersion(t, program, "v"+made.Version)
		wantStandalone(t, program)
		wantServing(t, program, "--policy", filepath.Join(dir, "deploy", "policy.yaml"))
	})

	t.Run("deb", func(t *testing.T) {
		debs, _ := filepath.Glob(filepath.Join(dist, "headgate_*_"+runtime.GOARCH+".deb"))
		if len(debs) != 1 {
			t.Fatalf("want one package, got %q", debs)
		}
		root := t.TempDir()
		run(t, "", nil, testenv.Program(t, "dpkg-deb"), "--raw-extract", debs[0], root)
		wantVersion(t, root+"/usr/bin/headgate", "v"+made.Version)
		if kept := strings.Fields(read(t, root, "DEBIAN/conffiles")); len(kept) != 2 {
			t.Errorf("an upgrade must keep the settings and the policy, and keeps %q", kept)
		}
		tryUnit(t, root)
	})
}

// wantStandalone checks that the program needs neither a C library nor the system's time zones.
func wantStandalone(t *testing.T, program string) {
	file, err := elf.Open(program)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	if slices.ContainsFunc(file.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }) {
		t.Error("the program is linked dynamically")
	}
	if !strings.Contains(read(t, program), "Pacific/Chatham") {
		t.Error("the program holds no time zones")
	}
}

// tryUnit does what systemd would with the package that is unpacked in root, but for the sandbox.
func tryUnit(t *testing.T, root string) {
	unit := strings.ReplaceAll(read(t, root, "usr/lib/systemd/system/headgate.service"), "=/usr/bin/headgate", "="+root+"/usr/bin/headgate")
	setting := func(name string) string {
		return regexp.MustCompile(`(?m)^` + name + `=(.*)`).FindStringSubmatch(unit)[1]
	}

	settings, examples := map[string]string{}, map[string]string{}
	name, value, _ := strings.Cut(setting("Environment"), "=")
	if settings[name] = value; value != "/var/lib/"+setting("StateDirectory") {
		t.Errorf("%s is not the directory that systemd makes", value)
	}
	for _, line := range regexp.MustCompile(`(?m)^(#?)(\w+)=(.*)`).FindAllStringSubmatch(read(t, root, setting("EnvironmentFile")), -1) {
		if examples[line[2]] = line[3]; line[1] == "" {
			settings[line[2]] = line[3]
		}
	}
	command := strings.Fields(setting("ExecStart"))
	wantKnown(t, command[0], slices.Collect(maps.Keys(examples)))
	d := deployment{root: root, command: command, env: settings}
	d.try(t)
	if read(t, root, value, "state.db") == "" {
		t.Error("the service keeps no state")
	}
	run(t, "", d.environ(), "sh", "-c", setting("ExecReload"))

	t.Run("systemd-analyze", func(t *testing.T) {
		write(t, root+"/headgate.service", unit)
		// A setting that it does not know is only a warning.
		said := run(t, root, nil, "sh", "-c", `"$0" verify ./headgate.service 2>&1`, testenv.Program(t, "systemd-analyze"))
		if strings.Contains(said, "headgate") {
			t.Error(said)
		}
	})
}
