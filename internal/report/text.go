package report

import (
	"fmt"
	"strings"

	"github.com/rivo/uniseg"
)

// width is where prose is wrapped. Tables are as wide as they need to be.
const width = 100

// Text returns the document for a terminal.
func (d *Document) Text() string {
	var out strings.Builder
	fmt.Fprintf(&out, "%s\n%s\n\n", d.source, strings.Join(d.headline, "\n"))
	d.summary.write(&out, "")
	if d.legend != "" {
		out.WriteString("\n" + wrap(d.legend, "", ""))
	}
	for _, t := range d.details {
		t.writeTitled(&out)
	}
	writeNotes(&out, d.notes)
	return out.String()
}

func (t *table) writeTitled(out *strings.Builder) {
	out.WriteString("\n" + t.Title + "\n")
	t.write(out, "  ")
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
	if t.More != "" {
		out.WriteString(indent + t.More + "\n")
	}
}

func writeNotes(out *strings.Builder, notes []string) {
	if len(notes) > 0 {
		out.WriteString("\nNotes\n")
	}
	for _, note := range notes {
		out.WriteString(wrap(note, "  - ", "    "))
	}
}

// wrap breaks prose into lines, with one prefix for the first and another for the rest.
func wrap(text, first, rest string) string {
	var out strings.Builder
	line, empty := first, true
	for _, word := range strings.Fields(text) {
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
