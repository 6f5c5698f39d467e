//go:build linux

package install

import (
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/headgate/headgate/internal/redistest"
	"github.com/headgate/headgate/internal/testenv"
)

// An image is what the Dockerfile would make, as far as that needs no engine.
type image struct {
	program string
	args    []string
	env     map[string]string
}

func buildImage(t *testing.T) image {
	dockerfile, source := testenv.Read(t, "deploy/Dockerfile"), copySource(t)
	find := func(pattern string) []string {
		match := regexp.MustCompile("(?m)^" + pattern + "$").FindStringSubmatch(dockerfile)
		if match == nil {
			t.Fatalf("the Dockerfile has no line like %s", pattern)
		}
		return match[1:]
	}
	if toolchain := find(`FROM .*golang:(\S+) AS build`)[0]; !strings.Contains(testenv.Read(t, "go.mod"), "\ngo "+toolchain) {
		t.Errorf("the Dockerfile has Go %s, and go.mod another", toolchain)
	}
	for _, ignored := range strings.Fields(testenv.Read(t, ".dockerignore")) {
		if err := os.RemoveAll(filepath.Join(source, ignored)); err != nil {
			t.Fatal(err)
		}
	}
	run(t, source, []string{"VERSION=" + release}, "sh", "-c", find(`RUN (.*go build.*)`)[0])

	copied, variable := find(`COPY --from=build /src/(\S+) (\S+)`), find(`ENV (\w+)=(.*)`)
	if entrypoint := find(`ENTRYPOINT \["(.*)"]`)[0]; entrypoint != copied[1] {
		t.Errorf("the entry point is %s, and the program is %s", entrypoint, copied[1])
	}
	run(t, source, nil, "sh", "-c", find(`RUN (.*ln -s.*)`)[0])
	if target, err := os.Readlink(filepath.Join(source, find(`COPY --from=build /src/(\S+) /bin/`)[0], "ratelimit")); target != copied[1] {
		t.Errorf("/bin/ratelimit leads to %q: %v", target, err)
	}
	return image{filepath.Join(source, copied[0]), find(`CMD \["(.*)"]`), map[string]string{variable[0]: variable[1]}}
}

// container has the image's own arguments unless it is given some.
func (i image) container(t *testing.T, args ...string) *deployment {
	if len(args) == 0 {
		args = i.args
	}
	return &deployment{root: t.TempDir(), command: append([]string{i.program}, args...), env: maps.Clone(i.env)}
}

func TestContainers(t *testing.T) {
	built := buildImage(t)
	t.Run("Dockerfile", func(t *testing.T) {
		wantVersion(t, built.program, release)
		wantStandalone(t, built.program)
		built.container(t).try(t)
	})
	t.Run("Compose", func(t *testing.T) { tryCompose(t, built) })
	t.Run("Kubernetes", func(t *testing.T) { tryKubernetes(t, built) })
}

func tryCompose(t *testing.T, built image) {
	var project struct {
		Services map[string]struct {
			Build       struct{ Context, Dockerfile string }
			Command     []string
			Environment map[string]string
			Ports       []struct{ Target int }
			Volumes     []struct{ Source, Target string }
		}
	}
	resolved := run(t, testenv.Root(), []string{"HEADGATE_API_TOKEN=token", "HEADGATE_UPSTREAM="},
		testenv.Program(t, "docker-compose"), "-f", "deploy/compose.yaml", "config", "--format=json")
	if err := json.Unmarshal([]byte(resolved), &project); err != nil {
		t.Fatal(err)
	}
	var settings []string
	for pair := range slices.Chunk(project.Services["redis"].Command[1:], 2) {
		settings = append(settings, strings.TrimPrefix(strings.Join(pair, " "), "--"))
	}
	redis, service := redistest.Start(t, settings...), project.Services["headgate"]
	read(t, service.Build.Context, service.Build.Dockerfile)

	d := built.container(t, service.Command...)
	maps.Copy(d.env, service.Environment)
	if d.env["HEADGATE_REDIS"] != "redis://redis:6379" {
		t.Fatalf("%s is not the service redis", d.env["HEADGATE_REDIS"])
	}
	d.env["HEADGATE_REDIS"] = redis.URL()
	for _, volume := range service.Volumes {
		if err := os.CopyFS(d.root+volume.Target, os.DirFS(volume.Source)); err != nil {
			t.Fatal(err)
		}
	}
	d.try(t)
	d.wantToken(t, "token")
	wantCounters(t, redis)
	for _, port := range service.Ports {
		if d.ports[strconv.Itoa(port.Target)] == "" {
			t.Errorf("nothing listens on the published port %d", port.Target)
		}
	}
}

func wantCounters(t *testing.T, redis *redistest.Server) {
	t.Helper()
	if len(redis.Do("keys", "headgate:*{*}:*").([]any)) == 0 {
		t.Error("no counter reached Redis")
	}
}
