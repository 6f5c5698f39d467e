package rules

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/headgate/headgate/internal/algorithm"
	"github.com/headgate/headgate/internal/reqbody"
)

const monthly = "algorithm: fixed_window, rate: 10/month, "

// anchorIn reads "DAY HH:MM:SS", or the start of the problem.
func anchorIn(t testing.TB, unit algorithm.CalendarUnit, text string) string {
	zone, err := time.LoadLocation("Europe/Berlin")
	if err != nil {
		t.Fatal(err)
	}
	a, problem := parseAnchor(text, &algorithm.Calendar{Unit: unit, Zone: zone}, 0)
	if problem != 0 {
		return problem.String()
	}
	return fmt.Sprint(a.Days+1, " ", time.Unix(int64(a.Seconds), 0).UTC().Format(time.TimeOnly))
}

var anchorSpellings = map[string][]string{
	"15 00:00:00": {
		"15", " 15 ", "15th", "15.0", "2026-03-15", "2026-3-15", "2026/03/15", "2026.03.15", "20260315", "15.03.2026", "15.3.26", "15. 3. 2026", "15/03/2026",
		"3/15/2026", "3/15/26", "15-03-2026", "15 Mar 2026", "15-MAR-26", "March 15, 2026", "Sept. 15th 2026", "Sunday, March 15, 2026", "2026-Mar-15",
		"2026-03-15\r", "\u00a02026-03-15", "2026-03-15 00:00:00", "3/15/2026 12:00:00 AM", "2026-03-14T23:00:00Z",
	},
	"15 10:30:00": {
		"2026-03-15T10:30", "2026-03-15 10:30:00", "2026-03-15T09:30:00Z", "2026-03-15t09:30:00.123456z", "2026-03-15 09:30:00+00", "2026-03-15 09:30:00.5+00:00",
		"2026-03-15T04:30:00-0500", "2026-03-15T15:15:00+05:45", "2026-03-14T23:30:00-10:00", "2026-03-15 09:30:00 UTC", "2026-03-15 09:30:00 +0000 UTC",
		"2026-07-15T08:30:00Z", "Sun, 15 Mar 2026 09:30:00 GMT", "Sun Mar 15 2026 10:30:00 GMT+0100 (Central European Standard Time)",
		"2026-03-15T10:30:00+01:00[Europe/Berlin]", "3/15/2026 10:30\u202fAM", "March 15, 2026 at 10:30 am", "15.03.2026, 10:30",
		"1773567000", "1773567000.25", "1773567000000", "1773567000000000", "1773567000000000000",
	},
	"15 22:30:00": {"3/15/2026 10:30 PM"},
	"3 00:00:00":  {"03", "3rd", "3/3/2026", "03.04.2026"},
	"31 00:00:00": {"31", "2026-01-31"},
	"29 00:00:00": {"2024-02-29"},
	"1 09:00:00":  {"09:00"},
	"1 00:00:00":  {"", " ", "1", "NULL", `\N`, "n/a", "NaT", "0001-01-01T00:00:00Z"},
	"must be a date, a time or a day of the month": {
		"0", "32", "-5", "3.15", "2026", "2026-02-30", "2026-13-01", "2026-03", "13/13/2026", "0000-00-00", "2026-03-15T24:00:00Z", "2026-03-15 13:00 pm",
		"2026-03-15 10:30 +99:00", "09:00Z", "26-03-15", "tomorrow", "Monday", "15 Mars 2026", strings.Repeat("1", 200),
	},
	"does not show which number is the day": {"3/4/2026", "03-04-2026", "3/4/26 10:30"},
	"looks like a spreadsheet's number":     {"46096", "46096.4375"},
	"ends in a zone's abbreviation":         {"2026-03-15 10:30:00 CST"},
}

func TestAnchorsAreReadAsTablesHoldThem(t *testing.T) {
	for want, texts := range anchorSpellings {
		for _, text := range texts {
			if got := anchorIn(t, algorithm.Month, text); !strings.HasPrefix(got, want) {
				t.Errorf("%q: got %q, want %q", text, got, want)
			}
		}
	}
	for text, want := range map[string]string{
		"Wednesday": "3 00:00:00", "sun": "7 00:00:00", "2026-03-15": "7 00:00:00", "2026-03-15T23:30:00Z": "1 00:30:00", "3": "must be a date, a time or the name of a day",
	} {
		if got := anchorIn(t, algorithm.Week, text); !strings.HasPrefix(got, want) {
			t.Errorf("%q in a week: got %q, want %q", text, got, want)
		}
	}
}

