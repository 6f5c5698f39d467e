package redistest

import (
	"io"
	"net"
	"testing"
	"time"
)

// A Link passes connections on to a server, with a delay.
type Link struct {
	Addr      string
	roundTrip time.Duration
}

// StartLink listens on loopback until the test ends.
func StartLink(t testing.TB, target string, roundTrip time.Duration) *Link {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	l := &Link{Addr: listener.Addr().String(), roundTrip: roundTrip}
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go l.serve(client, target)
		}
	}()
	return l
}

func (l *Link) serve(client net.Conn, target string) {
	defer client.Close()
	server, err := net.Dial("tcp", target)
	if err != nil {
		return
	}
	go func() {
		defer server.Close()
		_, _ = io.Copy(server, client) // until either side hangs up
	}()
	type chunk struct {
		data []byte
		due  time.Time
	}
	replies := make(chan chunk, 1024)
	go func() {
		defer close(replies)
		for {
			data := make([]byte, 16<<10)
			n, err := server.Read(data)
			if err != nil {
				return
			}
			replies <- chunk{data[:n], time.Now().Add(l.roundTrip)}
		}
	}()
	for reply := range replies {
		time.Sleep(time.Until(reply.due))
		_, _ = client.Write(reply.data) // if the client has gone, the copy above ends this
	}
}
