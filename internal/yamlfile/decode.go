package yamlfile

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"math"
	"strings"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// MaxValues bounds the keys, values, lists and maps of one file. The parser takes
// about 200 bytes for each, and has no way to hand them over one at a time.
const MaxValues = 2_000_000

// firstSample is how many values of a large file are checked before the rest is parsed.
const firstSample = 50_000

// escapedSlashes undoes an escape that JSON has and the YAML parser lacks.
var escapedSlashes = strings.NewReplacer(`\\`, `\\`, `\/`, `/`)

// Read returns the first two documents of a file that are not empty. If ok is
// false, the reason has been reported.
//
// A large file that is wrong is refused before it is all in memory: check gets
// ever longer beginnings of it, and the first error that it reports with
// [Value.Rejectf] or [Value.Stopf] ends the reading. check must keep nothing.
func (r *Reader) Read(file string, data []byte, check func(root Value)) (roots []Value, ok bool) {
	whole := r.File(file)
	r.text = asYAML(data)
	_, values := beginning(r.text, math.MaxInt)
	for n := firstSample; 3*n <= min(values, MaxValues); n *= 3 {
		sample := &Reader{Options: r.Options, file: file}
		root, ok := sample.readBeginning(r.text, n)
		if !ok {
			break // a syntax error stops the parser just as early in the whole
		}
		if check(root); len(sample.errors.listed) > 0 {
			r.refuseFor(sample)
			return nil, false
		}
	}
	if values > MaxValues {
		whole.Failf("holds about %d keys and values, and a file may hold %d", values, MaxValues)
		return nil, false
	}
	nodes, err := documents(r.text)
	if err != nil && (!r.Lenient || len(nodes) == 0) {
		r.syntaxError(err)
		return nil, false
	}
	for _, n := range nodes {
		roots = append(roots, whole.At(n))
	}
	return roots, true
}

func asYAML(data []byte) []byte {
	if text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data); err == nil {
		data = text
	}
	if bytes.Contains(data, []byte(`\/`)) && json.Valid(data) {
		return []byte(escapedSlashes.Replace(string(data)))
	}
	return data
}

// refuseFor reports the errors of a beginning of the file.
func (r *Reader) refuseFor(sample *Reader) {
	for _, p := range sample.errors.listed {
		r.errors.add(p)
	}
	rest := Value{reader: r, Line: 1 + bytes.Count(sample.text, []byte("\n"))}
	r.errors.add(rest.Problem("the file is large and has errors, so it was checked only up to here"))
}

// Peek returns the beginning of a file's first document, and reports nothing.
func Peek(data []byte, options Options) (root Value, ok bool) {
	r := &Reader{Options: options}
	root, ok = r.readBeginning(asYAML(data), firstSample)
	r.unfinished = nil
	return root, ok
}

func (r *Reader) readBeginning(text []byte, values int) (root Value, ok bool) {
	r.text, _ = beginning(text, values)
	nodes, _ := documents(r.text)
	if len(nodes) == 0 {
		return Value{}, false
	}
	last := nodes[0]
	r.unfinished = map[*yaml.Node]bool{last: true}
	for len(last.Content) > 0 {
		last = last.Content[len(last.Content)-1]
		r.unfinished[last] = true
	}
	return Value{reader: r}.At(nodes[0]), true
}

// documents returns the first two documents that are not empty, or those before an error.
func documents(text []byte) (roots []*yaml.Node, err error) {
	for decoder := yaml.NewDecoder(bytes.NewReader(text)); len(roots) < 2; {
		var n yaml.Node
		if err := decoder.Decode(&n); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return roots, err
		}
		if len(n.Content) > 0 && n.Content[0].Tag != nullTag {
			roots = append(roots, n.Content[0])
		}
	}
	return roots, nil
}

// ExpandsPast reports whether the value is more than limit bytes long with its
// aliases written out, or refers to itself. It takes linear time.
func (v Value) ExpandsPast(limit int) bool {
	return expandedSize(v.Node, map[*yaml.Node]int{}, limit+1) > limit
}

func expandedSize(n *yaml.Node, anchors map[*yaml.Node]int, tooLarge int) int {
	if n.Alias != nil {
		n = n.Alias
	}
	if n.Anchor != "" {
		if size, seen := anchors[n]; seen {
			return size
		}
		anchors[n] = tooLarge
	}
	size := 1 + len(n.Value)
	for _, child := range n.Content {
		size = min(size+expandedSize(child, anchors, tooLarge), tooLarge)
	}
	if n.Anchor != "" {
		anchors[n] = size
	}
	return size
}
