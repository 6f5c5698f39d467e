package replay

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/accesslog"
	"github.com/headgate/headgate/internal/rules"
)

// Input describes the traffic behind a result, and what to bear in mind about it. All its text is printable.
type Input struct {
	Requests     int64            `json:"requests"`
	Skipped      int64            `json:"skipped"`
	Late         int64            `json:"late"`
	First        time.Time        `json:"first"`
	Last         time.Time        `json:"last"`
	Files        []accesslog.File `json:"files"`
	SkippedLines []accesslog.Line `json:"skipped_lines"`
	// Fields holds the --field flags, as NAME=COLUMN.
	Fields []string `json:"fields,omitempty"`
	Notes  []string `json:"notes"`
}

const noRetries = "Retries are not modelled: every request is judged at the time it was logged, " +
	"whereas a client that is refused may try again, slow down or leave."

func newInput(s *accesslog.Summary, fields accesslog.Fields) Input {
	in := Input{
		Requests: s.Requests, Skipped: s.Skipped.Count, Late: s.Late.Count, First: s.First, Last: s.Last,
		Files: s.Files, SkippedLines: []accesslog.Line{}, Notes: []string{},
	}
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		in.Fields = append(in.Fields, Printable(name+"="+strings.Join(fields[name], "+")))
	}
	for i := range in.Files {
		in.Files[i].Name = Printable(in.Files[i].Name)
	}
	for _, line := range s.Skipped.First {
		line.File, line.Text = Printable(line.File), Printable(line.Text)
		in.SkippedLines = append(in.SkippedLines, line)
	}
	if s.Late.Count > 0 {
		first := s.Late.First[0]
		in.notef("%s came too far out of order and counted as sent at the newest time so far, first %s:%d. --window %s puts all in order.",
			Count(s.Late.Count, "line"), Printable(first.File), first.Number, s.WindowNeeded())
	}
	for _, w := range s.Warnings {
		where := "at"
		if w.Count > 1 {
			where = "the first at"
		}
		in.notef("%s, %s %s:%d: %s", Count(w.Count, "line"), where, Printable(w.First.File), w.First.Number, Printable(w.Text))
	}
	if s.BadNumbers.Count > 0 {
		first := s.BadNumbers.First[0]
		in.notef("%s could not be read, first at %s:%d, where %s: \"%s\". A request with no readable cost costs 1.",
			Count(s.BadNumbers.Count, "cost"), Printable(first.File), first.Number, Printable(first.Reason), Printable(first.Text))
	}
	if s.Present["cost"] && len(fields["cost"]) == 0 {
		in.notef(`The column "cost" gives each request's cost. --field cost= leaves it out.`)
	}
	if s.Last.Year() < 1974 {
		in.notef("The times are small numbers, read as an offset from 1970; --time-format sets their unit, by default seconds.")
	}
	return in
}

func (in *Input) notef(format string, args ...any) {
	in.Notes = append(in.Notes, fmt.Sprintf(format, args...))
}

// keyGaps counts the requests that lacked a rule's key, and remembers what became of them.
type keyGaps struct {
	missing  int64
	standing rules.Standing
}

func (g *keyGaps) add(m *rules.Match) {
	if m.KeyMissing && m.Standing != rules.Unlimited {
		g.missing, g.standing = g.missing+1, m.Standing
	}
}

// noteKey says that a key is not in the log, and what was done instead. sources
// are the parts of a request that the key is, or is looked up by.
func (in *Input) noteKey(subject string, sources []string, rule *rules.Rule, gaps keyGaps, matched int64, s *accesslog.Summary) {
	if gaps.missing == 0 {
		return
	}
	outcome := "counted by address instead"
	switch {
	case gaps.standing == rules.Skipped:
		outcome = "let through uncounted"
	case gaps.standing == rules.Keyless:
		outcome = "refused"
	case !s.Present["ip"] || slices.Equal(rule.KeyAttributes(), []string{"ip"}):
		outcome = "counted as one client"
	}
	key := Printable(strings.Join(rule.KeyAttributes(), ", "))
	if inTable := !slices.Equal(sources, rule.KeyAttributes()); inTable && absent(slices.Clone(sources), s) == "" {
		in.notef("%s (%s) was not found in its table for %s of %s, which were %s.", subject, key, humanize.Comma(gaps.missing), Count(matched, "request"), outcome)
	} else if gaps.missing == matched {
		in.notef("%s (%s) is not in the log, so all requests were %s. If a column holds it, pass --field key=COLUMN.", subject, Printable(strings.Join(sources, ", ")), outcome)
	} else {
		in.notef("%s (%s) is missing from %s of %s, which were %s.", subject, key, humanize.Comma(gaps.missing), Count(matched, "request"), outcome)
	}
}

