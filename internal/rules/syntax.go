package rules

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"path/filepath"
	"regexp"
	"sort"
	"strconv"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
)

// documents returns the documents of a YAML stream that are not empty.
func documents(data []byte) (roots []*yaml.Node, err error) {
	for decoder := yaml.NewDecoder(bytes.NewReader(data)); len(roots) < 2; {
		var n yaml.Node
		if err := decoder.Decode(&n); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, err
		}
		if len(n.Content) > 0 && n.Content[0].Tag != "!!null" {
			roots = append(roots, n.Content[0])
		}
	}
	return roots, nil
}

var (
	yamlMessage = regexp.MustCompile(`(?s)^(?:yaml: )?(?:line (\d+): )?(.*)$`)

	// slips are the usual causes of a syntax error, by how they look on its line.
	slips = []struct {
		looks  *regexp.Regexp
		advice string
	}{
		{regexp.MustCompile(`^ *\t`), "indent with spaces, not tabs"},
		{regexp.MustCompile("^```"), "remove the Markdown fence"},
		{regexp.MustCompile(`[:\[,-] *\*|/\{`), "quote a value that starts with * or holds braces"},
		{regexp.MustCompile(`^ *(- )?\w+:\S`), "put a plain space after the colon"},
	}
)

// longestSearched bounds the files in which a syntax error's line is searched for.
const longestSearched = 256 << 10

// SyntaxError explains the YAML parser's err as an *[Error]. It finds the line
// itself, because the parser often names the one where the enclosing list or
// map began.
func SyntaxError(file string, data []byte, err error) error {
	data = bytes.TrimPrefix(data, []byte("\ufeff"))
	if e, ok := errors.AsType[*json.SyntaxError](json.Unmarshal(data, new(json.RawMessage))); ok && filepath.Ext(file) == ".json" {
		return fileError(file, 1+bytes.Count(data[:max(e.Offset-1, 0)], []byte("\n")), "not valid JSON: %v", e)
	}
	parts := yamlMessage.FindStringSubmatch(err.Error())
	line, message := 0, parts[2]
	if strings.Contains(message, "UTF-8") {
		for text := range bytes.Lines(data) {
			if line++; !utf8.Valid(text) {
				break
			}
		}
		return fileError(file, line, "not valid text: save the file as UTF-8")
	}
	if line, _ = strconv.Atoi(parts[1]); len(data) <= longestSearched {
		lines := bytes.SplitAfter(data, []byte("\n"))
		line = 1 + sort.Search(len(lines)-1, func(last int) bool {
			_, sofar := documents(bytes.Join(lines[:last+1], nil))
			return sofar != nil && sofar.Error() == err.Error()
		})
		for _, slip := range slips {
			if slip.looks.Match(lines[line-1]) {
				message += " (" + slip.advice + ")"
				break
			}
		}
	}
	return fileError(file, line, "not valid YAML: %s", message)
}
