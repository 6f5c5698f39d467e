package report

import (
	"fmt"
	"slices"
	"strings"

	"github.com/headgate/headgate/internal/replay"
)

// A Document is a result, ready to be written as text or as a page.
type Document struct {
	command string
	title   string
	// setting says what was tested on which traffic.
	setting []string
	// headline gives in a terminal what figures give on a page.
	headline []string
	figures  []figure
	// finding, if set, says what to make of the figures.
	finding  string
	sections []section
	notes    []string
}

// A figure is one number at the top of a page.
type figure struct {
	Label, Value, Unit string
	Details            []string
	// Within and Over, if set, are the lengths of the two parts of a bar, such as "40%".
	Within, Over string
}

// A section is a heading over one kind of content. A terminal shows no charts.
type section struct {
	// Kind is the section's class on the page.
	Kind, Heading string
	Items         []item
	Steps         []string
	Code          string
	Table         *table
	Chart         *chart
	// Asides explain the content.
	Asides []string
}

// An item is a paragraph with a label.
type item struct{ Label, Text string }

// The kinds of section. A terminal leaves out the summary's heading.
const (
	summary = "summary"
	units   = "units"
	traffic = "chart"
	clients = "detail"
	tested  = "tested"
	skipped = "skipped"
	prose   = "prose"
)

func (d *Document) addTable(kind, heading string, t *table, asides ...string) {
	if len(t.Rows) > 0 {
		d.sections = append(d.sections, section{Kind: kind, Heading: heading, Table: t, Asides: nonEmpty(asides...)})
	}
}

func (d *Document) addChart(heading string, c *chart, asides ...string) {
	if c.data != nil {
		d.sections = append(d.sections, section{Kind: traffic, Heading: heading, Chart: c, Asides: nonEmpty(asides...)})
	}
}

// addInput ends a document with what could not be read, and the notes.
func (d *Document) addInput(in *replay.Input) {
	t := newTable("~Line", "~Why", "~Text")
	for _, line := range in.SkippedLines {
		t.add(fmt.Sprintf("%s:%d", line.File, line.Number), line.Reason, line.Text)
	}
	rest := in.Skipped - int64(len(t.Rows))
	d.addTable(skipped, "Skipped: "+replay.Count(in.Skipped, "line"), t, when(rest > 0, "And "+number(rest)+" more."))
	d.notes = in.Notes
}

// source says what was read: "4,775 requests in access.log (common), 2025-01-29 00:00:13 to 16:51:53 UTC".
func source(in *replay.Input) []string {
	var formats []string
	for _, file := range in.Files {
		if !slices.Contains(formats, file.Format) {
			formats = append(formats, file.Format)
		}
	}
	name := replay.Count(int64(len(in.Files)), "file")
	if len(in.Files) == 1 {
		name = in.Files[0].Name
	}
	return nonEmpty(
		fmt.Sprintf("%s in %s (%s), %s", replay.Count(in.Requests, "request"), name, strings.Join(formats, ", "), span(in.First, in.Last)),
		when(len(in.Fields) > 0, "Read with --field "+strings.Join(in.Fields, " --field ")))
}

// selected says which requests a single limit was tried on, and what it counted them by.
func selected(t *replay.Traffic, keys int, shared bool) (filter []string, counted string) {
	filter = nonEmpty(
		when(len(t.Paths) > 0, fmt.Sprintf("Only the %s for %s.", replay.Count(t.Matched, "request"), strings.Join(t.Paths, ", "))),
		when(len(t.TrustedProxies) > 0, "Trusted proxies: "+strings.Join(t.TrustedProxies, ", ")+"."))
	switch {
	case t.Key == "":
		return filter, "One counter for everybody"
	case shared:
		return filter, replay.Count(int64(keys), "counter") + " by " + t.Key
	}
	return filter, replay.Count(int64(keys), "client") + " by " + t.Key
}
