package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/headgate/headgate/internal/engine"
	"github.com/headgate/headgate/internal/httpgate"
	"github.com/headgate/headgate/internal/meter"
	"github.com/headgate/headgate/internal/ops"
	"github.com/headgate/headgate/internal/rules"
)

const (
	// noteHeader carries a report's notes, for which a CSV file has no place.
	noteHeader   = "X-Headgate-Note"
	maxTopTotals = 1000
)

// UsageReport answers /v1/usage. Its fields are written in this order.
type UsageReport struct {
	UsageHeading
	Totals []KeyTotal `json:"totals"`
	UsageSummary
}

// UsageHeading says what a report is of.
type UsageHeading struct {
	Rule   string `json:"rule"`
	Window string `json:"window"`
	// Notes say what the totals may lack.
	Notes []string `json:"notes"`
}

// UsageSummary adds up every total that was asked for, even if only the top ones are listed.
type UsageSummary struct {
	Count   int64 `json:"count"`
	Used    int64 `json:"used"`
	Overage int64 `json:"overage"`
}

// KeyTotal is what one key used in one window.
type KeyTotal struct {
	Key string `json:"key"`
	// SHA256 is set if Key is masked or cut short.
	SHA256 string    `json:"sha256,omitempty"`
	Start  time.Time `json:"window_start"`
	End    time.Time `json:"window_end"`
	Used   int64     `json:"used"`
	// Limit is the key's at its last request in the window, or nil if it had none.
	Limit   *int64 `json:"limit"`
	Overage int64  `json:"overage"`
}

var windowNames = map[string]meter.Windows{"current": meter.Current, "previous": meter.Previous, "all": meter.All}

type usageQuery struct {
	meter.Query
	heading  UsageHeading
	contains string
	top      int
	csv      bool
}

func (a *api) readUsageQuery(values url.Values) (q usageQuery, err error) {
	for _, name := range slices.Sorted(maps.Keys(values)) {
		if !slices.Contains([]string{"rule", "window", "format", "top", "contains"}, name) {
			return q, bad("query", "has the unknown parameter %.130q; expected rule, window, format, top, contains", name)
		}
	}
	rule, err := a.meteredRule(values.Get("rule"))
	if err != nil {
		return q, err
	}
	q.heading = UsageHeading{Rule: rule.Name, Window: cmp.Or(values.Get("window"), "current")}
	q.Series, q.contains, q.csv = engine.SeriesOf(rule.Limit), strings.ToLower(values.Get("contains")), values.Get("format") == "csv"
	_, q.Zone = rule.Limit.Rate().Calendar()
	var known bool
	if q.Windows, known = windowNames[q.heading.Window]; !known {
		return q, bad("window", "must be current, previous or all")
	}
	if !q.csv && cmp.Or(values.Get("format"), "json") != "json" {
		return q, bad("format", "must be json or csv")
	}
	if values.Has("top") {
		if q.top, err = strconv.Atoi(values.Get("top")); err != nil || q.top < 1 || q.top > maxTopTotals {
			return q, bad("top", "must be from 1 to %d", maxTopTotals)
		}
	}
	return q, nil
}

func (a *api) meteredRule(name string) (*rules.Rule, error) {
	set := a.Engine.Policy()
	if name == "" {
		var metered []string
		for _, rule := range set.Rules {
			if rule.Metered() && len(metered) < mostNamed {
				metered = append(metered, rule.Name)
			}
		}
		return nil, bad("rule", "is required; the rules with meter: true are %s", cmp.Or(strings.Join(metered, ", "), "none"))
	}
	rule, err := set.Find(name)
	if err == nil && !rule.Metered() {
		err = bad("rule", "%s keeps no totals; give it meter: true in the policy", rule.Name)
	}
	return rule, err
}

