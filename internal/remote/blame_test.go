package remote

import (
	"errors"
	"net"
	"os"
	"testing"
	"time"
)

func TestOnlyASilentServerIsBlamed(t *testing.T) {
	t.Parallel()
	server, err := net.Listen("tcp", "127.0.0.1:0") // it never answers
	if err != nil {
		t.Fatal(err)
	}
	defer server.Close()
	sockets := NewSockets(true)
	defer sockets.Close()
	// The breaker has no timeout yet, so no lag of this process counts.
	s := &queue{store: &Store{evidence: sockets}, heedsDeadlines: true}
	conn, err := net.Dial("tcp", server.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	conn = sockets.Watch(conn)
	end := time.Now()
	start := end.Add(-time.Minute)
	s.inFlight = []*batch{{sentAt: start}}
	want := func(when string, blamed bool) {
		t.Helper()
		if got := s.serverAtFault(start, end); got != blamed {
			t.Errorf("%s: blamed is %v", when, got)
		}
	}
	readUntil := func(deadline time.Time) {
		t.Helper()
		_ = conn.SetReadDeadline(deadline)
		if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Fatal(err)
		}
	}

	want("the lane has not run", false)
	readUntil(end)
	want("the lane ran only after its deadline", false)
	connected := sockets.Connecting()
	want("the lane is connecting", true)
	connected()
	readUntil(time.Now().Add(time.Second))
	want("the lane looked and found nothing", true)
	end = time.Now().Add(time.Hour)
	want("it did so only in the first half of the wait", false)
	sockets.watched = false
	want("the client is the caller's own", true)
}
