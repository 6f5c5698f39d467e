package main

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/headgate/headgate/internal/testenv"
)

// Each command in these pages must succeed, and print what is shown below it, if anything is.
func TestTheLogCommandsInTheDocs(t *testing.T) {
	dir := t.TempDir()
	if err := os.CopyFS(dir, os.DirFS(filepath.Join(testenv.Root(), "examples", "logs"))); err != nil {
		t.Fatal(err)
	}
	t.Chdir(dir)
	shellWord := regexp.MustCompile(`'[^']*'|\S+`)
	example := regexp.MustCompile("(?s)```console\n\\$ headgate ([^\n]*)\n(.*?)```")
	for _, name := range []string{"replay.md", "choosing.md"} {
		page, err := os.ReadFile(filepath.Join(testenv.Root(), "docs", name))
		examples := example.FindAllStringSubmatch(string(page), -1)
		if len(examples) == 0 {
			t.Fatalf("no examples in %s: %v", name, err)
		}
		for _, e := range examples {
			var stdout, stderr strings.Builder
			args := shellWord.FindAllString(e[1], -1)
			for i, arg := range args {
				args[i] = strings.Trim(arg, "'")
			}
			status := Run(t.Context(), args, strings.NewReader(""), &stdout, &stderr)
			if status != 0 || e[2] != "" && stdout.String() != e[2] {
				t.Errorf("%s: headgate %s: status %d, and printed\n%s%s", name, e[1], status, &stdout, &stderr)
			}
		}
	}
}

func TestOnlyALongReadShowsProgress(t *testing.T) {
	var out strings.Builder
	now := time.Unix(0, 0)
	progress := newReadProgress(&out, func() time.Time { return now })
	for read := range int64(16) {
		progress.update(read*1e6, 20e6)
		now = now.Add(500 * time.Millisecond)
	}
	progress.clear()
	now = now.Add(time.Hour)
	progress.update(20e6, 20e6)
	if want := "headgate: read 2.0 MB of 20 MB (10%)\nheadgate: read 12 MB of 20 MB (60%)\n"; out.String() != want {
		t.Errorf("got %q", out.String())
	}
}
