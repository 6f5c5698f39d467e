package rules

import (
	"cmp"
	"errors"
	"math/big"
	"regexp"
	"strings"
)

// A weightedSum is a cost in the form of a map: each amount times its weight. The
// arithmetic is exact, and the sum is rounded up once.
type weightedSum []product

// A product is one term of the sum.
type product struct{ amount, weight quantity }

// A quantity is one number that may go by several names, as in "a | b | 4096".
type quantity struct {
	sources []source
	// fallback stands if no source is present. It may be nil.
	fallback *big.Rat
	text     string
}

// A source is an attribute of the request, a header of the response, or else a
// member of the response's body.
type source struct {
	attribute *attribute
	header    string
	// member is a position in [Set.ResponsePaths].
	member int
	// wholeOnly is set for a header in a plain list, which never took a fraction.
	wholeOnly bool
}

func (s *source) inResponse() bool { return s.attribute == nil }
func (s *source) inBody() bool     { return s.attribute == nil && s.header == "" }

func (s *source) inRequestBody() bool {
	return s.attribute != nil && s.attribute.kind == attrJSON
}

// A reading is what a source holds.
type reading struct {
	// number is nil if the source is absent or unreadable.
	number     *big.Rat
	unreadable bool
	// document orders the members of a response's body.
	document int
	from     *source
}

func readingOf(s *source, text string) reading {
	number := parseDecimal(text)
	if _, whole := ParseCost(text); s.wholeOnly && !whole {
		number = nil
	}
	return reading{number: number, unreadable: number == nil, from: s}
}

// The exponent is short, so that a short text cannot stand for a huge number.
var decimalSyntax = regexp.MustCompile(`^\+?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,2})?$`)

var (
	one     = big.NewRat(1, 1)
	maxCost = big.NewRat(MaxCost, 1)
)

// parseDecimal reads a number from 0 to MaxCost, such as 2.5 or 3e-6, or returns nil.
func parseDecimal(text string) *big.Rat {
	if text = strings.TrimSpace(text); len(text) > longestCost || !decimalSyntax.MatchString(text) {
		return nil
	}
	if number, ok := new(big.Rat).SetString(text); ok && number.Cmp(maxCost) <= 0 {
		return number
	}
	return nil
}

// asAmount reads the quantity as an amount. A value in the response wins over one in the
// request, and a later value in a stream over an earlier one. Otherwise the first name
// wins. The exception is two members of the request's body, of which the larger wins,
// because the client may send both and the upstream may obey either.
func (q *quantity) asAmount(read func(*source) reading) reading {
	var reported, asked reading
	for i := range q.sources {
		s := &q.sources[i]
		switch r := read(s); {
		case r.from == nil:
		case s.inResponse():
			if reported.from == nil || reported.document > 0 && r.document > reported.document {
				reported = r
			}
		case r.number != nil && r.number.Cmp(one) < 0 && s.inRequestBody() && q.hasDefault():
			// Some servers read "max_tokens": 0 as if it had been left out.
		case asked.from == nil:
			asked = r
		case !asked.unreadable && asked.from.inRequestBody() && s.inRequestBody() && (r.unreadable || r.number.Cmp(asked.number) > 0):
			asked = r
		}
	}
	return cmp.Or(reported, asked, reading{number: q.fallback})
}

// hasDefault reports whether the quantity ends in something that the request's body does not decide.
func (q *quantity) hasDefault() bool {
	return q.fallback != nil || !q.sources[len(q.sources)-1].inRequestBody()
}

// asWeight reads the first of the quantity's names that is present.
func (q *quantity) asWeight(read func(*source) reading) reading {
	for i := range q.sources {
		if r := read(&q.sources[i]); r.from != nil {
			return r
		}
	}
	return reading{number: q.fallback}
}

