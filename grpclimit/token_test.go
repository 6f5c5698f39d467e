package grpclimit_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/headgate/headgate/internal/jwttest"
	"github.com/headgate/headgate/internal/testenv"
)

func TestPolicyReadsATokenFromMetadata(t *testing.T) {
	key, keys := jwttest.NewKey("k", "ES256"), filepath.Join(t.TempDir(), "jwks.json")
	if err := os.WriteFile(keys, []byte(jwttest.KeySet(key)), 0o600); err != nil {
		t.Fatal(err)
	}
	client := serve(t, enforce(t, fmt.Sprintf("jwt: {jwks_file: %q}\nrules: [{name: api, key: jwt.sub, rate: 1/hour, on_missing_key: refuse}]", keys)))
	for _, c := range []struct {
		token string
		want  codes.Code
	}{
		{key.Token(`"sub": "ann"`), codes.OK},
		{key.Token(`"sub": "ann", "jti": "another"`), codes.ResourceExhausted},
		{jwttest.NewKey("k", "ES256").Token(`"sub": "bob"`), codes.ResourceExhausted},
		{key.Token(`"sub": "bob"`), codes.OK},
	} {
		if err := unary(metadata.AppendToOutgoingContext(t.Context(), "authorization", "bearer "+c.token), client); status.Code(err) != c.want {
			t.Errorf("got %v, want %v", err, c.want)
		}
	}
}

func TestPolicyWarnsThatItReadsNoBody(t *testing.T) {
	interceptor := enforce(t, "rules: [{name: api, key: json.user, rate: 1/hour}]")
	nextLine := testenv.StallDefaultLog(t)
	want(t, unary(t.Context(), serve(t, interceptor)), codes.OK, 0)
	if line := nextLine(); !strings.Contains(line, "attributes from the body are absent") {
		t.Errorf("logged %q", line)
	}
}
