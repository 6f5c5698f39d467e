package grpclimit_test

import (
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/grpclimit"
	"github.com/headgate/headgate/internal/testenv"
)

func TestALogHandlerThatBlocksHoldsNoCall(t *testing.T) {
	nextLine := testenv.StallDefaultLog(t)
	invalid := headgate.TokenBucket("api", headgate.Per(1, time.Second), 1).For("").WithCost(-1)
	want(t, unary(t.Context(), serve(t, grpclimit.Limit(newLimiter(t), always(invalid)))), codes.Internal, 0)
	if line := nextLine(); !strings.Contains(line, "cannot judge") {
		t.Errorf("logged %q", line)
	}
}
