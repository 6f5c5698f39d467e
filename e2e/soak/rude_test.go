//go:build linux

package soak

import (
	"bufio"
	"crypto/rand"
	"fmt"
	"io"
	mathrand "math/rand/v2"
	"net"
	"net/http"
	"os"
	"strings"
	"time"
)

const rawGet, rawPost = "GET %s HTTP/1.1\r\nHost: soak\r\n", "POST %s HTTP/1.1\r\nHost: soak\r\nContent-Length: %d\r\n\r\n%s"

// startRudeClients adds clients that stall or send too much.
func (l *load) startRudeClients() {
	huge := strings.Repeat("x", 1<<20+8192)
	hugeBody := fmt.Sprintf(rawPost, "/v1/check", len(huge)+10, `{"key":"`+huge+`"}`)
	hugeHeader := fmt.Sprintf(rawGet+"X-Visitor: %s\r\n\r\n", "/visit", huge)
	longKey := fmt.Sprintf(rawGet+"X-Visitor: %s\r\n\r\n", "/visit", huge[:256<<10])

	l.pace("body over the limit", 0.5, func(n *node) (string, error) { return talk(n.api, hugeBody, hear(413)) })
	l.pace("header over the limit", 0.5, func(n *node) (string, error) { return talk(n.listen, hugeHeader, hear(431)) })
	l.pace("key of 256 KiB", 0.5, func(n *node) (string, error) { return talk(n.listen, longKey, hear(200, 429)) })
	l.pace("broken JSON", 1, func(n *node) (string, error) {
		return talk(n.api, fmt.Sprintf(rawPost, "/v1/check", 2, "{["), hear(400))
	})

	l.paceUpTo(slowInFlight, "stalls in the headers", 0.5, func(n *node) (string, error) { return talk(n.listen, fmt.Sprintf(rawGet, "/visit"), awaitClose) })
	l.paceUpTo(slowInFlight, "stalls in the body", 0.5, func(n *node) (string, error) {
		return talk(n.listen, fmt.Sprintf(rawPost, "/rude/for/1ms", 100, "half"), awaitClose)
	})
	l.paceUpTo(slowInFlight, "stalls in a check", 0.5, func(n *node) (string, error) {
		return talk(n.api, fmt.Sprintf(rawPost, "/v1/check", 100, "{"), awaitClose)
	})
	l.pace("stops reading", 0.3, func(n *node) (string, error) {
		id := rand.Text()
		return talk(n.listen, fmt.Sprintf(rawGet+"\r\n", "/rude/stream/"+id), l.stopReading(id))
	})
}

func (l *load) startVanishingClients() {
	l.pace("vanishes", 10, func(n *node) (string, error) {
		return talk(n.listen, fmt.Sprintf(rawGet+"\r\n", "/rude/for/1h"), vanish)
	})
	l.pace("vanishes", 5, func(n *node) (string, error) {
		const body = `{"rule": "leaky_bucket", "key": "impatient", "wait": true}`
		return talk(n.api, fmt.Sprintf(rawPost, "/v1/check", len(body), body), vanish)
	})
}

type ending func(*net.TCPConn) (outcome string, err error)

// talk sends text on a connection of its own.
func talk(addr, text string, then ending) (string, error) {
	conn, err := net.DialTimeout("tcp", addr, patience)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(patience))
	// The server may answer before it has read it all.
	go func() { _, _ = io.WriteString(conn, text) }()
	return then(conn.(*net.TCPConn))
}

func hear(allowed ...int) ending {
	return func(conn *net.TCPConn) (string, error) {
		response, err := http.ReadResponse(bufio.NewReader(conn), nil) //nolint:bodyclose // closing would read it all; talk closes the connection
		if err != nil {
			return "", err
		}
		return expect(response.StatusCode, nil, allowed...)
	}
}

func awaitClose(conn *net.TCPConn) (string, error) {
	if _, err := io.Copy(io.Discard, conn); os.IsTimeout(err) {
		return "", err
	}
	return "cut-off", nil
}

// vanish resets the connection, as often during the decision as after it.
func vanish(conn *net.TCPConn) (string, error) {
	time.Sleep(100 * time.Microsecond << mathrand.IntN(12))
	return "gone", conn.SetLinger(0)
}

// stopReading waits for the node to give up the upstream's endless response.
func (l *load) stopReading(id string) ending {
	return func(conn *net.TCPConn) (string, error) {
		if outcome, err := hear(200, 429)(conn); err != nil || outcome != "200" {
			return outcome, err
		}
		for deadline := time.Now().Add(patience); time.Now().Before(deadline); time.Sleep(100 * time.Millisecond) {
			if _, ended := l.upstream.endedStreams.LoadAndDelete(id); ended {
				return "cut-off", nil
			}
		}
		return "", os.ErrDeadlineExceeded
	}
}