// usage streams its answer. If the store fails halfway it cuts the connection, so that
// no client takes a part of the totals for all of them.
func (a *api) usage(w http.ResponseWriter, r *http.Request) {
	q, err := a.readUsageQuery(r.URL.Query())
	if err != nil {
		a.respond(w, nil, err)
		return
	}
	q.heading.Notes = a.usageNotes(r.Context())
	out := &usageWriter{response: w, heading: q.heading, csv: q.csv}
	summary, err := a.readTotals(r.Context(), &q, out.write)
	switch {
	case err == nil:
		out.finish(summary)
	case out.started():
		a.faults.Warn("an export of totals was cut short", "rule", q.heading.Rule, "error", err)
		panic(http.ErrAbortHandler)
	default:
		httpgate.WriteProblem(w, http.StatusServiceUnavailable, a.storeName().in("{store} did not give the totals, so there are none to show: ")+err.Error())
	}
}

var errClientLeft = errors.New("the client stopped reading")

// readTotals passes on each total that the query asks for, as it is read, or else the top ones at the end.
func (a *api) readTotals(ctx context.Context, q *usageQuery, write func(*KeyTotal) bool) (summary UsageSummary, err error) {
	var top []KeyTotal
	keepTop := func() {
		slices.SortFunc(top, byUse)
		top = top[:min(len(top), q.top)]
	}
	reading := true
	err = meter.Of(a.Engine.Limiter()).Read(ctx, q.Query, func(t meter.Total) bool {
		if q.contains != "" && !strings.Contains(strings.ToLower(t.Name), q.contains) && !strings.HasPrefix(t.Digest, q.contains) {
			return true
		}
		total := keyTotalOf(&t, q.Zone)
		summary.add(&total)
		if q.top == 0 {
			reading = write(&total)
		} else if top = append(top, total); len(top) == 2*maxTopTotals {
			keepTop()
		}
		return reading
	})
	keepTop()
	for i := 0; err == nil && reading && i < len(top); i++ {
		reading = write(&top[i])
	}
	if !reading {
		err = errClientLeft
	}
	return summary, err
}

func keyTotalOf(t *meter.Total, zone *time.Location) KeyTotal {
	total := KeyTotal{Key: t.Name, SHA256: t.Digest, Start: time.UnixMicro(t.Window.Start).In(zone), End: time.UnixMicro(t.Window.End).In(zone), Used: t.Used}
	if t.Limit < rules.MaxCost {
		total.Limit, total.Overage = new(t.Limit), max(t.Used-t.Limit, 0)
	}
	return total
}

func byUse(a, b KeyTotal) int {
	return cmp.Or(cmp.Compare(b.Used, a.Used), cmp.Compare(a.Key, b.Key), cmp.Compare(a.SHA256, b.SHA256), a.End.Compare(b.End))
}

func (s *UsageSummary) add(t *KeyTotal) {
	s.Count++
	s.Used += min(t.Used, math.MaxInt64-s.Used)
	s.Overage += min(t.Overage, math.MaxInt64-s.Overage)
}

// usageNotes says why the totals may be short.
func (a *api) usageNotes(ctx context.Context) []string {
	notes := []string{}
	switch a.scopeOf() {
	case Local:
		notes = append(notes, "This node has no store, so these are its own totals since it started, and they end when it stops.")
	case Unsaved:
		notes = append(notes, "This node cannot write to its state directory, so a restart would lose the latest of these totals.")
	}
	if nodes, err := a.Agent.Nodes(ctx); err == nil && len(nodes) > 1 {
		others := slices.DeleteFunc(nodes[1:], func(n ops.Node) bool { return !n.Silent && !n.Degraded })
		if len(others) > 0 {
			notes = append(notes, a.storeName().in(fmt.Sprintf("Other nodes have lost touch with {store} (%d of %d), so these totals may lack what they have admitted since.", len(others), len(nodes))))
		}
	}
	if dropped := meter.Of(a.Engine.Limiter()).Stats().Dropped; dropped > 0 {
		notes = append(notes, fmt.Sprintf("This node had no memory for %d charges or sums, so some totals are short or missing.", dropped))
	}
	return notes
}
