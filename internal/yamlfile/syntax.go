package yamlfile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"sort"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

var (
	yamlMessage = regexp.MustCompile(`(?s)^(?:yaml: )?(?:line (\d+): )?(.*)$`)

	// slips are the usual causes of a syntax error, by how they look on its line.
	slips = []struct {
		looks  *regexp.Regexp
		advice string
	}{
		{regexp.MustCompile(`^ *\t`), "indent with spaces, not tabs"},
		{regexp.MustCompile("^```"), "remove the Markdown fence"},
		{regexp.MustCompile(`^ *[–—−•]`), "start a list's item with a plain hyphen"},
		{regexp.MustCompile(`[:\[,-] *\*|/\{`), "quote a value that starts with * or holds braces"},
		{regexp.MustCompile(`^ *(- )?\w+:\S`), "put a plain space after the colon"},
	}
)

// longestSearched bounds the files in which a syntax error's line is searched for.
const longestSearched = 256 << 10

// syntaxError explains the YAML parser's err.
func (r *Reader) syntaxError(err error) {
	at := Value{reader: r}
	if e, ok := errors.AsType[*json.SyntaxError](json.Unmarshal(r.text, new(json.RawMessage))); ok && filepath.Ext(r.file) == ".json" {
		at.Line = 1 + bytes.Count(r.text[:max(e.Offset-1, 0)], []byte("\n"))
		at.Failf("not valid JSON: %v", e)
		return
	}
	parts := yamlMessage.FindStringSubmatch(err.Error())
	message := parts[2]
	if strings.Contains(message, "UTF-8") {
		for text := range bytes.Lines(r.text) {
			if at.Line++; !utf8.Valid(text) {
				break
			}
		}
		at.Failf("not valid text: save the file as UTF-8")
		return
	}
	var text []byte
	if at.Line, _ = strconv.Atoi(parts[1]); len(r.text) <= longestSearched {
		at.Line, text = lineOf(r.text, err)
	}
	// The parser may take a line with an odd space for text, and fail a line or two later.
	for line := at.Line; line > 0 && line >= at.Line-2; line-- {
		if r.oddSpaceAdvice(line) != "" {
			at.Line, text = line, nil
			break
		}
	}
	for _, slip := range slips {
		if slip.looks.Match(text) {
			message += " (" + slip.advice + ")"
			break
		}
	}
	at.Failf("not valid YAML: %s", message)
}

// lineOf finds the line that causes err. The parser often names the one where the
// enclosing list or map began.
func lineOf(text []byte, err error) (number int, line []byte) {
	lines := bytes.SplitAfter(text, []byte("\n"))
	i := sort.Search(len(lines)-1, func(last int) bool {
		_, sofar := documents(bytes.Join(lines[:last+1], nil))
		return sofar != nil && sofar.Error() == err.Error()
	})
	return i + 1, lines[i]
}

// oddSpaceAdvice is the end of a message about a line that has an [OddSpace] outside its comment, or "".
func (r *Reader) oddSpaceAdvice(line int) string {
	if r.oddSpaces == nil {
		r.oddSpaces = map[int]string{}
		number := 0
		for text := range bytes.Lines(r.text) {
			number++
			if comment := bytes.IndexByte(text, '#'); comment >= 0 && blankAt(text, comment-1) {
				text = text[:comment]
			}
			if name := OddSpace(string(text)); name != "" && len(r.oddSpaces) < 10*maxProblems {
				r.oddSpaces[number] = name
			}
		}
	}
	if name := r.oddSpaces[line]; name != "" {
		return " (this line has " + name + ", which YAML does not take for a space: type it again)"
	}
	return ""
}

// OddSpace names the first character of text that looks like a space or like
// nothing, as text pasted from a page may have. It is "" if there is none.
func OddSpace(text string) string {
	for _, c := range text {
		switch {
		case c < utf8.RuneSelf:
		case c == '\u00a0', c == '\u2007', c == '\u202f':
			return fmt.Sprintf("a no-break space, %U", c)
		case c == '\u200b', c == '\u2060', c == '\ufeff':
			return fmt.Sprintf("a zero-width space, %U", c)
		case unicode.Is(unicode.Zs, c):
			return fmt.Sprintf("a typographic space, %U", c)
		}
	}
	return ""
}
