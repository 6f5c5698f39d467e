package proxy

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"
)

// isHopHeader reports a header that describes one connection, and is not passed on (RFC 9110, section 7.6.1).
func isHopHeader(name string) bool {
	switch name {
	case "Connection", "Proxy-Connection", "Keep-Alive", "Proxy-Authenticate", "Proxy-Authorization", "Te", "Trailer", "Transfer-Encoding", "Upgrade":
		return true
	}
	return false
}

// ParseHeaders reads lines of "Name: value" for [Options.Headers]. It skips empty
// lines and those that start with #. A name with no value maps to nil. An error
// never repeats the text, which holds secrets.
func ParseHeaders(text string) (http.Header, error) {
	if strings.Contains(text, "\x00") {
		return nil, errors.New("is not UTF-8 text; save it as UTF-8")
	}
	headers := http.Header{}
	for i, line := range strings.Split(strings.NewReplacer("\r\n", "\n", "\r", "\n", "\ufeff", "").Replace(text), "\n") {
		if line = strings.TrimSpace(line); line == "" || line[0] == '#' {
			continue
		}
		name, value, found := strings.Cut(line, ":")
		name, value = http.CanonicalHeaderKey(strings.TrimSpace(name)), strings.TrimSpace(value)
		switch _, repeated := headers[name]; {
		case !found || !httpguts.ValidHeaderFieldName(name):
			return nil, fmt.Errorf(`line %d: want a name, a colon and a value, such as "Authorization: Bearer KEY"`, i+1)
		case strings.ContainsFunc(value, func(c rune) bool { return c < ' ' && c != '\t' || c > '~' }):
			return nil, fmt.Errorf("line %d: the value has a character that is not printable ASCII, such as a pasted no-break space", i+1)
		case name == "Host":
			return nil, fmt.Errorf("line %d: set the Host with --upstream-host", i+1)
		case name == "Content-Length" || name != "Proxy-Authorization" && isHopHeader(name):
			return nil, fmt.Errorf("line %d: %s belongs to the connection, and cannot be set", i+1, name)
		case repeated:
			return nil, fmt.Errorf("line %d: an earlier line has the same name; keep one", i+1)
		case value == "":
			headers[name] = nil
		default:
			headers[name] = []string{value}
		}
	}
	if len(headers) == 0 {
		return nil, errors.New(`has no header; want lines such as "Authorization: Bearer KEY"`)
	}
	return headers, nil
}

// HoldsCredentials reports whether the name of some header that is set suggests a secret.
func HoldsCredentials(headers http.Header) bool {
	for name, values := range headers {
		name = strings.ToLower(name)
		if values != nil && slices.ContainsFunc([]string{"auth", "key", "token", "secret", "cookie", "password", "credential"},
			func(word string) bool { return strings.Contains(name, word) }) {
			return true
		}
	}
	return false
}

// CheckHost reports whether host can be a Host header.
func CheckHost(host string) error {
	if !httpguts.ValidHostHeader(host) {
		return errors.New("want a host name such as api.example.com, with a port if need be, and no scheme or path")
	}
	return nil
}
