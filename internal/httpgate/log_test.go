package httpgate

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/headgate/headgate/internal/testenv"
)

func TestALogHandlerThatBlocksHoldsNoRequest(t *testing.T) {
	nextLine := testenv.StallDefaultLog(t)
	response := httptest.NewRecorder()
	new(Gate).fail(t.Context(), response, errors.New("a fault"))
	if line := nextLine(); response.Code != http.StatusInternalServerError || !strings.Contains(line, "a fault") {
		t.Errorf("status %d; logged %q", response.Code, line)
	}
}
