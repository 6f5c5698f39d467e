package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/headgate/headgate/internal/pgtest"
	"github.com/headgate/headgate/internal/redistest"
	"github.com/headgate/headgate/internal/testenv"
)

// sessionOn splits a page's console blocks into what is typed and what is shown.
func sessionOn(t *testing.T, page string) (script, output string) {
	return splitSession(strings.Join(testenv.Blocks(t, page, "console"), ""))
}

func splitSession(session string) (script, output string) {
	for line := range strings.Lines(session) {
		if command, ok := strings.CutPrefix(line, "$ "); ok {
			script += command
		} else {
			output += line
		}
	}
	return script, output
}

// TestTheManualsAPISessions types each page's commands into one shell, against
// a server on the page's policy, and expects the output that the page shows.
func TestTheManualsAPISessions(t *testing.T) {
	testenv.Program(t, "curl")
	jq := testenv.Program(t, "jq")
	for _, page := range []string{"docs/api.md", "docs/recipes/reservations.md", "docs/recipes/concurrency.md"} {
		script, want := sessionOn(t, page)
		for store, args := range map[string][]string{"memory": nil, "a directory": {"--state", t.TempDir()}, "Redis": onRedis(redistest.Start(t).URL()), "PostgreSQL": onPostgres(pgtest.Start(t).URL())} {
			n := startFleet(t, 1, testenv.Example(t, page, "policy"), args...)[0]
			shell := exec.CommandContext(t.Context(), "sh", "-ec", strings.ReplaceAll(script, "127.0.0.1:8081", n.addrs["api"]))
			shell.Env = []string{"PATH=" + filepath.Dir(jq) + string(os.PathListSeparator) + os.Getenv("PATH")}
			if got, err := shell.CombinedOutput(); err != nil || string(got) != want {
				t.Errorf("%s on %s: %v; got\n%s\nwant\n%s", page, store, err, got, want)
			}
		}
	}
}

func TestTheRecipesQuoteTheirPrograms(t *testing.T) {
	for _, name := range []string{"reservations", "concurrency"} {
		testenv.Quotes(t, "docs/recipes/"+name+".md", "go", "examples/"+name+"/main.go")
	}
}

func TestTheManualListsTheMetricsThatAreServed(t *testing.T) {
	names := func(pattern, text string) (names []string) {
		for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
			names = append(names, match[1])
		}
		return slices.Sorted(slices.Values(names))
	}
	served := names(`# TYPE (headgate_\w+)`, fetch("GET", startNode(t).url("api", "/metrics"), "").body)
	if listed := names("(?m)^\\| `(headgate_\\w+)`", testenv.Read(t, "docs/server.md")); len(served) == 0 || !slices.Equal(listed, served) {
		t.Errorf("listed %q\nserved %q", listed, served)
	}
}

func TestTheManualsShortCaddyConfig(t *testing.T) {
	shipped := testenv.Read(t, "examples/caddy/Caddyfile")
	long := shipped[strings.Index(shipped, "reverse_proxy 127.0.0.1:8081"):strings.Index(shipped, "reverse_proxy 127.0.0.1:3000")]
	headgate := startNode(t, "--policy", tempFile(t, "policy.yaml", forwardAuthPolicy))
	short := strings.ReplaceAll(testenv.Example(t, "docs/proxies.md", "short-caddyfile"), "127.0.0.1:8081", headgate.addrs["api"])
	url := frontProxies[2].start(t, headgate, echoApplication(t), long, short)

	wantStatus(t, fetch("GET", url+"/query?k=1", ""), 200)
	wantStatus(t, fetch("GET", url+"/query?k=1&peek=true", ""), 429)
}

func TestTheReadmesLoopSees200TurnInto429(t *testing.T) {
	testenv.Program(t, "curl")
	loop := strings.ReplaceAll(testenv.Example(t, "README.md", "loop"), "127.0.0.1:8080", startNode(t).addrs["listen"])
	output, err := exec.CommandContext(t.Context(), "sh", "-ec", loop).CombinedOutput()
	if err != nil || !strings.HasPrefix(string(output), strings.Repeat("200 ", 10)) || !strings.Contains(string(output), "429") {
		t.Errorf("%v: %s", err, output)
	}
}

func TestTheManualsLinksLeadSomewhere(t *testing.T) {
	var pages []string
	for _, pattern := range []string{"../*.md", "../docs/*.md", "../docs/*/*.md"} {
		found, _ := filepath.Glob(pattern)
		pages = append(pages, found...)
	}
	link, notInAnchor := regexp.MustCompile(`\]\(([^:)#]*)(?:#([^)]*))?\)`), regexp.MustCompile(`[^\w\n#-]`)
	for _, page := range pages {
		for _, match := range link.FindAllStringSubmatch(testenv.Read(t, filepath.Join("e2e", page)), -1) {
			target := page
			if match[1] != "" {
				target = filepath.Join(filepath.Dir(page), match[1])
			}
			if _, err := os.Stat(target); err != nil {
				t.Errorf("%s: %v", page, err)
			} else if match[2] != "" {
				headings := strings.ReplaceAll(strings.ToLower(testenv.Read(t, filepath.Join("e2e", target))), " ", "-")
				if !strings.Contains(notInAnchor.ReplaceAllString(headings, ""), "#-"+match[2]+"\n") {
					t.Errorf("%s: %s has no heading #%s", page, target, match[2])
				}
			}
		}
	}
}
