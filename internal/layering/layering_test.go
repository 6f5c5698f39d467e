package layering

import (
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/headgate/headgate/internal/testenv"
)

const module = "github.com/headgate/headgate"

// testsOnly is the row of the packages in the page's second table.
const testsOnly = -1

// documentedRows gives each package's row in the page, counted from the top.
func documentedRows(t *testing.T) map[string]int {
	_, page, _ := strings.Cut(testenv.Read(t, "docs/architecture.md"), "## Packages")
	product, tests, _ := strings.Cut(page, "serve tests only")
	rows := map[string]int{}
	for _, table := range []string{product, tests} {
		for row, cell := range regexp.MustCompile("(?m)^\\| `[^|]*").FindAllString(table, -1) {
			if table == tests {
				row = testsOnly
			}
			for _, name := range regexp.MustCompile("`([^`]*)`").FindAllStringSubmatch(cell, -1) {
				if name[1] == "headgate" {
					rows[module] = row
				} else {
					rows[module+"/"+name[1]] = row
				}
			}
		}
	}
	return rows
}

// list gives the words that go list prints for each package.
func list(t *testing.T, args ...string) (lines [][]string) {
	cmd := exec.CommandContext(t.Context(), "go", append([]string{"list"}, args...)...)
	cmd.Dir = testenv.Root()
	out, err := cmd.Output()
	if err != nil {
		t.Fatal(err)
	}
	for line := range strings.Lines(string(out)) {
		lines = append(lines, strings.Fields(line))
	}
	return lines
}

func TestImportsRunDownward(t *testing.T) {
	rows, found := documentedRows(t), map[string]bool{}
	for _, words := range list(t, "-f", `{{.ImportPath}} {{join .Imports " "}}`, "./...") {
		name := words[0]
		row, documented := rows[name]
		if found[name] = true; !documented && !strings.HasPrefix(name, module+"/examples/") {
			t.Errorf("docs/architecture.md lacks %s", name)
		}
		for _, imported := range words[1:] {
			if below, own := rows[imported]; own && documented && row != testsOnly && below <= row {
				t.Errorf("%s imports %s, which is not below it", name, imported)
			}
		}
	}
	for name := range rows {
		if !found[name] {
			t.Errorf("docs/architecture.md names %s, which does not exist", name)
		}
	}
}

func TestTheRootPackageNeedsOnlyTheStandardLibrary(t *testing.T) {
	for _, words := range list(t, "-deps", "-f", "{{.ImportPath}} {{.Standard}}", ".") {
		if words[1] != "true" && !strings.HasPrefix(words[0], module) {
			t.Errorf("it needs %s", words[0])
		}
	}
}

func TestOnlyPromlimitLinksPrometheus(t *testing.T) {
	for _, words := range list(t, "-deps", "./policy", "./httplimit", "./grpclimit") {
		if strings.Contains(words[0], "prometheus") {
			t.Errorf("a program that enforces a policy needs %s", words[0])
		}
	}
}
