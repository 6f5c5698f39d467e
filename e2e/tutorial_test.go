package e2e

import (
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/headgate/headgate/internal/testenv"
)

// A tutorial follows docs/tutorial.md in a folder of its own, on free ports.
type tutorial struct {
	*testing.T
	dir   string
	addrs map[string]string // what stands in for each of the page's addresses
}

func (u *tutorial) example(name string) string { return testenv.Example(u, "docs/tutorial.md", name) }

var (
	loopbackAddress = regexp.MustCompile(`127\.0\.0\.1:\d+`)
	waitOrKeyID     = regexp.MustCompile(`Retry-After: \d+|\b[0-9a-f]{12}\b`)
)

// run types a script into a shell that has the page's variables, and returns what it printed.
func (u *tutorial) run(script string) string {
	script = loopbackAddress.ReplaceAllStringFunc(u.example("variables")+script, func(addr string) string { return u.addrs[addr] })
	shell := exec.CommandContext(u.Context(), "sh", "-ec", script)
	shell.Dir, shell.Env = u.dir, []string{"PATH=" + filepath.Dir(binary) + string(os.PathListSeparator) + os.Getenv("PATH")}
	output, err := shell.CombinedOutput()
	if err != nil {
		u.Fatalf("%s: %v\n%s", script, err, output)
	}
	return string(output)
}

// matches runs a console block, and compares its output with the page's, apart from times and IDs.
func (u *tutorial) matches(name string) (got string, same bool) {
	steady := func(text string) string { return timeless(waitOrKeyID.ReplaceAllString(text, "VARIES")) }
	script, want := splitSession(u.example(name))
	got = u.run(script)
	return got, steady(got) == steady(want)
}

func (u *tutorial) shows(name string) {
	u.Helper()
	if got, same := u.matches(name); !same {
		u.Fatalf("%s printed\n%s", name, got)
	}
}

// comesToShow is shows for a step that may be repeated until a reload or a report has happened.
func (u *tutorial) comesToShow(name string) {
	u.Helper()
	if !testenv.Poll(func() bool { _, same := u.matches(name); return same }) {
		u.shows(name)
	}
}

// serve runs one of the page's servers, whose traffic the page sends to listen.
func (u *tutorial) serve(command, listen string) *node {
	command = strings.NewReplacer(
		"headgate serve", "--store-timeout=20s",
		"policy.yaml", filepath.Join(u.dir, "policy.yaml"), "./state", filepath.Join(u.dir, "state"),
		"127.0.0.1:8082", "127.0.0.1:0", "127.0.0.1:8090", "127.0.0.1:0", "127.0.0.1:6390", u.addrs["127.0.0.1:6390"],
	).Replace(command)
	n := startNode(u.T, strings.Fields(command)...)
	u.addrs[listen] = n.addrs["listen"]
	if admin := n.addrs["admin"]; admin != "" {
		u.addrs["127.0.0.1:8082"] = admin
	}
	return n
}

func (u *tutorial) startRedis(command string) {
	addr := testenv.FreeAddr(u)
	_, port, _ := net.SplitHostPort(addr)
	words := strings.Fields(strings.Replace(command, "6390", port, 1))
	cmd := exec.Command(testenv.Program(u, words[0]), words[1:]...)
	cmd.Dir, u.addrs["127.0.0.1:6390"] = u.dir, addr
	redis := startProcess(u.T, cmd)
	eventually(u.T, "Redis is ready", func() bool { return strings.Contains(redis.output(), "Ready to accept connections") })
}

func TestTheTutorial(t *testing.T) {
	testenv.Program(t, "curl")
	u := &tutorial{T: t, addrs: map[string]string{}}
	policy := tempFile(t, "policy.yaml", u.example("policy"))
	u.dir = filepath.Dir(policy)
	replaceBeside(t, policy, "access.log", testenv.Read(t, "examples/logs/access.log"))
	u.shows("advise")
	u.shows("replay")

	alone := u.serve(u.example("serve"), "127.0.0.1:8080")
	u.shows("shadow")
	u.comesToShow("top")
	u.run(u.example("enforce"))
	u.comesToShow("refused")

	alone.stop(syscall.SIGINT)
	alone = u.serve(u.example("serve"), "127.0.0.1:8080")
	u.shows("refused")
	alone.stop(syscall.SIGINT)

	fleet := strings.Split(u.example("fleet"), "\n")
	u.startRedis(fleet[0])
	first := u.serve(fleet[1], "127.0.0.1:8080")
	u.serve(fleet[2], "127.0.0.1:8090")
	u.shows("shared")

	console := openConsole(t, first.url("admin", "/"))
	console.enter("tutorial", "")
	console.sees("#health", "2 nodes")
	console.sees("#top", "127.0.0.1")
	u.shows("reset")
	u.comesToShow("admitted")
}