// noteKeyColumn must precede any question to absent: the key column stands in for what a key's table is looked up by.
func noteKeyColumn(policy *rules.Set, s *accesslog.Summary) {
	for _, rule := range policy.Rules {
		for _, source := range policy.SourcesOf(rule.KeyAttributes()) {
			if s.Present["key"] && source != "ip" && !slices.Contains(rule.KeyAttributes(), source) {
				s.Present[source] = true
			}
		}
	}
}

// noteTables says which rows were used: a log does not tell what a table held at the time.
func (in *Input) noteTables(policy *rules.Set, s *accesslog.Summary) {
	for _, t := range policy.Tables() {
		rows := t.Status().Rows
		if name := absent(policy.SourcesOf([]string{t.By}), s); name != "" {
			in.notef("The table %s is looked up by %s, which is not in the log, so no request had a row. If a column holds it, pass --field %[2]s=COLUMN.", t.Name, name)
		} else if rows != nil {
			in.notef("The table %s was used as it is now (%s, version %s), for the whole log.", t.Name, Count(int64(rows.Len()), "row"), rows.Version)
		}
	}
}

// noteResolution warns if the log's timestamps are too coarse for a limit, which they are if a
// full counter drains within ten of their steps.
func (in *Input) noteResolution(subject string, s *accesslog.Summary, limits ...headgate.Limit) {
	if s.Resolution >= time.Second && slices.ContainsFunc(limits, func(l headgate.Limit) bool { return tooCoarse(s.Resolution, l) }) {
		step := "one-second"
		if s.Resolution > time.Second {
			step = "one-minute"
		}
		in.notef("The log's %s timestamps are too coarse for %s (%s): requests that were spread out seem to arrive at once, "+
			"so the refusals may be far off. Log times with milliseconds.", step, subject, limits[0].Rate())
	}
}

func tooCoarse(resolution time.Duration, limit headgate.Limit) bool {
	rate := limit.Rate()
	if rate.Units() == 0 || limit.Algorithm() == "fixed_window" && rate.Period()%resolution == 0 {
		return false
	}
	memory := rate.Period().Seconds() * float64(limit.Capacity()) / float64(rate.Units())
	return memory < 10*resolution.Seconds()
}

// absent returns those of the attributes for which the log has no value at all.
func absent(attributes []string, s *accesslog.Summary) string {
	attributes = slices.DeleteFunc(attributes, func(attribute string) bool {
		switch family, _, _ := strings.Cut(attribute, "."); family {
		case "path", "query":
			return s.Present["path"] || s.Present[attribute]
		case "bearer":
			return s.Present["header.authorization"] || s.Present[attribute]
		case "jwt":
			return s.Present[anyClaim] || s.Present[attribute]
		case "json", "form":
			return s.Present["body"] || s.Present[attribute]
		case "cookie":
			return s.Present["header.cookie"] || s.Present[attribute]
		}
		return s.Present[attribute]
	})
	return Printable(strings.Join(attributes, ", "))
}

// anyClaim is present in a log that has whole tokens.
const anyClaim = "jwt.*"

// noteTokens must precede any question to absent about a claim.
func (in *Input) noteTokens(policy *rules.Set, s *accesslog.Summary) {
	if source := policy.TokenSource(); source != "" && absent([]string{source}, s) == "" {
		s.Present[anyClaim] = true
		in.notef("Claims are read from any token in %s without checking its signature, since keys change. A forged token counts as a good one here.", Printable(source))
	}
}
