package testenv

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// Read gives the text of a file, by its path from [Root].
func Read(t testing.TB, path string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(Root(), path))
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// Example gives the fenced block that follows the line "<!-- example: NAME -->"
// on a page. There must be exactly one.
func Example(t testing.TB, page, name string) string {
	t.Helper()
	marked := regexp.MustCompile("(?s)<!-- example: " + regexp.QuoteMeta(name) + " -->\n```\\w*\n(.*?)```")
	found := marked.FindAllStringSubmatch(Read(t, page), -1)
	if len(found) != 1 {
		t.Fatalf("%s has %d examples named %s", page, len(found), name)
	}
	return found[0][1]
}

// Blocks gives all of a page's fenced blocks in one language. There must be
// some. To pick one, use [Example], which survives edits to the page.
func Blocks(t testing.TB, page, language string) (blocks []string) {
	t.Helper()
	for _, match := range regexp.MustCompile("(?s)```"+language+"\n(.*?)```").FindAllStringSubmatch(Read(t, page), -1) {
		blocks = append(blocks, match[1])
	}
	if len(blocks) == 0 {
		t.Fatalf("%s has no %s block", page, language)
	}
	return blocks
}

// Quotes fails unless each of a page's blocks in a language is part of source,
// apart from spacing and comment marks. It keeps a page's code, and the output
// that it shows, the same as those of an Example function.
func Quotes(t testing.TB, page, language, source string) {
	t.Helper()
	words := func(text string) string {
		return strings.Join(strings.Fields(strings.ReplaceAll(text, "//", " ")), " ")
	}
	for _, block := range Blocks(t, page, language) {
		if !strings.Contains(words(Read(t, source)), words(block)) {
			t.Errorf("%s shows what is not in %s:\n%s", page, source, block)
		}
	}
}
