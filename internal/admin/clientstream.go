package admin

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"time"
)

var errSilent = errors.New("the node has sent nothing for 30 seconds")

// Stream passes the body of a route such as "usage" to read, and returns its notes. It
// may take any time, as long as the node keeps sending.
func (c *Client) Stream(ctx context.Context, route string, query url.Values, read func(io.Reader) error) (notes []string, err error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	silence := time.AfterFunc(clientTimeout, func() { cancel(errSilent) })
	defer silence.Stop()
	patient := *c
	patient.http.Timeout = 0
	err = patient.exchange(ctx, http.MethodGet, route, query, nil, func(response *http.Response) error {
		notes = response.Header.Values(noteHeader)
		return read(watchedReader{response.Body, silence})
	})
	if err != nil && errors.Is(context.Cause(ctx), errSilent) {
		err = fmt.Errorf("%w at %s: %w", ErrNoAnswer, c.base.Host, errSilent)
	}
	return notes, err
}

// watchedReader runs its timer only during a read, so a slow consumer does not set it off.
type watchedReader struct {
	io.Reader
	silence *time.Timer
}

func (r watchedReader) Read(p []byte) (int, error) {
	r.silence.Reset(clientTimeout)
	defer r.silence.Stop()
	return r.Reader.Read(p)
}
