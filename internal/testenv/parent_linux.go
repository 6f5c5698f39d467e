package testenv

import (
	"os/exec"
	"syscall"
)

// EndWithParent has a command killed if the test binary dies before its cleanups run.
func EndWithParent(cmd *exec.Cmd) { cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} }
