package tables

import (
	"encoding/json"
	"errors"
	"io"
	"slices"

	"github.com/tidwall/gjson"
)

// readJSON reads objects, one after another or in an array. A member that an
// object lacks, or that is null, is an empty cell.
func (b *builder) readJSON(in io.Reader, isArray bool) error {
	b.unit = "row"
	rows := &rowReader{from: in}
	decoder := json.NewDecoder(rows)
	if isArray {
		_, _ = decoder.Token() // the caller has seen the bracket
	}
	objects := newObjectReader(b.spec)
	var raw json.RawMessage
	number := 1
	for ; decoder.More(); number++ {
		if err := decoder.Decode(&raw); err != nil {
			return b.explainJSON(number, err)
		}
		rows.rowEnd = decoder.InputOffset()
		if problem := objects.read(gjson.Parse(view(raw))); problem != "" {
			return b.failf(number, "%s", problem)
		}
		if err := b.add(number, objects.cells[0], objects.cells[1:]); err != nil {
			return err
		}
	}
	if isArray {
		if _, err := decoder.Token(); err != nil {
			return b.explainJSON(number, err)
		}
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return b.explainJSON(number, err)
	}
	for i, name := range objects.names {
		switch {
		case objects.seen[i] || number == 1:
		case i == 0:
			return b.failf(1, "has no member %q, and nor has any other row", name)
		default:
			b.warnf("no row has a member %q", name)
		}
	}
	return nil
}

// explainJSON leaves out encoding/json's own words, which quote the input.
func (b *builder) explainJSON(number int, err error) error {
	_, malformed := errors.AsType[*json.SyntaxError](err)
	switch {
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return b.failf(number, "is cut short")
	case errors.Is(err, errLongRow):
		return b.failf(number, "%v", err)
	case malformed, err == nil:
		return b.failf(number, "is not valid JSON")
	}
	return err
}

// An objectReader takes the key and then the other cells from each object.
type objectReader struct {
	names, folded, cells []string
	seen                 []bool
}

func newObjectReader(spec *Spec) *objectReader {
	names := append([]string{spec.KeyColumn}, spec.Columns...)
	return &objectReader{names, foldColumns(names), make([]string, len(names)), make([]bool, len(names))}
}

func (r *objectReader) read(object gjson.Result) (problem string) {
	if !object.IsObject() {
		return "is not a JSON object"
	}
	clear(r.cells)
	for name, value := range object.ForEach {
		if !slices.Contains(r.folded, name.Str) {
			name.Str = FoldColumn(name.Str)
		}
		cell := value.Raw
		if value.Type == gjson.String || value.Type == gjson.Null {
			cell = value.Str
		}
		for i, wanted := range r.folded {
			switch {
			case wanted != name.Str:
			case value.Type == gjson.JSON:
				return r.names[i] + " must be text, a number, true or false"
			case r.cells[i] != "" && r.cells[i] != cell:
				return "has two members named " + r.names[i]
			default:
				r.cells[i], r.seen[i] = cell, true
			}
		}
	}
	return ""
}
