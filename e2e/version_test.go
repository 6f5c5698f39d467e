package e2e

import (
	"strings"
	"testing"
)

func TestExitStatusTellsUsageFromSuccess(t *testing.T) {
	if stdout, _, status := runHeadgate(t, "version"); status != 0 || !strings.HasPrefix(stdout, "headgate ") {
		t.Errorf("version: status %d, output %q", status, stdout)
	}
	if _, stderr, status := runHeadgate(t, "version", "--jsno"); status != 2 || !strings.Contains(stderr, "--jsno") {
		t.Errorf("an unknown flag: status %d, message %q", status, stderr)
	}
}
