package rules

import (
	"net/http"
	"slices"
	"time"

	"github.com/headgate/headgate/internal/bodyscan"
)

// responseReading is the part of a Set that serves cost_from_response.
type responseReading struct {
	// ResponsePaths lists every response.json.PATH of the policy.
	ResponsePaths bodyscan.Paths
	// ReadAfterHangup is how long a body that holds a cost is still read once its client has gone.
	ReadAfterHangup time.Duration
}

// ResponseCost is a rule's cost_from_response.
type ResponseCost struct {
	// ReadsBody reports that it names a response.json.PATH.
	ReadsBody bool

	sum          weightedSum
	readsRequest bool
}

// Terms writes each term of the sum, for a report. A nil ResponseCost has none.
func (c *ResponseCost) Terms() []string {
	if c == nil {
		return nil
	}
	return c.sum.terms()
}

// Prices holds what cost_from_response reads from one request, such as the price of
// its model. They are noted when the request is decided, so a table that is reloaded
// during a stream does not change them.
type Prices struct{ readings map[*source]reading }

// checkPrices refuses a request whose prices cannot be known, as when it names two models.
// Otherwise it would be charged only its estimate.
func (m *Match) checkPrices(v *Attributes) {
	for s := range m.Rule.CostFromResponse.sum.sources {
		if !s.inResponse() {
			if _, ok := m.read(v, s.attribute); !ok {
				return
			}
		}
	}
}

// NotePrices adds to p what the rule will need once the response has ended.
func (v *Attributes) NotePrices(rule *Rule, p *Prices) {
	if rule.CostFromResponse == nil || !rule.CostFromResponse.readsRequest {
		return
	}
	if p.readings == nil {
		p.readings = map[*source]reading{}
	}
	rule.match.covers(v) // for path.NAME
	for s := range rule.CostFromResponse.sum.sources {
		if !s.inResponse() {
			p.readings[s] = v.readSource(s)
		}
	}
}

// A Response holds the parts of an HTTP response that a cost is read from.
type Response struct {
	// Header holds the headers, and the trailers with or without [http.TrailerPrefix].
	Header http.Header
	// Body is the zero value if the body was not read.
	Body bodyscan.Result
	// ClientGone reports that the client left, so that trailers may never have been sent.
	ClientGone bool
}

// Why a response gave no final cost.
const (
	UsageAbsent     = "absent"
	UsageUnreadable = "unreadable"
	UsageCutShort   = "cut_short"
	UsageUnpriced   = "no_price"
)

// UsageGaps lists those reasons.
var UsageGaps = []string{UsageAbsent, UsageUnreadable, UsageCutShort, UsageUnpriced}

// Final returns the cost that a response reports. If it does not report all of it,
// gap is one of [UsageGaps], and the cost is never less than the estimate.
func (c *ResponseCost) Final(estimate int64, prices Prices, response *Response) (cost int64, gap string) {
	t := c.sum.add(func(s *source) reading {
		if s.inResponse() {
			return response.read(s)
		}
		return prices.readings[s]
	})
	switch cost = min(t.cost, MaxCost); {
	case t.unreadable != nil, c.ReadsBody && response.Body.Undecodable:
		if gap = UsageUnreadable; t.unreadable != nil && t.unreadable.wholeOnly {
			return estimate, gap
		}
	case c.ReadsBody && response.Body.Truncated, !c.ReadsBody && response.ClientGone && t.lacks:
		gap = UsageCutShort
	case !t.reported:
		gap = UsageAbsent
	case t.unpriced != nil:
		gap = UsageUnpriced
	default:
		return cost, ""
	}
	return max(cost, estimate), gap
}

func (r *Response) read(s *source) reading {
	if !s.inBody() {
		// A trailer wins over a header.
		if values := slices.Concat(r.Header[s.header], r.Header[http.TrailerPrefix+s.header]); len(values) > 0 {
			return readingOf(s, values[len(values)-1])
		}
		return reading{}
	}
	if s.member >= len(r.Body.Values) || r.Body.Values[s.member].Document == 0 {
		return reading{}
	}
	value := r.Body.Values[s.member]
	found := readingOf(s, string(value.Text))
	found.document = value.Document
	return found
}

// ReadsResponseBody reports whether the rule's final cost is in the response's body.
func (r *Rule) ReadsResponseBody() bool {
	return r.CostFromResponse != nil && r.CostFromResponse.ReadsBody
}
