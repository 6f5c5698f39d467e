package e2e

import "testing"

func TestTheConsoleSaysWhereNumbersCameFrom(t *testing.T) {
	const policy = `
rules:
  - {name: api, key: header.x-quota, on_missing_key: skip, rate: 1/hour, rate_from: !!str header.x-quota}
  - {name: vendor, rate: 20/366d, fair_by: ip}
`
	n := startNode(t, append(withAdmin, "--policy", tempFile(t, "policy.yaml", policy))...)
	tally(20, 1, func(int) reply { return fetch("GET", n.url("listen", "/"), "") })
	b := signIn(t, n)
	b.sees("#top tbody tr", "tenant 127.0.0.1")
	b.await(`!/Reset|false|true/.test(document.querySelector("#top tbody tr").innerText)`)
	b.sees("#rules [data-key=api]", "or from header.x-quota")
	b.explain("250")
	b.sees("#explanation", "250 of 250 left")
	b.sees("#explanation", "Numbers: rate from header.x-quota.")
	b.photograph("numbers")
}
