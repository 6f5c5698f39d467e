// Package replay runs logged requests through the production engine, on the
// logs' own clock: through a policy ([Run]), or through all five algorithms
// side by side ([Compare]).
package replay

import (
	"context"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/accesslog"
	"github.com/headgate/headgate/internal/reqbody"
	"github.com/headgate/headgate/internal/rules"
)

// Logs names the logs to read, and how.
type Logs struct {
	Paths []string
	// Options is passed to the reader, with Extra set to what the rules need.
	Options accesslog.Options
}

// Options says how much of a result to keep.
type Options struct {
	// Top is how many of the most refused keys to list; 0 lists all.
	Top int
	// ShowKeys leaves keys that are not addresses unmasked.
	ShowKeys bool
	// Charts has timelines collected.
	Charts bool
	// Policy and OldPolicy are what a replay's result calls its policies.
	Policy, OldPolicy string
}

// A Clock is the time of the request in hand.
type Clock struct{ micros atomic.Int64 }

// Set moves the clock to a time in microseconds since the epoch.
func (c *Clock) Set(micros int64) { c.micros.Store(micros) }

// NewLimiter returns a limiter that runs on the clock. It has no memory cap to
// speak of, because an eviction would make the result depend on chance.
func (c *Clock) NewLimiter() *headgate.Limiter {
	return headgate.New(headgate.Config{
		Clock:     func() time.Time { return time.UnixMicro(c.micros.Load()) },
		MaxMemory: 1 << 40,
	})
}

// The extras that are always read.
const (
	keyColumn = iota
	costColumn
)

// A describer turns records into requests, with the attributes that some policies look at.
type describer struct {
	fields accesslog.Fields
	extras []accesslog.Extra
	places []place // one for each extra
	// keyIsClient uses the log's key column in place of the address. It is set when the rules count
	// only by address.
	keyIsClient bool
	// namedByAddress is set once an address has named a sender.
	namedByAddress bool

	request rules.Request
	cost    int64
}

// A place is where in a request an extra belongs.
type place struct {
	attribute    string
	family, name string
	isKey        bool // of some rule, so the key column may stand in for it
	namedSender  bool
}

func newDescriber(fields accesslog.Fields, policies ...*rules.Set) *describer {
	d := &describer{
		fields:  fields,
		extras:  []accesslog.Extra{keyColumn: {Name: "key"}, costColumn: {Name: "cost", Number: true}},
		places:  make([]place, 2),
		request: rules.Request{Header: http.Header{}, Attrs: map[string]string{}, Logged: &rules.Logged{Values: map[string]string{}}},
	}
	index := map[string]int{}
	// These two tell a CORS preflight, which has a counter of its own.
	d.want(index, false, false, "header.origin", "header.access-control-request-method")
	for _, policy := range policies {
		if header := policy.ClientIPHeader(); header != "" {
			d.want(index, false, false, "header."+strings.ToLower(header))
		}
		if source := policy.TokenSource(); source != "" {
			d.want(index, false, false, source)
		}
		d.want(index, false, false, policy.TableSources()...)
		for _, rule := range policy.Rules {
			d.want(index, false, false, rule.MatchAttributes()...)
			d.want(index, false, false, append(rule.NumberAttributes(), rule.FairBy())...)
			d.want(index, true, false, policy.SourcesOf(rule.KeyAttributes())...)
			d.want(index, false, true, rule.CostAttributes()...)
			if anchor := rule.AnchorAttribute(); anchor != "" {
				d.want(index, false, false, anchor)
			}
		}
	}
	d.keyIsClient = len(fields["key"]) > 0 && !slices.ContainsFunc(d.places, func(p place) bool { return p.isKey })
	return d
}

func (d *describer) want(index map[string]int, isKey, isCost bool, attributes ...string) {
	for _, attribute := range attributes {
		family, name, _ := strings.Cut(attribute, ".")
		switch family {
		case "ip", "method", "host", "path", "table":
			continue
		case "bearer":
			d.want(index, false, false, "header.authorization")
		case "json", "form":
			d.want(index, false, false, "body")
		case "header":
			name = http.CanonicalHeaderKey(name)
		case "cookie":
			d.want(index, false, false, "header.cookie")
		}
		i, known := index[attribute]
		if !known {
			i, index[attribute] = len(d.extras), len(d.extras)
			d.extras, d.places = append(d.extras, accesslog.Extra{Name: attribute}), append(d.places, place{attribute: attribute, family: family, name: name})
		}
		d.places[i].isKey = d.places[i].isKey || isKey
		d.extras[i].Number = d.extras[i].Number || isCost
	}
}

func (d *describer) read(ctx context.Context, logs Logs, visit func(*accesslog.Record) error) (*accesslog.Summary, error) {
	logs.Options.Extra = d.extras
	return accesslog.Read(ctx, logs.Paths, logs.Options, visit)
}

// describe returns the request as a policy sees it. It is valid until the next call.
func (d *describer) describe(record *accesslog.Record, policy *rules.Set) *rules.Request {
	r := &d.request
	if r.Body = nil; len(r.Header)+len(r.Attrs)+len(r.Logged.Values) > 0 {
		clear(r.Logged.Values)
		clear(r.Header)
		clear(r.Attrs)
	}
	r.Method, r.Host, r.Cost = record.Method, record.Host, nil
	r.Logged.At = time.UnixMicro(record.Micros)
	r.SetTarget(record.Target)
	if cost := record.Extra[costColumn]; cost != "" {
		d.cost, _ = strconv.ParseInt(cost, 10, 64) // the reader wrote these digits
		r.Cost = &d.cost
	}

	key := record.Extra[keyColumn]
	for i, p := range d.places {
		value := record.Extra[i]
		if value == "" && p.isKey && !hasValue(r, p) {
			value = key
		}
		if value != "" {
			setValue(r, p, value)
		}
	}
	if r.Client = record.IP; r.Client == "" || d.keyIsClient {
		r.Client = key
	}
	r.IP = policy.ClientIP(r.Client, r.Header)
	return r
}

// hasValue reports whether the query or the Cookie header holds what no column of its own does.
func hasValue(r *rules.Request, p place) bool {
	switch p.family {
	case "query":
		return strings.Contains("&"+r.Query, "&"+url.QueryEscape(p.name)+"=")
	case "cookie":
		return len((&http.Request{Header: r.Header}).CookiesNamed(p.name)) > 0
	case "bearer", "jwt":
		return r.Header["Authorization"] != nil
	case "json", "form":
		return r.Body != nil
	}
	return false
}

func setValue(r *rules.Request, p place, value string) {
	switch {
	case p.family == "header":
		r.Header[p.name] = []string{value}
	case p.family == "attr":
		r.Attrs[p.name] = value
	case p.family == "body":
		r.Body = reqbody.Of(value)
	case p.family != "query" && p.family != "cookie":
		r.Logged.Values[p.attribute] = value
	case hasValue(r, p):
	case p.family == "query":
		r.Query += "&" + url.QueryEscape(p.name) + "=" + url.QueryEscape(value)
	case p.family == "cookie":
		r.Header.Add("Cookie", p.name+"="+url.QueryEscape(value))
	}
}
