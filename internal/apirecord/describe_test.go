package apirecord

import (
	"fmt"
	"go/types"
	"slices"
	"strings"
)

// describe gives a line for each name, field and method that a package exports.
func describe(pkg *types.Package) []string {
	d := &describer{pkg: pkg}
	for _, name := range pkg.Scope().Names() {
		object := pkg.Scope().Lookup(name)
		if !object.Exported() {
			continue
		}
		switch object := object.(type) {
		case *types.Const:
			d.line("const %s %s = %s", name, d.text(object.Type()), object.Val().ExactString())
		case *types.Var:
			d.line("var %s %s", name, d.text(object.Type()))
		case *types.Func:
			d.line("func %s%s", name, d.signature(object.Signature()))
		case *types.TypeName:
			d.typeName(object)
		}
	}
	return d.lines
}

type describer struct {
	pkg   *types.Package
	lines []string
}

func (d *describer) line(format string, args ...any) {
	d.lines = append(d.lines, d.pkg.Name()+": "+fmt.Sprintf(format, args...))
}

func (d *describer) text(t types.Type) string {
	return types.TypeString(t, func(other *types.Package) string {
		if other == d.pkg {
			return ""
		}
		return other.Name()
	})
}

// signature leaves out the names of parameters, on which no caller depends.
func (d *describer) signature(s *types.Signature) string {
	unnamed := func(tuple *types.Tuple) *types.Tuple {
		var list []*types.Var
		for v := range tuple.Variables() {
			list = append(list, types.NewParam(v.Pos(), nil, "", v.Type()))
		}
		return types.NewTuple(list...)
	}
	bare := types.NewSignatureType(nil, nil, nil, unnamed(s.Params()), unnamed(s.Results()), s.Variadic())
	return d.typeParams(s.TypeParams()) + strings.TrimPrefix(d.text(bare), "func")
}

func (d *describer) typeParams(params *types.TypeParamList) string {
	if params.Len() == 0 {
		return ""
	}
	var list []string
	for p := range params.TypeParams() {
		list = append(list, p.Obj().Name()+" "+d.text(p.Constraint()))
	}
	return "[" + strings.Join(list, ", ") + "]"
}

// typeName follows an alias, since what it stands for is public even in an internal package.
func (d *describer) typeName(object *types.TypeName) {
	name, t := object.Name(), types.Unalias(object.Type())
	if object.IsAlias() {
		d.line("type %s = %s", name, d.text(t))
	}
	if named, ok := t.(*types.Named); ok {
		name += d.typeParams(named.TypeParams())
	}
	trait := func(has bool, word string) string {
		if has {
			return ", " + word
		}
		return ""
	}
	receiver := types.Type(types.NewPointer(t))
	switch underlying := t.Underlying().(type) {
	case *types.Struct:
		d.line("type %s struct%s", name, trait(types.Comparable(t), "comparable"))
		d.fields(name, underlying)
	case *types.Interface:
		sealed := slices.ContainsFunc(slices.Collect(underlying.Methods()), func(m *types.Func) bool { return !m.Exported() })
		d.line("type %s interface%s", name, trait(sealed, "sealed"))
		receiver = t
	default:
		d.line("type %s %s", name, d.text(underlying))
	}
	for selection := range types.NewMethodSet(receiver).Methods() {
		method, star := selection.Obj().(*types.Func), ""
		if types.NewMethodSet(t).Lookup(method.Pkg(), method.Name()) == nil {
			star = "*"
		}
		if method.Exported() {
			d.line("method (%s%s) %s%s", star, name, method.Name(), d.signature(method.Signature()))
		}
	}
}

// fields includes those that an embedded struct promotes.
func (d *describer) fields(owner string, s *types.Struct) {
	for i := range s.NumFields() {
		field, tag := s.Field(i), ""
		if s.Tag(i) != "" {
			tag = " `" + s.Tag(i) + "`"
		}
		if field.Exported() {
			d.line("field %s.%s %s%s", owner, field.Name(), d.text(field.Type()), tag)
		}
		inner := field.Type()
		if pointer, ok := inner.(*types.Pointer); ok {
			inner = pointer.Elem()
		}
		if embedded, ok := inner.Underlying().(*types.Struct); ok && field.Embedded() {
			d.fields(owner, embedded)
		}
	}
}
