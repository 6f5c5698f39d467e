package admin

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"github.com/headgate/headgate/internal/httpgate"
)

const (
	clientTimeout    = 30 * time.Second
	maxResponseBytes = 64 << 20
)

// A Client calls one node's admin API.
type Client struct {
	base  *url.URL
	token string
	http  http.Client
}

// NewClient takes the listener as HOST:PORT, :PORT or a URL. With a tlsConfig,
// an address without a scheme is reached over TLS.
func NewClient(address, token string, tlsConfig *tls.Config) (*Client, error) {
	if strings.HasPrefix(address, ":") {
		address = "localhost" + address
	}
	if !strings.Contains(address, "://") && tlsConfig != nil {
		address = "https://" + address
	} else if !strings.Contains(address, "://") {
		address = "http://" + address
	}
	base, err := url.Parse(address)
	if err != nil || base.Host == "" || base.User != nil || base.Scheme != "http" && base.Scheme != "https" {
		return nil, errors.New("must be HOST:PORT, or an http or https URL without a password")
	}
	if base.Scheme == "http" && tlsConfig != nil {
		return nil, errors.New("must not be an http URL when TLS is asked for: the token would go in the clear")
	}
	return &Client{base, token, http.Client{
		Timeout:   clientTimeout,
		Transport: &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: tlsConfig},
		// A redirect would turn an action into a GET, or take a key elsewhere.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}, nil
}

// Close drops the client's idle connections.
func (c *Client) Close() { c.http.CloseIdleConnections() }

// Refusal is an error that the API answered with.
type Refusal httpgate.Problem

func (r *Refusal) Error() string { return r.Detail }

// Get reads a route such as "top" into response.
func (c *Client) Get(ctx context.Context, route string, query url.Values, response any) error {
	return c.do(ctx, http.MethodGet, route, query, nil, response)
}

// ErrNoAnswer is in the error of a call that may have reached the node, and got no answer from it.
var ErrNoAnswer = errors.New("no answer from the admin listener")

// Post sends request to a route such as "reset", and reads the answer into response.
func (c *Client) Post(ctx context.Context, route string, query url.Values, request, response any) error {
	body, err := json.Marshal(request)
	if err != nil {
		return err
	}
	return c.do(ctx, http.MethodPost, route, query, body, response)
}

func (c *Client) do(ctx context.Context, method, route string, query url.Values, body []byte, into any) error {
	return c.exchange(ctx, method, route, query, body, func(response *http.Response) error {
		if err := json.NewDecoder(io.LimitReader(response.Body, maxResponseBytes)).Decode(into); err != nil {
			return fmt.Errorf("%w at %s: %w", ErrNoAnswer, c.base.Host, err)
		}
		return nil
	})
}

// exchange calls read if the listener answers 200.
func (c *Client) exchange(ctx context.Context, method, route string, query url.Values, body []byte, read func(*http.Response) error) error {
	target := c.base.JoinPath("v1", route)
	target.RawQuery = query.Encode()
	var sent atomic.Bool
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{WroteHeaders: func() { sent.Store(true) }})
	request, err := http.NewRequestWithContext(ctx, method, target.String(), bytes.NewReader(body))
	if err != nil {
		return err
	}
	request.Header.Set("Authorization", "Bearer "+c.token)
	request.Header.Set("Content-Type", "application/json")
	response, err := c.http.Do(request)
	if err != nil && sent.Load() {
		return fmt.Errorf("%w at %s: %w", ErrNoAnswer, c.base.Host, errors.Unwrap(err))
	} else if err != nil {
		return fmt.Errorf("no answer from the admin listener at %s: %w", c.base.Host, errors.Unwrap(err))
	}
	defer response.Body.Close()

	decoder, refusal := json.NewDecoder(io.LimitReader(response.Body, maxResponseBytes)), &Refusal{}
	switch ours := response.Header.Get(markHeader) != ""; {
	case ours && response.StatusCode == http.StatusOK:
		return read(response)
	case ours && decoder.Decode(refusal) == nil:
		return refusal
	case response.StatusCode >= http.StatusInternalServerError:
		return fmt.Errorf("%w at %s: something in front of it answered %s", ErrNoAnswer, c.base.Host, response.Status)
	}
	return fmt.Errorf("%s answered %s, not as an admin listener does: give the address of serve --admin, with https:// if it has TLS", c.base.Host, response.Status)
}
