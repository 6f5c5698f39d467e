package rules

import (
	"errors"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/headgate/headgate/internal/glob"
)

// pathPattern matches normalised paths. * is any run of characters, and {name}
// is one whole segment.
type pathPattern struct {
	runs     [][]piece // the parts between stars
	segments []string  // the whole segments before the first star; anySegment for a {name}
	names    []string
	// parent is "/api" for "/api/*", which covers it too.
	parent *pathPattern
	// outline is the pattern's id in the policy's outlines, or -1 if it is plain text.
	outline int
}

// piece is literal text or, if name is set, one segment.
type piece struct{ text, name string }

// anySegment cannot be a real segment.
const anySegment = "/"

func compilePath(text string) (*pathPattern, error) {
	switch {
	case !strings.HasPrefix(text, "/") && !strings.HasPrefix(text, "*"):
		return nil, errors.New("must start with / or *")
	case len(text) > maxPathBytes:
		return nil, errors.New("must be at most " + strconv.Itoa(maxPathBytes) + " bytes long")
	case strings.ContainsAny(text, "?#"):
		return nil, errors.New("must be a path alone (match a parameter with query.NAME)")
	case strings.Contains(text, "/:"):
		return nil, errors.New("must write a variable segment as {name}, not :name (or a literal colon as %3A)")
	}
	clean := path.Clean(text)
	p := &pathPattern{}
	for part := range strings.SplitSeq(clean, "*") {
		p.runs = append(p.runs, splitRun(part))
	}
	starred := clean[0] == '*'
	for segment := range strings.SplitSeq(strings.TrimPrefix(clean, "/"), "/") {
		starred = starred || strings.Contains(segment, "*")
		if strings.ContainsAny(segment, "{}") {
			name := strings.ToLower(strings.TrimSuffix(segment[1:], "}"))
			if segment[0] != '{' || len(name) != len(segment)-2 || !isWord(name) {
				return nil, errors.New("a {name} must be a whole segment, of letters, digits, _ and -")
			}
			if slices.Contains(p.names, name) || len(p.names) == maxPathNames {
				return nil, errors.New("must use each {name} once, and at most " + strconv.Itoa(maxPathNames) + " of them")
			}
			p.names = append(p.names, name)
			if !starred {
				p.segments = append(p.segments, anySegment)
			}
		} else if !starred && segment != "" {
			p.segments = append(p.segments, strings.Split(strings.ToLower(percentDecode(segment)), "/")...)
		}
	}
	if parent, ok := strings.CutSuffix(strings.TrimRight(clean, "*"), "/"); ok && parent != "" && len(p.runs) > 1 {
		p.parent = &pathPattern{names: p.names}
		for part := range strings.SplitSeq(parent, "*") {
			p.parent.runs = append(p.parent.runs, splitRun(part))
		}
	}
	return p, nil
}

const (
	maxPathBytes = 2048
	maxPathNames = 32
)

func splitRun(text string) []piece {
	var run []piece
	for text != "" {
		literal, rest, named := strings.Cut(text, "{")
		run = append(run, piece{text: strings.ToLower(percentDecode(literal))})
		if !named {
			break
		}
		var name string
		name, text, _ = strings.Cut(rest, "}")
		run = append(run, piece{name: strings.ToLower(name)})
	}
	return run
}

func isWord(s string) bool {
	return s != "" && strings.Trim(strings.ToLower(s), "abcdefghijklmnopqrstuvwxyz0123456789_-") == ""
}

// addOutline adds the pattern to outlines as a glob, with a star for each {name}.
// A path that does not match the outline cannot match the pattern.
func (p *pathPattern) addOutline(outlines *glob.Set) {
	var outline glob.Pattern
	for _, run := range p.runs {
		outline = append(outline, "")
		for _, part := range run {
			if outline[len(outline)-1] += part.text; part.name != "" {
				outline = append(outline, "")
			}
		}
	}
	if p.outline = -1; len(outline) > 1 {
		p.outline = outlines.Add(outline)
	}
	if p.parent != nil {
		p.parent.addOutline(outlines)
	}
}

func (p *pathPattern) matches(path string) bool {
	_, ok := p.find(path, "")
	return ok
}

// capture returns the segment that {name} stands for, or "".
func (p *pathPattern) capture(path, name string) string {
	if p == nil {
		return ""
	}
	value, _ := p.find(path, name)
	return value
}

// find matches each run of text between wildcards at the leftmost place that fits, so it never
// backtracks.
func (p *pathPattern) find(path, name string) (captured string, ok bool) {
	rest, ok := path, path != ""
	for i := 0; ok && i < len(p.runs); i++ {
		var value string
		rest, value, ok = placeRun(p.runs[i], rest, name, i == 0, i == len(p.runs)-1)
		if value != "" {
			captured = value
		}
	}
	switch {
	case ok:
		return captured, true
	case p.parent != nil:
		return p.parent.find(path, name)
	}
	return "", false
}

func placeRun(run []piece, s, name string, atStart, atEnd bool) (rest, captured string, ok bool) {
	if len(run) == 0 {
		return s, "", true
	}
	for {
		if !atStart {
			i := strings.Index(s, run[0].text)
			if i < 0 {
				return "", "", false
			}
			s = s[i:]
		}
		if rest, captured, ok = consumeRun(run, s, name); ok && (!atEnd || rest == "") {
			return rest, captured, true
		}
		if atStart || s == "" {
			return "", "", false
		}
		s = s[1:]
	}
}

func consumeRun(run []piece, s, name string) (rest, captured string, ok bool) {
	for _, p := range run {
		if p.name == "" {
			if s, ok = strings.CutPrefix(s, p.text); !ok {
				return "", "", false
			}
			continue
		}
		segment, _, _ := strings.Cut(s, "/")
		if segment == "" {
			return "", "", false
		}
		if p.name == name {
			captured = segment
		}
		s = s[len(segment):]
	}
	return s, captured, true
}
