package redisstore

import (
	"errors"
	"os"
	"testing"
	"time"

	"github.com/headgate/headgate/internal/redistest"
)

func TestOnlyASilentServerIsBlamed(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	// The breaker has no timeout yet, so no lag of this process counts.
	s := &shard{backend: &backend{silence: new(silence)}, heedsDeadlines: true}
	conn, err := dialer(nil, s.backend.silence)(t.Context(), "tcp", server.Addr)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	end := time.Now()
	start := end.Add(-time.Minute)
	s.flying = []*batch{{sentAt: start}}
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
	s.backend.silence.dialing.Add(1)
	want("the lane is connecting", true)
	s.backend.silence.dialing.Add(-1)
	readUntil(time.Now().Add(time.Second))
	want("the lane looked and found nothing", true)
	end = time.Now().Add(time.Hour)
	want("it did so only in the first half of the wait", false)
	s.backend.silence = nil
	want("the client is the caller's own", true)
}