func FuzzParseAnchor(f *testing.F) {
	for _, texts := range anchorSpellings {
		for _, text := range texts {
			f.Add(text)
		}
	}
	sets := []*Set{mustParse(f, rule(monthly+"anchor: attr.a")), mustParse(f, rule("algorithm: fixed_window, rate: 1/week, timezone: Pacific/Apia, anchor: attr.a"))}
	f.Fuzz(func(t *testing.T, text string) {
		for _, s := range sets {
			m := matchOne(t, s, &Request{Attrs: map[string]string{"a": text}})
			if err := m.Anchored().Validate(); err != nil || (m.Standing == Counted) != (m.Err == nil) {
				t.Errorf("%q: %v, %v, %v", text, m.Standing, m.Err, err)
			}
		}
	})
}

func TestMistakesInAQuota(t *testing.T) {
	for fields, want := range map[string]string{
		"rate: 1/s, anchor: attr.a":                            "anchor: needs algorithm: fixed_window, with a rate per week or month",
		"algorithm: fixed_window, rate: 1/day, anchor: attr.a": "anchor: needs algorithm: fixed_window, with a rate per week or month",
		monthly + "anchor: ip":                                 "anchor: must be an attribute that holds a date",
		monthly + "anchor: 2026-03-15":                         "anchor: unknown attribute",
		"algorithm: fixed_window, rate: 1/30d, meter: true":    "meter: needs algorithm: fixed_window, with a rate per day, week or month",
		monthly + "meter: monthly":                             "meter: must be",
		"algorithm: concurrency, max: 1, soft: true":           "soft: a concurrency limit has no overage",
		"algorithm: leaky_bucket, rate: 1/s, queue: 1, overrides: {match: {attr.a: b}, soft: true}": "overrides.soft: a leaky_bucket limit has no overage",
		monthly + "overrides: {match: {attr.a: b}, soft: true, unlimited: true}":                    "soft: has no effect beside unlimited",
	} {
		if problems := problemsOf(t, rule(fields)); len(problems) != 1 || !strings.Contains(problems[0].String(), want) {
			t.Errorf("%s: got %v, want %q", fields, problems, want)
		}
	}
	for fields, want := range map[string]string{
		"meter: true, mode: shadow":             "stops counting at its limit",
		"soft: true, block_for: 1h":             "never acts",
		"meter: true, mode: shadow, soft: true": "[]",
		"anchor: header.x-since":                "could shorten its own windows",
		"soft: true, cost: 11":                  "[]",
	} {
		if got := fmt.Sprint(mustParse(t, rule(monthly+fields)).Warnings); !strings.Contains(got, want) {
			t.Errorf("%s: warned %s, want %q", fields, got, want)
		}
	}
}

func TestAnOverrideKeepsOrSetsSoftness(t *testing.T) {
	s := mustParse(t, rule(monthly+"soft: true, overrides: [{match: {attr.plan: pro}, rate: 99/month}, {match: {attr.plan: trial}, soft: false}]"))
	for plan, want := range map[string]string{"": "10 true", "pro": "99 true", "trial": "10 false"} {
		m := matchOne(t, s, &Request{Attrs: map[string]string{"plan": plan}})
		if got := fmt.Sprint(m.Limit.Capacity(), " ", m.Limit.IsSoft()); got != want {
			t.Errorf("%q: got %s, want %s", plan, got, want)
		}
	}
}