// A total is a weightedSum, as far as it could be worked out.
type total struct {
	// cost is the sum of the terms that are whole. It is at most MaxCost+1.
	cost int64
	// found reports that some amount had a value, and reported that the response gave one.
	found, reported bool
	// lacks reports an amount that had none.
	lacks bool
	// unreadable is a source of an amount that holds no valid number.
	unreadable *source
	// unpriced is a weight that is needed, and is absent or holds no valid number.
	unpriced *quantity
}

func (w weightedSum) add(read func(*source) reading) (t total) {
	var sum, part big.Rat
	for i := range w {
		amount := w[i].amount.asAmount(read)
		if amount.unreadable {
			t.unreadable = amount.from
		}
		if amount.number == nil {
			t.lacks = true
			continue
		}
		t.found, t.reported = true, t.reported || amount.from != nil && amount.from.inResponse()
		if weight := w[i].weight.asWeight(read); weight.number != nil {
			sum.Add(&sum, part.Mul(amount.number, weight.number))
		} else if amount.number.Sign() > 0 {
			t.unpriced = &w[i].weight
		}
	}
	if sum.Cmp(maxCost) > 0 {
		t.cost = MaxCost + 1
		return t
	}
	whole, rest := new(big.Int).QuoRem(sum.Num(), sum.Denom(), new(big.Int))
	t.cost = whole.Int64() + int64(rest.Sign())
	return t
}

// sources yields every source of every amount and weight.
func (w weightedSum) sources(yield func(*source) bool) {
	for i := range w {
		for _, q := range [...]*quantity{&w[i].amount, &w[i].weight} {
			for j := range q.sources {
				if !yield(&q.sources[j]) {
					return
				}
			}
		}
	}
}

// terms writes each like "(json.max_tokens | 4096) × table.price.output".
func (w weightedSum) terms() []string {
	operand := func(q *quantity) string {
		if strings.Contains(q.text, " | ") {
			return "(" + q.text + ")"
		}
		return q.text
	}
	terms := make([]string, len(w))
	for i := range w {
		if terms[i] = operand(&w[i].amount); w[i].weight.text != "1" {
			terms[i] += " × " + operand(&w[i].weight)
		}
	}
	return terms
}

// readSource reads a source that is an attribute.
func (v *Attributes) readSource(s *source) reading {
	switch value := v.get(s.attribute); {
	case value.err != nil:
		return reading{unreadable: true, from: s}
	case value.first == "":
		return reading{}
	default:
		return readingOf(s, value.first)
	}
}

// readWeightedCost sets the cost of a rule whose cost is a weightedSum.
func (m *Match) readWeightedCost(v *Attributes) {
	sum := m.Rule.cost.weighted
	for s := range sum.sources {
		if _, ok := m.read(v, s.attribute); !ok {
			return
		}
	}
	var fault *RequestError
	switch t := sum.add(v.readSource); {
	case t.unreadable != nil:
		fault = &RequestError{t.unreadable.attribute.text, "must be a number from 0 to 10^15"}
	case t.cost > MaxCost:
		fault = &RequestError{"cost", "comes to more than 10^15 under the limit " + m.Rule.Name}
	case t.unpriced != nil && !v.request.isPreflight():
		m.Cost, fault = max(t.cost, 1), &RequestError{t.unpriced.text, noPrice}
	case t.unpriced != nil || !t.found:
		m.Cost = max(t.cost, 1) // leaving the cost out must not make a request free
	default:
		m.Cost = t.cost
	}
	if fault != nil {
		m.Standing, m.Err = Malformed, fault
	}
}

const noPrice = "has no number for this request, which therefore has no price"

// AllowUnpriced counts a request that is malformed only for want of a weight, at
// the part of its cost that is known. It is for a caller that charges nothing, or
// that gives the cost itself, and so need not name a model.
func (m *Match) AllowUnpriced() {
	if fault, ok := errors.AsType[*RequestError](m.Err); ok && fault.Problem == noPrice {
		m.Standing, m.Err = m.ifPriced, nil
	}
}
