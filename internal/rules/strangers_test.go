package rules

import "testing"

func TestRefusesStrangers(t *testing.T) {
	const tables = `tables:
  team: {file: teams.csv, by: bearer, column: key}
  price: {file: prices.csv, by: json.model, column: model}
`
	for fields, want := range map[string]bool{
		"rate: 1/s, key: table.team.name, on_missing_key: refuse":               true,
		"rate: 1/s, key: table.team.name, on_missing_key: refuse, mode: shadow": false,
		"rate: 1/s, key: table.team.name":                                       false,
		"rate: 1/s, key: bearer, on_missing_key: refuse":                        false,
		"rate: 1/s, key: table.price.tier, on_missing_key: refuse":              false,
		"rate: 0/s, except: {bearer: [k1, k2]}":                                 true,
		"rate: 0/s, except: {bearer: '*'}":                                      false,
		"rate: 0/s, except: {ip: 10.0.0.0/8}":                                   true,
		"rate: 0/s, except: {table.team: '*'}":                                  true,
		"rate: 0/s, except: {table.price: '*'}":                                 false,
		"rate: 0/s, except: {path: /v1/chat}":                                   false,
		"rate: 0/s, match: {table.team: ''}":                                    true,
		"rate: 0/s, match: {table.team: '*'}":                                   false,
		"rate: 0/s, overrides: [{match: {header.x-key: k1}, rate: 5/s}]":        true,
		"rate: 0/s, key: bearer, rate_from: table.team.rate":                    true,
		"rate: 1/s, except: {bearer: k1}":                                       false,
	} {
		if got := mustParse(t, tables+"rules: [{name: a, "+fields+"}]").RefusesStrangers(); got != want {
			t.Errorf("%s: got %v", fields, got)
		}
	}
}
