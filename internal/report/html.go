package report

import (
	"bytes"
	_ "embed"
	"html/template"
	"io"
)

var (
	//go:embed page.html
	pageSource string
	//go:embed page.css
	pageStyle string
)

var page = template.Must(template.New("page").Funcs(template.FuncMap{
	"isNothing": isNothing,
	"draw":      func(c *chart) template.HTML { return template.HTML(c.html()) }, // which escapes its text
}).Parse(pageSource))

// WriteHTML writes the document as one page that needs no script and no network.
func (d *Document) WriteHTML(w io.Writer) error {
	return page.Execute(w, map[string]any{
		"Style": template.CSS(pageStyle + chartStyle), "Command": d.command, "Title": d.title, "Setting": d.setting,
		"Figures": d.figures, "Finding": d.finding, "Sections": d.sections, "Notes": d.notes,
	})
}

// IsPage reports whether WriteHTML wrote what r holds.
func IsPage(r io.Reader) bool {
	head, _ := io.ReadAll(io.LimitReader(r, 8<<10)) // what cannot be read is not known to be a page
	return bytes.HasPrefix(head, []byte("<!doctype html>")) && bytes.Contains(head, []byte(" · Headgate</title>"))
}
