package events

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync/atomic"
	"time"
)

const (
	postTimeout = 15 * time.Second
	// leastSecretBytes is the least that the standard allows.
	leastSecretBytes = 24
	// mostHeaderBytes bounds an answer's headers. The default of 10 MiB can take over 100 MB for each post in flight.
	mostHeaderBytes = 1 << 20
)

// A Receiver is the URL that events are posted to, and the secrets that sign them.
// Its errors quote neither, as a URL often holds a secret too.
type Receiver struct {
	// Transport may be replaced before the Receiver is used.
	Transport http.RoundTripper

	url  string
	keys atomic.Pointer[[][]byte]
}

// NewReceiver checks the URL, and the secret as [Receiver.SetSecret] does.
func NewReceiver(address, secret string) (*Receiver, error) {
	address = strings.TrimSpace(address)
	if u, err := url.Parse(address); err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
		return nil, errors.New("the URL must be http or https, such as https://billing.example/hooks/headgate")
	}
	r := &Receiver{url: address, Transport: &http.Transport{
		Proxy: http.ProxyFromEnvironment, ForceAttemptHTTP2: true, MaxIdleConnsPerHost: mostInFlight, IdleConnTimeout: time.Minute, TLSHandshakeTimeout: postTimeout,
		MaxResponseHeaderBytes: mostHeaderBytes,
	}}
	return r, r.SetSecret(secret)
}

// SetSecret takes one secret or, while it is being replaced, several with spaces
// between them. Each event then has a signature for each.
func (r *Receiver) SetSecret(text string) error {
	errSecret := errors.New(`the secret must be whsec_ and at least 24 random bytes in base64; make one with: echo "whsec_$(openssl rand -base64 32)"`)
	var keys [][]byte
	for secret := range strings.FieldsSeq(text) {
		key, err := base64.StdEncoding.DecodeString(strings.TrimPrefix(secret, "whsec_"))
		if err != nil || len(key) < leastSecretBytes {
			return errSecret
		}
		keys = append(keys, key)
	}
	if keys == nil {
		return errSecret
	}
	r.keys.Store(&keys)
	return nil
}

func (r *Receiver) sign(id, timestamp, body string) string {
	var signatures []string
	for _, key := range *r.keys.Load() {
		mac := hmac.New(sha256.New, key)
		mac.Write([]byte(id + "." + timestamp + "." + body))
		signatures = append(signatures, "v1,"+base64.StdEncoding.EncodeToString(mac.Sum(nil)))
	}
	return strings.Join(signatures, " ")
}

// A statusError is an answer other than 2xx.
type statusError struct {
	status     int
	retryAfter time.Duration
}

func (e *statusError) Error() string {
	return fmt.Sprintf("the receiver answered %d %s", e.status, http.StatusText(e.status))
}

// blamesEvent reports whether the receiver rejected this one event, so that others may
// still succeed.
func (e *statusError) blamesEvent() bool {
	return e.status == http.StatusBadRequest || e.status == http.StatusConflict || e.status == http.StatusUnprocessableEntity
}

// post makes one attempt. It follows no redirect, which would turn the POST into a GET.
func (r *Receiver) post(ctx context.Context, id, body string) error {
	ctx, cancel := context.WithTimeout(ctx, postTimeout)
	defer cancel()
	request, _ := http.NewRequestWithContext(ctx, http.MethodPost, r.url, strings.NewReader(body)) // NewReceiver has parsed the URL
	timestamp := strconv.FormatInt(time.Now().Unix(), 10)
	request.Header = http.Header{
		"Content-Type": {"application/json"}, "User-Agent": {"headgate"},
		"Webhook-Id": {id}, "Webhook-Timestamp": {timestamp}, "Webhook-Signature": {r.sign(id, timestamp, body)},
	}
	client := http.Client{Transport: r.Transport, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	response, err := client.Do(request)
	if err != nil {
		return errors.Unwrap(err) // without the URL
	}
	defer response.Body.Close()
	_, _ = io.CopyN(io.Discard, response.Body, 4<<10) // so that the connection can be used again
	if response.StatusCode/100 == 2 {
		return nil
	}
	failure := &statusError{status: response.StatusCode}
	if seconds, err := strconv.ParseUint(response.Header.Get("Retry-After"), 10, 31); err == nil {
		failure.retryAfter = time.Duration(seconds) * time.Second
	} else if at, err := http.ParseTime(response.Header.Get("Retry-After")); err == nil {
		failure.retryAfter = time.Until(at)
	}
	return failure
}
