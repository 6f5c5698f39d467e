package rules

import (
	"net/url"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/headgate/headgate/internal/spelling"
	"github.com/headgate/headgate/internal/tables"
	"github.com/headgate/headgate/internal/yamlfile"
)

var (
	tableFields = []string{
		"file", "url", "query", "by", "column", "hash", "refresh", "token_file", "token_env", "database_file", "database_env",
	}
	tableSources = []string{"file", "url", "query"}
	tableHashes  = []string{"sha256"}
)

const (
	maxTables      = 100
	defaultRefresh = time.Minute
)

// parseTables must come before anything that may name a table.
func (p *parser) parseTables(v yamlfile.Value) {
	entries, _ := v.Entries()
	if len(entries) > maxTables {
		v.Rejectf("a policy may have at most %d tables, found %d", maxTables, len(entries))
		return
	}
	var objects []yamlfile.Object
	for _, e := range entries {
		name := strings.ToLower(e.Name)
		if !isWord(name) || len(name) > 128 || p.table(name) != nil {
			e.Rejectf("a table needs a name of its own, of letters, digits, _ and -")
		} else if o, ok := e.Object(tableFields); ok {
			p.tables, objects = append(p.tables, newTableUse(name, o)), append(objects, o)
		}
	}
	// One table may be looked up by another that comes later in the file.
	for i, t := range p.tables {
		p.parseTableKey(t, objects[i])
	}
	for i, t := range p.tables {
		if t.looksItselfUp() {
			objects[i].Get("by").Failf("leads back to this table; the first table of a chain is looked up by a part of the request")
			t.by = nil
		}
	}
}

func newTableUse(name string, o yamlfile.Object) *tableUse {
	t := &tableUse{spec: tables.Spec{Name: name}, place: Problem(o.Problem(""))}
	t.row = &attribute{attributeName: attributeName{kind: attrTableRow, text: "the row in " + name}, table: t}
	sources := slices.DeleteFunc(slices.Clone(tableSources), func(field string) bool { return !o.Get(field).Present() })
	if len(sources) != 1 {
		o.Failf("needs exactly one of file, url and query")
		return t
	}
	switch source := o.Get(sources[0]); sources[0] {
	case "file":
		t.spec.File = readTablePath(source)
		if refresh := o.Get("refresh"); refresh.Present() {
			refresh.Warnf("does nothing, as a file is read again whenever it changes; leave it out")
		}
	case "url":
		t.spec.URL, t.spec.Refresh = readTableURL(source), readRefresh(o.Get("refresh"))
	case "query":
		t.spec.Query, t.spec.Refresh = readSomeText(source, "a SELECT statement"), readRefresh(o.Get("refresh"))
		o.Require("column", "api_key")
	}
	t.parseCredentials(o, sources[0])
	return t
}

func readSomeText(v yamlfile.Value, want string) string {
	return yamlfile.As(v, want, "", func(text string) (string, bool) { return text, text != "" })
}

// readTablePath reads the name of a file, which is relative to the policy.
func readTablePath(v yamlfile.Value) string {
	path := readSomeText(v, "the name of a file")
	switch {
	case strings.Contains(path, "://"):
		v.Rejectf("must be the name of a file, and is a URL") // which may hold a password
	case path != "" && !filepath.IsAbs(path):
		return filepath.Join(filepath.Dir(v.Problem("").File), path)
	}
	return path
}

// readTableURL does not quote a URL that it rejects, as that may hold a password.
func readTableURL(v yamlfile.Value) string {
	text, ok := v.Scalar("a URL")
	switch u, err := url.Parse(text); {
	case !ok:
	case err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https":
		v.Rejectf("must be an http or https URL, such as https://billing.example/customers.csv")
	case u.User != nil:
		v.Rejectf("must hold no user or password; name a token_file or a token_env")
	}
	return text
}

func readRefresh(v yamlfile.Value) time.Duration {
	refresh := readDuration(v, defaultRefresh)
	if refresh < time.Second {
		v.Reject("must be at least 1s")
	}
	return refresh
}

var variableName = regexp.MustCompile(`^[A-Za-z_]\w*$`)

func (t *tableUse) parseCredentials(o yamlfile.Object, source string) {
	for _, kind := range []struct{ prefix, source string }{{"token", "url"}, {"database", "query"}} {
		file, variable := o.Get(kind.prefix+"_file"), o.Get(kind.prefix+"_env")
		switch {
		case source != kind.source:
			for _, field := range []yamlfile.Value{file, variable} {
				if field.Present() {
					field.Failf("has no effect on a %s; it belongs to a table with a %s", source, kind.source)
				}
			}
		case file.Present() && variable.Present():
			variable.Failf("cannot be used beside %s_file", kind.prefix)
		case file.Present():
			t.spec.Credentials.File = readTablePath(file)
		case variable.Present():
			name, ok := variable.Scalar("the name of an environment variable")
			if t.spec.Credentials.Variable = name; ok && !variableName.MatchString(name) {
				variable.Rejectf("must be the name of an environment variable, without a $, and not the secret itself")
			}
		case source == "query":
			o.Failf("needs database_env or database_file, which holds the database's postgres:// URL")
		}
	}
}

