package bench

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/headgate/headgate/internal/rules"
)

const tablePolicy = `
tables:
  customer: {file: customers.csv, by: header.x-api-key, column: api_key}
rules:
  - name: api
    match: {path: /api/*}
    key: table.customer.tenant
    rate: 10/s
    overrides: [{match: {table.customer.plan: pro}, rate: 100/s}]
`

// BenchmarkPolicyTable visits every row's key in turn, in a scattered order.
func BenchmarkPolicyTable(b *testing.B) {
	for _, n := range []int{10, 1_000_000} {
		b.Run(fmt.Sprint("rows=", n), func(b *testing.B) {
			var text strings.Builder
			text.WriteString("api_key,tenant,plan\n")
			keys := make([]string, n)
			for i := range n {
				fmt.Fprintf(&text, "key-%08d,tenant-%08d,pro\n", i, i)
				keys[i] = fmt.Sprintf("key-%08d", i*7919%n)
			}
			dir := b.TempDir()
			if err := os.WriteFile(filepath.Join(dir, "customers.csv"), []byte(text.String()), 0o600); err != nil {
				b.Fatal(err)
			}
			set, err := rules.Parse(filepath.Join(dir, "policy.yaml"), []byte(tablePolicy))
			if err == nil {
				err = set.LoadTables(b.Context(), rules.TableOptions{})
			}
			if err != nil {
				b.Fatal(err)
			}
			key := []string{""}
			request := rules.Request{Method: http.MethodGet, Path: "/api/orders/42", Header: http.Header{"X-Api-Key": key}}
			matches := make([]rules.Match, 0, 1)
			b.ReportAllocs()
			for i := 0; b.Loop(); i++ {
				key[0] = keys[i%n]
				if m := &set.Match(&request, matches)[0]; m.Override != 1 || !strings.HasSuffix(m.Key, key[0][len("key"):]) {
					b.Fatalf("%s does not get its row", key[0])
				}
			}
			b.ReportMetric(float64(set.Tables()[0].Status().Rows.Bytes())/float64(n), "B/row")
		})
	}
}
