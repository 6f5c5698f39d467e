package rules

import (
	"fmt"
	"math/big"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/headgate/headgate/internal/bodyscan"
	"github.com/headgate/headgate/internal/reqbody"
	"github.com/headgate/headgate/internal/testenv"
)

func TestWeightedEstimates(t *testing.T) {
	for _, c := range []struct{ cost, query, want string }{
		{"{query.a: 2.5, query.b: 10}", "a=41&b=7", "173"},
		{"{query.a: 0.1, query.b: 0.1}", "a=1&b=29", "3"}, // 3.0000000000000004 in floating point
		{"{query.a: 0.4, query.b: 0.4}", "a=1&b=1", "1"},  // rounded once
		{"{query.a: 3e-6}", "a=1e6", "3"},
		{"{query.a: 1}", "a=999999999999999.01", "1000000000000000"},
		{"{1_000: 0.5, query.a: 1}", "", "500"},
		{"{query.a: 2}", "", "1"},
		{"{query.a: 2}", "a=0", "0"},
		{"{query.a | query.b | 4096: 1}", "", "4096"},
		{"{query.a|query.b|4096: 1}", "b=7", "7"},
		{"{query.a | query.b | 4096: 1}", "a=1&b=900", "1"},
		{"query.a | 4096", "", "4096"},
		{"[5, query.a | 10]", "a=2", "7"},
		{"query.a|b", "a|b=3", "3"},
		{"{query.a: query.p | query.q | 100}", "a=2&p=1&q=50", "2"},
		{"{query.a: query.p | 100}", "a=2", "200"},
		{"{query.a: query.p, query.b: 1}", "a=0&b=2", "2"},
		{"{query.a: query.p}", "a=2", "query.p: " + noPrice},
		{"{query.a: query.p | 1}", "a=2&p=$3", "query.p | 1: " + noPrice},
		{"{query.a: query.p}", "a=2&p=-1", "query.p: " + noPrice},
		{"{query.a | 9: 1}", "a=-1", "query.a: must be a number from 0 to 10^15"},
		{"{query.a | query.b: 1}", "a=NaN&b=1", "query.a: must be a number from 0 to 10^15"},
		{"{query.a | query.b: 1}", "b=1/3", "query.b: must be a number from 0 to 10^15"},
		{"{query.a: 1}", "a=0x10", "query.a: must be a number from 0 to 10^15"},
		{"{query.a: 1}", "a=1e999999999", "query.a: must be a number from 0 to 10^15"},
		{"{query.a: 1}", "a=1&a=900", "query.a: is repeated with different values"},
		{"{query.a: 1e15}", "a=1e15", "cost: comes to more than 10^15 under the limit a"},
	} {
		m := matchOne(t, mustParse(t, "rules: [{name: a, rate: 1/s, cost: "+c.cost+"}]"), request("POST /?"+c.query))
		got := fmt.Sprint(m.Cost)
		if m.Standing == Malformed {
			got = m.Err.Error()
		}
		if got != c.want {
			t.Errorf("%s of %q: got %s, want %s", c.cost, c.query, got, c.want)
		}
	}
}

func TestEstimatesFromTheBody(t *testing.T) {
	s := mustParse(t, `rules: [{name: a, rate: 1/s, cost: json.max_tokens | json.max_output | query.most | 4096, cost_from_response: {x-used: json.price}}]`)
	for body, want := range map[string]string{
		`{"max_tokens": 100}`:                    "100",
		`{"max_tokens": 1e2, "max_output": 900}`: "900",
		`{"max_tokens": "100", "max_output": 1}`: "100",
		`{}`:                                     "500",
		`{"max_tokens": null}`:                   "500",
		`{"max_tokens": 0}`:                      "500",
		`{"max_tokens": 0.5}`:                    "500",
		`{"max_tokens": -1}`:                     "malformed",
		`{"max_tokens": 1, "max_output": -1}`:    "malformed",
		`{"max_tokens": "inf"}`:                  "malformed",
		`{"max_tokens": true}`:                   "malformed",
		`{"max_tokens": {}}`:                     "malformed",
		`{"max_tokens": 1e400}`:                  "malformed",
		`{"max_tokens": 1, "max_tokens": 900}`:   "malformed",
		`{"price": 1, "price": 900}`:             "malformed",
	} {
		r := request("POST /?most=500")
		r.Body = reqbody.Stream(httptest.NewRequest(http.MethodPost, "/", strings.NewReader(body)))
		m := matchOne(t, s, r)
		r.Body.Release()
		if got := fmt.Sprint(m.Cost); (m.Standing != Counted || got != want) && m.Standing.String() != want {
			t.Errorf("%s: %v at %s, want %s", body, m.Standing, got, want)
		}
	}
}

