package headgate_test

import (
	"io/fs"
	"os"
	"path"
	"strings"
	"testing"

	"github.com/headgate/headgate/internal/testenv"
)

func TestTheIndexListsEveryPage(t *testing.T) {
	index := testenv.Read(t, "docs/README.md")
	err := fs.WalkDir(os.DirFS("docs"), ".", func(page string, _ fs.DirEntry, err error) error {
		if path.Ext(page) == ".md" && page != "README.md" && !strings.Contains(index, "]("+page+")") {
			t.Errorf("docs/README.md does not list %s", page)
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
}
