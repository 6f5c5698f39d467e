//go:build unix

package proxy

import (
	"errors"
	"syscall"
)

const canTellQuiet = true

// isQuiet reports that a socket is open and has nothing to read. It does not wait.
func isQuiet(fd uintptr) bool {
	var room [1]byte
	_, err := syscall.Read(int(fd), room[:])
	return errors.Is(err, syscall.EAGAIN)
}
