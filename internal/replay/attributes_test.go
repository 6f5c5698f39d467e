package replay

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/headgate/headgate/internal/accesslog"
	"github.com/headgate/headgate/internal/jwttest"
	"github.com/headgate/headgate/internal/rules"
)

func TestTokensAndBodiesComeFromALog(t *testing.T) {
	const loggedAt = 1_700_000_000
	token := func(user string) string {
		return "Bearer " + jwttest.NewKey("gone", "EdDSA").Sign(fmt.Sprintf(`{"sub": %q, "exp": %d}`, user, loggedAt+60))
	}
	for _, c := range []struct{ key, column, format, note string }{
		{"bearer", "http_authorization", "bearer %s", ""},
		{"jwt.sub", "jwt_claim_sub", "%s", ""},
		{"jwt.sub", "http_authorization", "", "without checking its signature"},
		{"json.user.name", "request_body", `{"user": {"name": %q}}`, ""},
		{"form.user", "request_body", "user=%s&password=x", ""},
		{"form.user", "user", "%s", ""},
	} {
		var log strings.Builder
		for _, user := range []string{"ann", "bob", "ann"} {
			value := token(user)
			if c.format != "" {
				value = fmt.Sprintf(c.format, user)
			}
			_ = json.NewEncoder(&log).Encode(map[string]any{"time": loggedAt, "ip": "192.0.2.1", "method": "POST", "path": "/", c.column: value})
		}
		policy, err := rules.Parse("policy.yaml", []byte("jwt: {secret_file: absent}\nrules: [{name: a, rate: 1/hour, key: "+c.key+"}]"))
		if err != nil {
			t.Fatal(err)
		}
		logs := Logs{Paths: []string{accesslog.Stdin}, Options: accesslog.Options{Window: accesslog.DefaultWindow, Stdin: strings.NewReader(log.String())}}
		result, err := Run(t.Context(), logs, policy, nil, Options{})
		if err != nil {
			t.Fatal(err)
		}
		notes := strings.Join(result.Notes, "\n")
		if result.Admitted != 2 || result.Refused != 1 || !strings.Contains(notes, c.note) || strings.Contains(notes, "not in the log") {
			t.Errorf("%s from %s: %d admitted and %d refused\n%s", c.key, c.column, result.Admitted, result.Refused, notes)
		}
	}
}