func (p *parser) parseTableKey(t *tableUse, o yamlfile.Object) {
	t.spec.KeyColumn = yamlfile.As(o.Get("column"), "the name of a column", "", func(name string) (string, bool) {
		return name, tables.FoldColumn(name) != ""
	})
	by := o.Require("by", "header.x-api-key")
	text, ok := by.Scalar("an attribute, such as ip or header.x-api-key")
	if !ok {
		return
	}
	name, ok := parseAttributeName(by, text)
	if !ok {
		return
	}
	t.by, t.spec.By = p.attribute(by, name), name.text
	p.noteCallerAttr(by, t.by, false)
	switch hashed := o.Get("hash").Choice(tableHashes) >= 0; {
	case hashed && name.kind == attrIP:
		o.Get("hash").Failf("cannot be used with by: ip, whose cells are addresses and networks")
	case hashed:
		if t.spec.Keys = tables.SHA256; name.holdsCredentials() {
			by.Warnf(`is hashed whole, with its "Bearer "; for digests of the token alone, write by: bearer`)
		}
	case name.kind == attrIP:
		t.spec.Keys = tables.Networks
	default:
		t.spec.Normalise = name.normalise
	}
}

func (t *tableUse) looksItselfUp() bool {
	next := t
	for range maxTables {
		if next.by == nil || next.by.table == nil {
			return false
		}
		if next = next.by.table; next == t {
			return true
		}
	}
	return false // it leads into a loop of other tables, which are blamed
}

// bindTable finds the table and the column of table.NAME or table.NAME.COLUMN. v is where it is first named.
func (p *parser) bindTable(v yamlfile.Value, a *attribute) {
	name, column, _ := strings.Cut(a.name, ".")
	t := p.table(name)
	switch {
	case t == nil:
		v.Failf("the policy has no table %s%s", yamlfile.Quote(name), yamlfile.Lazy(func() string { return spelling.DidYouMean(name, p.tableNames()) }))
	case name != a.name && tables.FoldColumn(column) == "":
		v.Rejectf("%s lacks the name of a column after its last dot", yamlfile.Quote(a.text))
	default:
		if a.table, t.named = t, true; column != "" {
			t.cells = append(t.cells, namedCell{a, column, v})
		}
	}
}

// A namedCell is an attribute table.NAME.COLUMN, while the policy is being read.
type namedCell struct {
	attribute *attribute
	column    string
	at        yamlfile.Value
}

// finishTables must come after everything that may name a table. It has each table
// keep the columns that were named, in an order that the rules' order does not change.
func (p *parser) finishTables(v yamlfile.Value) {
	for _, t := range p.tables {
		slices.SortStableFunc(t.cells, func(a, b namedCell) int {
			return strings.Compare(tables.FoldColumn(a.column), tables.FoldColumn(b.column))
		})
		for i, cell := range t.cells {
			if t.spec.KeyColumn == "" {
				cell.at.Failf("the table %s is a plain list, which has no columns; give it a column, or write table.%[1]s", t.spec.Name)
			}
			if i == 0 || tables.FoldColumn(cell.column) != tables.FoldColumn(t.cells[i-1].column) {
				t.spec.Columns = append(t.spec.Columns, cell.column)
			}
			cell.attribute.column = len(t.spec.Columns)
		}
		t.inspectAnchors(p.Rules)
		t.inspectNumbers(p.Rules)
		if t.cells, t.spec.Forms = nil, make([]*tables.CellForm, len(t.spec.Columns)); !t.named {
			at := v.Absent(t.spec.Name)
			at.Line = t.place.Line
			at.Warnf("is loaded, and nothing reads it; name table.%s in a rule, or leave it out", t.spec.Name)
		}
	}
	p.checkCostColumns()
	for _, t := range p.tables {
		t.Table = tables.New(t.spec, nil)
	}
}

func (s *Set) table(name string) *tableUse {
	if i := slices.IndexFunc(s.tables, func(t *tableUse) bool { return t.spec.Name == name }); i >= 0 {
		return s.tables[i]
	}
	return nil
}

func (s *Set) tableNames() (names []string) {
	for _, t := range s.tables {
		names = append(names, t.spec.Name)
	}
	return names
}