func TestTheManualsWeightedCost(t *testing.T) {
	s := mustParse(t, testenv.Example(t, "docs/costs.md", "policy"))
	r := request("POST /")
	r.Body = reqbody.Stream(httptest.NewRequest(http.MethodPost, "/", strings.NewReader(fmt.Sprintf("%-200s", `{"max_tokens": 100}`))))
	defer r.Body.Release()
	scanner := bodyscan.New(&s.ResponsePaths, "", "")
	scanner.Scan([]byte(`{"usage": {"prompt_tokens": 41, "completion_tokens": 7}}`))
	estimate := matchOne(t, s, r).Cost
	if final, _ := s.Rules[0].CostFromResponse.Final(estimate, Prices{}, &Response{Body: scanner.Close()}); estimate != 1125 || final != 173 {
		t.Errorf("the estimate is %d, and the final cost %d", estimate, final)
	}
}

func TestWhatNeedsNoPrice(t *testing.T) {
	s := mustParse(t, "rules: [{name: a, rate: 9/s, cost: {query.a | 5: query.p}}]")
	if m := matchOne(t, s, request("OPTIONS /", "Origin: https://a.example", "Access-Control-Request-Method: POST")); m.Standing != Counted || m.Cost != 1 {
		t.Errorf("a preflight: %+v", m)
	}
	if m, err := s.MatchKey("a", nil, &Request{Cost: new(int64(7))}); err != nil || m.Standing != Counted || m.Cost != 7 {
		t.Errorf("a cost that is given: %+v, %v", m, err)
	}
}

func TestTheWeightedSumIsExact(t *testing.T) {
	s := mustParse(t, "rules: [{name: a, rate: 1/s, cost: {attr.a: attr.p, attr.b: attr.q}}]")
	rapid.Check(t, func(t *rapid.T) {
		attrs, millionths := map[string]string{}, int64(0)
		for _, names := range [][2]string{{"a", "p"}, {"b", "q"}} {
			amount, price := rapid.Int64Range(0, 1e9).Draw(t, "amount"), rapid.Int64Range(0, 1e9).Draw(t, "price")
			attrs[names[0]], attrs[names[1]] = fmt.Sprint(amount), fmt.Sprintf("%d.%06d", price/1e6, price%1e6)
			millionths += amount * price
		}
		if got, want := s.Match(&Request{Attrs: attrs}, nil)[0].Cost, (millionths+999_999)/1e6; got != want {
			t.Fatalf("%v: got %d, want %d", attrs, got, want)
		}
	})
}

