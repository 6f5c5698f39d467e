package report

import (
	"fmt"
	"slices"
	"strings"

	"github.com/rivo/uniseg"
)

// width is where prose is wrapped. Tables are as wide as they need to be.
const width = 100

// Text returns the document for a terminal.
func (d *Document) Text() string {
	var out strings.Builder
	out.WriteString(strings.Join(slices.Concat(d.setting, d.headline), "\n") + "\n")
	if d.finding != "" {
		out.WriteString("\n" + wrap(d.finding, "", ""))
	}
	for _, s := range d.sections {
		if s.Chart == nil {
			s.write(&out)
		}
	}
	if len(d.notes) > 0 {
		(&section{Heading: "Notes", Steps: d.notes}).write(&out)
	}
	return out.String()
}

func (s *section) write(out *strings.Builder) {
	indent := ""
	if out.WriteString("\n"); s.Kind != summary {
		indent = "  "
		out.WriteString(s.Heading + "\n")
	}
	writeItems(out, s.Items, indent)
	for _, step := range s.Steps {
		out.WriteString(wrap(step, indent+"- ", indent+"  "))
	}
	if s.Code != "" {
		out.WriteString("\n" + s.Code)
	}
	if s.Table != nil {
		s.Table.write(out, indent)
	}
	for _, aside := range s.Asides {
		out.WriteString(when(s.Kind == summary, "\n") + wrap(aside, indent, indent))
	}
}

// writeItems lines the texts up beside their labels. A long label has a line of its own.
func writeItems(out *strings.Builder, items []item, indent string) {
	const longest = 24
	column := 2
	for _, i := range items {
		if len(i.Label) <= longest { // labels are ASCII
			column = max(column, len(i.Label)+2)
		}
	}
	for _, i := range items {
		if len(i.Label) > longest {
			out.WriteString(indent + i.Label + "\n")
			i.Label = ""
		}
		out.WriteString(wrap(i.Text, fmt.Sprintf("%s%-*s", indent, column, i.Label), indent+strings.Repeat(" ", column)))
	}
}

func (t *table) write(out *strings.Builder, indent string) {
	header := make([]string, len(t.Columns))
	for i, c := range t.Columns {
		header[i] = strings.ToUpper(c.Name)
	}
	rows := append([][]string{header}, t.Rows...)
	widths := make([]int, len(header))
	for _, row := range rows {
		for i, cell := range row {
			widths[i] = max(widths[i], uniseg.StringWidth(cell))
		}
	}
	for _, row := range rows {
		padded := make([]string, len(row))
		for i, cell := range row {
			padding := strings.Repeat(" ", widths[i]-uniseg.StringWidth(cell))
			if padded[i] = cell + padding; t.Columns[i].Number {
				padded[i] = padding + cell
			}
		}
		out.WriteString(indent + strings.TrimRight(strings.Join(padded, "  "), " ") + "\n")
	}
}

// wrap breaks prose into lines, with one prefix for the first and another for the rest.
func wrap(text, first, rest string) string {
	var out strings.Builder
	line, empty := first, true
	for _, word := range strings.Split(text, " ") {
		if !empty && uniseg.StringWidth(line+word) >= width {
			out.WriteString(line + "\n")
			line, empty = rest, true
		}
		if !empty {
			line += " "
		}
		line, empty = line+word, false
	}
	return out.String() + line + "\n"
}
