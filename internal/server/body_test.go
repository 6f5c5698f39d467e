package server

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/headgate/headgate/internal/reqbody"
)

const bodyPolicy = `
max_body: 1KiB
rules:
  - {name: login, match: {path: /login}, key: form.user, rate: 1/hour}
  - {name: chat, match: {path: /chat}, key: json.user, cost: json.n, rate: 10/hour}
  - {name: trial, match: {path: /trial}, key: json.user, rate: 1/hour, mode: shadow}
`

func TestTheProxyCountsByTheBodyAndPassesItOn(t *testing.T) {
	var served atomic.Int64
	upstream := startUpstream(t, func(w http.ResponseWriter, r *http.Request) {
		served.Add(1)
		body, _ := io.ReadAll(r.Body)
		fmt.Fprintf(w, "%d %s", r.ContentLength, body)
	})
	addr := newTestNode(t, bodyPolicy).proxyTo(upstream.URL, proxyOptions{})
	post := func(path, headers, body string) wire {
		return dial(t, addr, "POST "+path+" HTTP/1.1\r\nHost: h\r\n"+headers+"\r\n\r\n"+body)
	}
	whole := func(path, body string) answer {
		return post(path, fmt.Sprint("Content-Length: ", len(body)), body).answer()
	}
	inChunks := func(path, body string) answer {
		return post(path, "Transfer-Encoding: chunked", fmt.Sprintf("2\r\n%s\r\n%x\r\n%s\r\n0\r\n\r\n", body[:2], len(body)-2, body[2:])).answer()
	}
	want := func(got answer, status int, body string) {
		t.Helper()
		if got.status != status || !strings.Contains(got.body, body) {
			t.Errorf("got %d %.200q, want %d %.200q", got.status, got.body, status, body)
		}
	}
	padding := strings.Repeat(" ", 40_000)

	want(whole("/login", "user=ann&p=%31"), 200, "14 user=ann&p=%31")
	want(inChunks("/login", "user=%61nn"), 429, "login")
	want(inChunks("/login", "user=bob"), 200, "-1 user=bob")
	want(whole("/login", "user=cy&user=ann"), 400, "form.user: is repeated")
	want(inChunks("/chat", `{"user": "ann"}`+padding), 413, "json.user: the body must be at most 1.0 KiB")
	want(whole("/chat", `{"user": "ann", "n": 10}`), 200, "")
	want(whole("/chat", `{"user": "\u0061nn"}`), 429, "chat")
	want(post("/chat", "Content-Encoding: gzip\r\nContent-Length: 2", "{}").answer(), 415, "Content-Encoding")

	want(inChunks("/trial", `{"user": "ann"}`+padding), 200, `{"user": "ann"}`+padding)
	want(whole("/trial", `{"user": 1, "user": 2}`), 200, `{"user": 1, "user": 2}`)
	want(whole("/other", padding), 200, padding)

	want(post("/login", "Expect: 100-continue\r\nContent-Length: 2000", "").answer(), 413, "")
	asking := post("/login", "Expect: 100-continue\r\nContent-Length: 8", "")
	want(asking.answer(), 100, "")
	asking.write("user=ann")
	want(asking.answer(), 429, "login")

	if served.Load() != 6 {
		t.Errorf("the upstream got %d requests", served.Load())
	}
	eventually(t, "no memory is held", func() bool { return reqbody.MemoryInUse() == 0 })
}

func TestTheAPIAndForwardAuthReadTheSameBody(t *testing.T) {
	n := newTestNode(t, bodyPolicy)
	for i, call := range []string{
		`{"path": "/chat", "body": {"user": "ann", "n": 2}}`,
		`{"path": "/chat", "body": "{\"user\": \"ann\", \"n\": 2}"}`,
		`{"rule": "chat", "key": "ann", "body": {"n": 2}}`,
	} {
		if got := n.check(call, 200); got.Remaining != int64(8-2*i) {
			t.Errorf("%s leaves %d", call, got.Remaining)
		}
	}
	n.post("check", `{"path": "/chat", "body": {"user": "bob", "user": "ann"}}`, 400)
	n.post("check", `{"path": "/chat", "body": "`+strings.Repeat(" ", 2000)+`"}`, 413)
	n.post("check", `{"path": "/chat", "body": {}, "headers": {"content-encoding": "br"}}`, 415)

	headers := []string{"X-Forwarded-Method", "POST", "X-Forwarded-Host", "h", "X-Forwarded-Uri", "/chat", "X-Forwarded-For", "192.0.2.1"}
	if got := n.call("GET", "/v1/auth", `{"user": "ann", "n": 2}`, headers...); got.header.Get("X-RateLimit-Remaining") != "2" {
		t.Errorf("forward-auth with a body: %+v", got)
	}
	if got := n.call("GET", "/v1/auth", strings.Repeat(" ", 2000), headers...); got.status != 413 || strings.Contains(n.log.String(), "without a body") {
		t.Errorf("forward-auth with a long body: %+v\n%s", got, n.log)
	}
	n.call("GET", "/v1/auth", "", headers...)
	n.call("GET", "/v1/auth", "", headers...)
	if log := n.log.String(); strings.Count(log, "came without a body") != 1 || !strings.Contains(log, "json.user") {
		t.Errorf("the log is %s", log)
	}
}
