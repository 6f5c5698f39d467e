package bench

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/engine"
	"github.com/headgate/headgate/internal/jwttest"
	"github.com/headgate/headgate/internal/rules"
)

// BenchmarkPolicyJWT is a whole decision, for 1,000 clients in turn. Each has a
// token of about 700 bytes that was seen before, or the same key in a header.
func BenchmarkPolicyJWT(b *testing.B) {
	key, keys := jwttest.NewKey("k1", "RS256"), filepath.Join(b.TempDir(), "jwks.json")
	if err := os.WriteFile(keys, []byte(jwttest.KeySet(key)), 0o600); err != nil {
		b.Fatal(err)
	}
	requests := make([]rules.Request, 1000)
	for i := range requests {
		tenant := fmt.Sprintf("tenant-%08d", i)
		token := key.Token(fmt.Sprintf(`"org": %q, "scope": %q`, tenant, strings.Repeat("orders:read ", 10)))
		requests[i] = rules.Request{Method: http.MethodGet, Path: "/api/orders/42", Header: http.Header{"X-Api-Key": {tenant}, "Authorization": {"Bearer " + token}}}
	}
	for _, c := range [][2]string{{"header", "header.x-api-key"}, {"token", "jwt.org"}} {
		b.Run(c[0], func(b *testing.B) {
			set, err := rules.Parse("policy.yaml", fmt.Appendf(nil,
				"jwt: {jwks_file: %q, audience: api}\nrules: [{name: api, match: {path: /api/*}, key: %s, on_missing_key: refuse, rate: 1000000000/s}]", keys, c[1]))
			if err == nil {
				err = set.OpenJWTKeys(nil)
			}
			if err != nil {
				b.Fatal(err)
			}
			limiter := headgate.New(headgate.Config{})
			defer limiter.Close()
			e := engine.New(engine.Config{Limiter: limiter, Policy: rules.Fixed(set)})
			decide := func(i int) {
				if v, err := e.Decide(b.Context(), &requests[i%len(requests)], engine.Once); err != nil || !v.Allowed {
					b.Fatalf("refused: %v", err)
				}
			}
			for i := range requests {
				decide(i)
			}
			b.ReportAllocs()
			for i := 0; b.Loop(); i++ {
				decide(i)
			}
		})
	}
}
