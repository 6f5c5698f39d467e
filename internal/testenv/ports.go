package testenv

import (
	"math/rand/v2"
	"net"
	"strconv"
	"sync"
	"testing"
)

// Ports come from below the range that the kernel gives to outgoing
// connections, so that none is taken while its server starts or restarts.
const firstPort, lastPort = 10000, 32767

var givenPorts sync.Map

// FreeAddr gives a loopback address on which nothing listens.
func FreeAddr(t testing.TB) string {
	t.Helper()
	return FreeAddrPair(t, 0)
}

// FreeAddrPair is FreeAddr for a server that also listens offset ports higher.
func FreeAddrPair(t testing.TB, offset int) string {
	t.Helper()
	for range 1000 {
		port := firstPort + rand.IntN(lastPort-firstPort-offset)
		if claim(port) && (offset == 0 || claim(port+offset)) {
			return loopback(port)
		}
	}
	t.Fatal("no free port")
	return ""
}

func loopback(port int) string { return "127.0.0.1:" + strconv.Itoa(port) }

func claim(port int) bool {
	if _, given := givenPorts.LoadOrStore(port, true); given {
		return false
	}
	listener, err := net.Listen("tcp", loopback(port))
	return err == nil && listener.Close() == nil
}