func TestFinalCosts(t *testing.T) {
	const estimate = 100
	const inAndOut = "{response.json.start.in | response.json.in: query.p, response.json.start.out | response.json.out: 10}"
	for _, c := range []struct{ sum, query, body, want string }{
		{inAndOut, "p=0.5", `{"in": 3, "out": 2}`, "22"},
		{inAndOut, "p=2", `{"in": 3}`, "6"},
		{inAndOut, "p=2", `{"start": {"in": 3, "out": 1}} {"in": 3, "out": 2}`, "26"},
		{inAndOut, "p=2", `{"out": 9} {"start": {"out": 2}}`, "20"},
		{inAndOut, "p=2", `{"out": 9, "start": {"out": 2}}`, "20"},
		{inAndOut, "p=2", `{"in": 0, "out": 0}`, "0"},
		{inAndOut, "p=2", `{"in": 1e15}`, "1000000000000000"},
		{inAndOut, "p=2", `{"in": null}`, "100 absent"},
		{inAndOut, "p=2", `{"in": -3, "out": 2}`, "100 unreadable"},
		{inAndOut, "p=2", `{"in": 3, "out": 2, "text": "`, "100 cut_short"},
		{inAndOut, "p=2", `{"in": 300, "text": "`, "600 cut_short"},
		{inAndOut, "", `{"in": 3, "out": 2}`, "100 no_price"},
		{inAndOut, "", `{"in": 3, "out": 20}`, "200 no_price"},
		{"[response.json.in, X-Out]", "", `{"in": 3}`, "10"},
		{"Response.JSON.In", "", `{"in": 3, "In": 4}`, "4"},
		{"response.json.a | response.json.b", "", `{"b": 3}`, "3"},
		{"{x-out: 1.5, response.header.x-absent: 1, 1: query.fee}", "fee=2", ``, "13"},
		{"{response.json.in: 1, response.json.out | query.max | 50: 1}", "", `{"in": 3}`, "53"},
		{"{response.json.in: 1, query.max | response.json.out: 1}", "max=20", `{"in": 3, "out": 1}`, "4"},
		{"{response.json.in | 0: 1}", "", `{}`, "100 absent"},
		{"{response.json.in | 4096: 1}", "", `{}`, "4096 absent"},
	} {
		s := mustParse(t, "rules: [{name: a, rate: 1/s, cost_from_response: "+c.sum+"}]")
		attributes, prices := s.Attributes(request("POST /?"+c.query)), Prices{}
		attributes.NotePrices(s.Rules[0], &prices)
		scanner := bodyscan.New(&s.ResponsePaths, "application/json", "")
		scanner.Scan([]byte(c.body))
		cost, gap := s.Rules[0].CostFromResponse.Final(estimate, prices, &Response{Header: http.Header{"X-Out": {"7"}}, Body: scanner.Close()})
		if got := strings.TrimSpace(fmt.Sprint(cost, " ", gap)); got != c.want {
			t.Errorf("%s of %s, %q: got %s, want %s", c.sum, c.body, c.query, got, c.want)
		}
	}
}

func TestLeavingBeforeATrailerIsNotCheap(t *testing.T) {
	c := mustParse(t, "rules: [{name: a, rate: 1/s, cost_from_response: [X-In, X-Out]}]").Rules[0].CostFromResponse
	response := &Response{Header: http.Header{"X-In": {"7"}}, ClientGone: true}
	if cost, gap := c.Final(100, Prices{}, response); cost != 100 || gap != UsageCutShort {
		t.Errorf("without the trailer: %d, %q", cost, gap)
	}
	response.Header.Set("X-Out", "1")
	if cost, gap := c.Final(100, Prices{}, response); cost != 8 || gap != "" {
		t.Errorf("with it: %d, %q", cost, gap)
	}
}

func TestMistakesInWeightedCosts(t *testing.T) {
	for fields, want := range map[string]string{
		"cost: {}":                                        "must not be an empty map",
		"cost: {query.a: -1}":                             `from 0 to 10^15, such as 2.5, found "-1"`,
		"cost: {query.a: '2,5'}":                          `found "2,5"`,
		"cost: {query.a: }":                               "must be a weight",
		"cost: {query.a: [1]}":                            "must be a weight",
		"cost: {ip: 1}":                                   `"ip" holds no number`,
		"cost: {qeury.a: 1}":                              `did you mean "query.a"?`,
		"cost: {path.id: 1}":                              "needs a segment",
		"cost: {query.a |: 1}":                            "lacks a name or a number",
		"cost: {5 | query.a: 1}":                          "put the number last",
		"cost: {response.json.a: 1}":                      "only be an amount in cost_from_response",
		"cost_from_response: {query.a: 1}":                "reads nothing from the response",
		"cost_from_response: {usage.in: 1}":               `did you mean "response.json.usage.in"?`,
		"cost_from_response: {response.a: 1}":             `did you mean "response.json.a"?`,
		"cost_from_response: {'response.json.a[0]': 1}":   "as choices.0",
		"cost_from_response: {response.json.a..b: 1}":     "not a path",
		"cost_from_response: {x-in: response.json.price}": "only be an amount",
		"cost: {" + strings.Repeat("query.a | ", maxCostNames) + "1: 1}":              "at most 64",
		"algorithm: leaky_bucket, queue: 1, cost_from_response: {response.json.a: 1}": "pacing",
	} {
		if _, err := Parse("p.yaml", []byte(rule("rate: 1/s, "+fields))); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", fields, err, want)
		}
	}
	for policy, want := range map[string]string{
		rule("rate: 1/s, cost_from_response: {total_tokens: 1}"): `write "response.json.usage.total_tokens"`,
		"{rules: [], read_after_hangup: 1m}":                     "does nothing",
	} {
		if got := fmt.Sprint(mustParse(t, policy).Warnings); !strings.Contains(got, want) {
			t.Errorf("%s: warned %s, want %q", policy, got, want)
		}
	}
}

