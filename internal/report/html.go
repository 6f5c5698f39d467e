package report

import (
	_ "embed"
	"html/template"
	"io"
)

//go:embed page.html
var pageSource string

var page = template.Must(template.New("page").Parse(pageSource))

// WriteHTML writes the document as one page that needs no script and no network.
func (d *Document) WriteHTML(w io.Writer) error {
	type drawn struct {
		Heading, Caption string
		SVG              template.HTML
	}
	var charts []drawn
	for _, c := range d.charts {
		charts = append(charts, drawn{c.heading, c.caption, template.HTML(c.svg())}) // svg escapes its text
	}
	var setting []string
	if d.command == "compare" {
		setting = d.headline
	}
	return page.Execute(w, map[string]any{
		"Command": d.command, "Title": d.title, "Source": d.source, "Setting": setting, "Figures": d.figures,
		"Summary": d.summary, "Legend": d.legend, "Charts": charts, "Details": d.details, "Notes": d.notes,
	})
}
