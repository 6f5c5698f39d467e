package apirecord

import (
	"flag"
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/headgate/headgate/internal/testenv"
)

const updateCommand = "go test ./internal/apirecord -update"

var update = flag.Bool("update", false, "rewrite api.txt")

func TestTheAPIIsAsRecorded(t *testing.T) {
	lines := []string{"# The exported Go API, which is kept for good. To record an addition: " + updateCommand}
	for _, pkg := range publicPackages(t) {
		lines = append(lines, describe(pkg)...)
	}
	if *update {
		if err := os.WriteFile(filepath.Join(testenv.Root(), "api.txt"), []byte(strings.Join(lines, "\n")+"\n"), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	recorded := strings.FieldsFunc(testenv.Read(t, "api.txt"), func(r rune) bool { return r == '\n' || r == '\r' })
	if !slices.Equal(recorded, lines) {
		t.Errorf("the exported API differs from api.txt:\n%s%s"+
			"A line with - is gone or changed, which breaks users' programs. A line with + will have to be kept for good.\n"+
			"If that is what you mean, run: %s", missing("- ", recorded, lines), missing("+ ", lines, recorded), updateCommand)
	}
}

func missing(mark string, lines, from []string) string {
	var text strings.Builder
	for _, line := range lines {
		if !slices.Contains(from, line) {
			text.WriteString(mark + line + "\n")
		}
	}
	return text.String()
}

// publicPackages loads each package that another module can import.
func publicPackages(t *testing.T) (public []*types.Package) {
	list := func(args ...string) []string {
		cmd := exec.CommandContext(t.Context(), "go", append([]string{"list"}, args...)...)
		cmd.Dir, cmd.Stderr = testenv.Root(), os.Stderr
		out, err := cmd.Output()
		if err != nil {
			t.Fatalf("%v: %v", cmd, err)
		}
		return strings.FieldsFunc(string(out), func(r rune) bool { return r == '\n' })
	}
	// A cached result is dropped only for what the test itself has looked at.
	for _, dir := range list("-f", "{{.Dir}}", "./...") {
		_, _ = os.ReadDir(dir)
	}
	paths := slices.DeleteFunc(list("-f", `{{if ne .Name "main"}}{{.ImportPath}}{{end}}`, "./..."), func(path string) bool {
		return strings.Contains(path+"/", "/internal/")
	})
	compiled := list(append([]string{"-export", "-f", "{{.Export}}"}, paths...)...)
	from := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) {
		return os.Open(compiled[slices.Index(paths, path)])
	})
	for _, path := range paths {
		pkg, err := from.Import(path)
		if err != nil {
			t.Fatal(err)
		}
		public = append(public, pkg)
	}
	return public
}

func TestTheRecordHasAllThatUsersCanRelyOn(t *testing.T) {
	const source = `package p
		const Max, least = 3, 1
		var Err error
		type hidden struct{ Promoted int }
		func (*hidden) Inherited() {}
		type T struct{ hidden; Field string "tag"; private []int }
		func (T) Method(name string, rest ...int) (ok bool) { return }
		type Alias = hidden
		type Sealed interface{ Open(); seal() }
		type Mode uint8
		func Generic[K comparable](key K) {}`
	files := token.NewFileSet()
	file, err := parser.ParseFile(files, "p.go", source, 0)
	if err != nil {
		t.Fatal(err)
	}
	pkg, err := new(types.Config).Check("p", files, []*ast.File{file}, nil)
	if err != nil {
		t.Fatal(err)
	}
	want := []string{
		"p: type Alias = hidden", "p: type Alias struct, comparable", "p: field Alias.Promoted int", "p: method (*Alias) Inherited()",
		"p: var Err error",
		"p: func Generic[K comparable](K)",
		"p: const Max untyped int = 3",
		"p: type Mode uint8",
		"p: type Sealed interface, sealed", "p: method (Sealed) Open()",
		"p: type T struct", "p: field T.Promoted int", "p: field T.Field string `tag`", "p: method (*T) Inherited()", "p: method (T) Method(string, ...int) bool",
	}
	if got := describe(pkg); !slices.Equal(got, want) {
		t.Errorf("got\n%s", strings.Join(got, "\n"))
	}
}