func TestAWeightedCostIsDescribed(t *testing.T) {
	r := mustParse(t, rule("rate: 1/s, cost: {query.a|9: attr.p, query.b: 1}")).Rules[0]
	if got := r.Describe(Mask).Cost + fmt.Sprint(r.CostAttributes()); got != "(query.a | 9) × attr.p + query.b[query.a attr.p query.b]" {
		t.Errorf("got %s", got)
	}
}

func FuzzWeightedCost(f *testing.F) {
	f.Add("query.a | response.json.a.0 | 4096", "query.p | 2.5", "1e3")
	f.Add("query.a|1_0", ".5", "-1")
	f.Fuzz(func(t *testing.T, amount, weight, value string) {
		if n := parseDecimal(value); n != nil && (n.Sign() < 0 || n.Cmp(big.NewRat(MaxCost, 1)) > 0) {
			t.Fatalf("%q is %v", value, n)
		}
		for _, field := range []string{"cost", "cost_from_response"} {
			s, err := Parse("p.yaml", fmt.Appendf(nil, "rules: [{name: a, rate: 1/s, %s: {%q: %q}}]", field, amount, weight))
			if err != nil {
				continue
			}
			attributes, prices := s.Attributes(&Request{Query: "a=" + value + "&p=" + value}), Prices{}
			cost := attributes.Match(nil)[0].Cost
			if attributes.NotePrices(s.Rules[0], &prices); s.Rules[0].CostFromResponse != nil {
				cost, _ = s.Rules[0].CostFromResponse.Final(cost, prices, &Response{})
			}
			if cost < 0 || cost > MaxCost {
				t.Fatalf("the cost is %d", cost)
			}
		}
	})
}

func TestAnUnlimitedKeyThatIsBilledNeedsItsKeyAndPrice(t *testing.T) {
	const rule = "rules: [{name: a, key: query.k, on_missing_key: refuse, algorithm: fixed_window, rate: 9/day, cost: {json.n | 5: query.p}, meter: %t, %s}]"
	const byOverride, byAttribute = "overrides: {match: {query.q: unlimited}, unlimited: true}", "rate_from: query.q"
	for _, c := range []struct {
		metered          bool
		how, query, body string
		want             Standing
	}{
		{true, byOverride, "k=a&p=2", `{}`, Unlimited},
		{true, byOverride, "p=2", `{}`, Unlimited}, // there is nobody to bill
		{true, byOverride, "k=a", `{}`, Malformed},
		{true, byAttribute, "k=a", `{}`, Malformed},
		{true, byOverride, "k=a&k=b&p=2", `{}`, Malformed},
		{true, byOverride, "k=a&p=2", `{"n": -1}`, Malformed},
		{true, byOverride, "k=a&p=2", `{"n": 1} trailing`, Malformed},
		{false, byOverride, "k=a&p=2", `{"n": 1} trailing`, Unlimited},
		{false, byOverride, "k=a", `{}`, Unlimited},
		{false, byAttribute, "k=a", `{}`, Unlimited},
	} {
		r := request("POST /?q=unlimited&" + c.query)
		r.Body = reqbody.Stream(httptest.NewRequest(http.MethodPost, "/", strings.NewReader(c.body)))
		m := matchOne(t, mustParse(t, fmt.Sprintf(rule, c.metered, c.how)), r)
		r.Body.Release()
		if m.Standing != c.want {
			t.Errorf("%+v: got %v", c, m.Standing)
		}
		if m.AllowUnpriced(); c.query == "k=a" && m.Standing != Unlimited {
			t.Errorf("%+v: got %v where no price is needed", c, m.Standing)
		}
	}
}
