package yamlfile

import (
	"math"
	"testing"

	"go.yaml.in/yaml/v3"
)

func countNodes(n *yaml.Node) int {
	count := 1
	for _, child := range n.Content {
		count += countNodes(child)
	}
	return count
}

var samples = []string{
	"a: 1\nb:\n  - x\n  - y: z\n    w: [1, 2, {k: v, l}]\n",
	"# a, [comment: {\r\n- it's # another, one\r\n- 'a, [b'\r\n- \"c\\\", {d\"\r\n- /a[0]/{x}\r\n- http://h:80/a#b\r\n",
	`{"a":[{"b":"c, d"},{"e":1}],"f":{"g":"]"}}`,
	"- &a [1, 2]\n- *a\n- !t [a: b, c]\n- ? k\n",
	"rules: [\n  {name: a,\n   rate: 1/s}, # why, not\n  {name: b}\n]\n",
}

func TestValuesAreCountedWithoutParsing(t *testing.T) {
	for _, text := range samples {
		roots, err := documents([]byte(text))
		if err != nil {
			t.Fatal(err)
		}
		if _, got := beginning([]byte(text), math.MaxInt); got != countNodes(roots[0])-1 {
			t.Errorf("%q: counted %d values under the root, want %d", text, got, countNodes(roots[0])-1)
		}
	}
}

func TestEveryBeginningParses(t *testing.T) {
	for _, text := range samples {
		_, all := beginning([]byte(text), math.MaxInt)
		for n := 1; n <= all; n++ {
			head, values := beginning([]byte(text), n)
			if roots, err := documents(head); err != nil || len(roots) != 1 || countNodes(roots[0])-1 != values || values < n {
				t.Errorf("%q, cut at %d values: %q has %d (%v)", text, n, head, values, err)
			}
		}
	}
}
