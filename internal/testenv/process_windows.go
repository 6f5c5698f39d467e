package testenv

import (
	"errors"
	"os"
)

// Pause stops a process without ending it, which Windows has no signal for.
func Pause(*os.Process) error { return errors.ErrUnsupported }

// Resume lets a paused process go on.
func Resume(*os.Process) error { return errors.ErrUnsupported }