func TestMeterKeyMasksOnlyWhatMayBeACredential(t *testing.T) {
	const secret = "sk_live_0123456789abcdef"
	long := strings.Repeat("é", 200)
	digest := func(text string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(text))) }
	r := request("GET /t/acme?k="+secret, "X-Key: "+secret, "Cookie: k="+secret, "Authorization: Bearer "+secret)
	r.IP, r.Attrs = ParseAddr("192.0.2.1"), map[string]string{"tenant": "Müller & Co", "odd": "a\nb", "long": long, "apiKey": secret, "token_owner": "ann"}
	r.Body = reqbody.Of("user[password]=" + secret + "&refresh_token=" + secret + "&user[name]=ann")
	for key, want := range map[string][2]string{
		"attr.tenant":                 {"Müller & Co", ""},
		"path.id":                     {"acme", ""},
		"ip":                          {"192.0.2.1", ""},
		"header.x-key":                {Mask(secret), digest(secret)},
		"query.k":                     {Mask(secret), digest(secret)},
		"cookie.k":                    {Mask(secret), digest(secret)},
		"[attr.tenant, header.x-key]": {"Müller & Co, " + Mask(secret), digest(secret)},
		"bearer":                      {Mask(secret), digest(secret)},
		`"form.user[password]"`:       {Mask(secret), digest(secret)},
		"form.refresh_token":          {Mask(secret), digest(secret)},
		"attr.apiKey":                 {Mask(secret), digest(secret)},
		`"form.user[name]"`:           {"ann", ""},
		"attr.token_owner":            {"ann", ""},
		"attr.odd":                    {`"a\nb"`, ""},
		"attr.long":                   {long[:maxMeteredPart] + "…", digest(long)},
		"attr.absent":                 {"192.0.2.1 (no key)", ""},
		"[]":                          {"(everybody)", ""},
	} {
		m := matchOne(t, mustParse(t, rule(monthly+`match: {path: "/t/{id}"}, key: `+key)), r)
		if name, digest := m.Rule.MeterKey(m.Key); [2]string{name, digest} != want {
			t.Errorf("%s: got %q and %q, want %q", key, name, digest, want)
		}
	}
}

// withCustomers loads a policy whose table has a row for each date, with the keys k0, k1 and so on.
func withCustomers(t *testing.T, key string, dates ...string) *Set {
	dir, rows := t.TempDir(), "api_key;tenant;Since\n"
	for i, date := range dates {
		rows += fmt.Sprintf("k%d;t%[1]d;%s\n", i, date)
	}
	if err := os.WriteFile(filepath.Join(dir, "c.csv"), []byte(rows), 0o600); err != nil {
		t.Fatal(err)
	}
	policy := "tables: {c: {file: c.csv, by: bearer, column: api_key}}\n" + rule(monthly+"anchor: table.c.since, key: "+key)
	s, err := Parse(filepath.Join(dir, "policy.yaml"), []byte(policy))
	if err == nil {
		err = s.LoadTables(t.Context(), TableOptions{})
	}
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func TestAColumnOfDatesIsReadInTheOrderThatItShows(t *testing.T) {
	const ambiguous = "line 2: since does not show which number is the day and which the month; write it as YYYY-MM-DD. Until then, "
	for _, c := range []struct {
		dates   []string
		day     int32
		warning string
	}{
		{[]string{"3/4/2026", "3/15/2026 9:30 AM", "2026-05-06", ""}, 4, ""},
		{[]string{"03-04-2026", "15-03-2026"}, 3, ""},
		{[]string{"3/4/2026", "3/3/2026"}, 1, ambiguous + "that key's windows follow the calendar"},
		{[]string{"3/4/2026", "3/15/2026", "15/3/2026", "5/6/2026"}, 1, ambiguous + "that key's and 1 more rows' windows"},
		{[]string{"9", "soon"}, 9, "line 3: since must be a date"},
	} {
		s := withCustomers(t, "table.c.tenant", c.dates...)
		m, warnings := matchOne(t, s, request("GET /", "Authorization: Bearer k0")), s.TableWarnings()
		if m.Standing != Counted || m.anchor.Days+1 != c.day || len(warnings) != min(len(c.warning), 1) || !strings.Contains(fmt.Sprint(warnings), c.warning) {
			t.Errorf("%q: %v on day %d, with warnings %v", c.dates, m.Standing, m.anchor.Days+1, warnings)
		}
	}
}

func TestATablesCellIsMaskedOnlyIfItIsTheCredential(t *testing.T) {
	for key, want := range map[string]string{"table.c.tenant": "t0", "table.c.apikey": Mask("k0")} {
		m := matchOne(t, withCustomers(t, key, "1"), request("GET /", "Authorization: Bearer k0"))
		if name, _ := m.Rule.MeterKey(m.Key); name != want {
			t.Errorf("%s: got %q, want %q", key, name, want)
		}
	}
}
