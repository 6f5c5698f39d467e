package pgtest

import "os/exec"

// runAsNobody is never called: Windows has no root.
func runAsNobody(*exec.Cmd) {}
