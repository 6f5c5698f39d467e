// Package reqbody reads a request's body for the rules, and then gives it to the
// application unchanged.
//
// Applications parse bodies in many ways. Where two of them could find different
// values in one body, this package reports that and does not choose.
package reqbody

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"unsafe"

	"github.com/dustin/go-humanize"
)

// Error says why a body cannot be read. It quotes nothing from the body.
type Error struct {
	// Status is the HTTP status to answer with.
	Status  int
	Problem string
}

func malformed(problem string) *Error { return &Error{http.StatusBadRequest, problem} }

var (
	errCutShort = malformed("the body stalled or was cut short")
	errNoMemory = &Error{http.StatusServiceUnavailable, "too many bodies are being read at once"}
	errTooSlow  = &Error{http.StatusServiceUnavailable, "the body came too slowly while memory for bodies was short"}
)

func tooLarge(most int64) *Error {
	return &Error{http.StatusRequestEntityTooLarge, fmt.Sprintf("the body must be at most %s", humanize.IBytes(uint64(most)))}
}

// Body is one request's body. Nothing is read until a value is asked for. It is not
// safe for concurrent use.
type Body struct {
	source io.ReadCloser // nil if the body was given whole
	length int64         // -1 if it is not known yet

	tried bool
	err   *Error
	// text is the whole body, once it has been read without an error.
	text string
	// held is what was taken from source, but for extra, which there was no room to keep.
	held    *buffer
	extra   []byte
	readErr error

	json    *jsonBody
	failed  map[string]*Error // by the name that was asked for
	counted bool
}

// Of returns a body that is already in memory.
func Of(text string) *Body { return &Body{text: text, length: int64(len(text))} }

// Stream returns r's body. Call [Body.Pass] before r is served, and [Body.Release] after.
func Stream(r *http.Request) *Body {
	switch {
	case r.Body == nil || r.Body == http.NoBody:
		return Of("")
	case r.ContentLength > 0:
		return &Body{source: r.Body, length: r.ContentLength}
	}
	return &Body{source: r.Body, length: -1}
}

// Streams reports whether the body comes from a connection. A nil Body does not.
func (b *Body) Streams() bool { return b != nil && b.source != nil }

// Waited reports whether anything was read from a connection. b may be nil.
func (b *Body) Waited() bool { return b != nil && b.held != nil }

// Len returns the body's length. It reads the body only if the request does not state that.
func (b *Body) Len(most int64) (int64, *Error) {
	if b.length >= 0 {
		return b.length, nil
	}
	err := b.load(most)
	b.count(err)
	return b.length, err
}

// Statuses lists those that an [Error] can have.
var Statuses = [...]int{http.StatusBadRequest, http.StatusRequestEntityTooLarge, http.StatusUnsupportedMediaType, http.StatusServiceUnavailable}

var unreadable [len(Statuses)]atomic.Uint64

// Unreadable counts the bodies in this process that could not be read, by the status of their first error.
func Unreadable(status int) uint64 { return unreadable[slices.Index(Statuses[:], status)].Load() }

func (b *Body) count(err *Error) {
	if err != nil && !b.counted {
		b.counted = true
		unreadable[slices.Index(Statuses[:], err.Status)].Add(1)
	}
}

func (b *Body) load(most int64) *Error {
	if b.tried {
		return b.err
	}
	switch b.tried = true; {
	case b.length > most:
		b.err = tooLarge(most)
	case b.source != nil:
		b.err = b.receive(most)
	}
	return b.err
}

// readSize is the most that one read takes from the connection.
const readSize = 16 << 10

// receive takes memory as the bytes arrive, so a Content-Length alone reserves none.
func (b *Body) receive(most int64) *Error {
	expected := most
	if b.length >= 0 {
		expected = b.length
	}
	b.held = &buffer{memory: &shared, budget: budgetFor(most)}
	defer b.held.arrived()
	chunk := make([]byte, min(expected+1, readSize))
	for size := int64(0); ; {
		n, err := b.source.Read(chunk)
		if size += int64(n); err != io.EOF {
			b.readErr = err
		}
		if size > most {
			b.extra = chunk[:n]
			return tooLarge(most)
		}
		data, failure := b.held.append(chunk[:n], int(expected))
		switch outer, limited := errors.AsType[*http.MaxBytesError](err); {
		case failure != nil:
			b.extra = chunk[:n]
			return failure
		case limited:
			return tooLarge(outer.Limit)
		case err == io.EOF:
			b.text, b.length = unsafe.String(unsafe.SliceData(data), len(data)), size // data never changes again
			return nil
		case err != nil:
			return errCutShort
		}
	}
}

// Pass returns r with a body that yields all that the client sent, whatever was read.
// It fails if the body was dropped to make room for others. After it, b has no values.
func (b *Body) Pass(r *http.Request) (*http.Request, *Error) {
	b.tried, b.text, b.json = true, "", nil
	if b.held == nil {
		return r, nil
	}
	data, kept := b.held.take()
	if !kept {
		return nil, errTooSlow
	}
	parts := []io.Reader{bytes.NewReader(data), releaser{b.held}, bytes.NewReader(b.extra)}
	switch {
	case b.readErr != nil:
		parts = append(parts, failedReader{b.readErr})
	case b.err != nil:
		parts = append(parts, b.source)
	}
	passed := *r // net/http inspects the original's Body after the handler
	passed.Body = struct {
		io.Reader
		io.Closer
	}{io.MultiReader(parts...), b.source}
	return &passed, nil
}

// Release gives back the body's memory, if the application has not read past it.
func (b *Body) Release() {
	if b != nil && b.held != nil {
		b.held.release()
	}
}

// releaser marks the end of the held bytes, so that a long response does not keep them.
type releaser struct{ held *buffer }

func (r releaser) Read([]byte) (int, error) {
	r.held.release()
	return 0, io.EOF
}

type failedReader struct{ err error }

func (r failedReader) Read([]byte) (int, error) { return 0, r.err }

// Values is what a body has under one name.
type Values struct {
	// Texts may have repeats. The empty text stands for a reading in which the name is absent.
	Texts []string
	// Doubt says why applications may disagree about the value, if they may.
	Doubt string
}

// mostValues bounds the memory that the values of an array take.
const mostValues = 10_000

func (v *Values) add(text string) {
	if n := len(v.Texts); n <= mostValues && (n == 0 || v.Texts[n-1] != text) {
		v.Texts = append(v.Texts, text)
	}
}

// find reads the body and searches it. It searches only once for a name that fails.
func (b *Body) find(name string, header http.Header, most int64, search func(contentType) (Values, *Error)) (Values, *Error) {
	if err := b.failed[name]; err != nil {
		return Values{}, err
	}
	values, err := b.search(header, most, search)
	if len(values.Texts) > mostValues {
		err = malformed("has more than 10,000 values")
	}
	if b.count(err); err != nil {
		if b.failed == nil {
			b.failed = map[string]*Error{}
		}
		b.failed[name] = err
		return Values{}, err
	}
	for i, text := range values.Texts {
		values.Texts[i] = strings.Clone(text) // a key outlives the request, and must not keep its body alive
	}
	if values.Doubt != "" && !slices.Contains(values.Texts, "") {
		values.Texts = append(values.Texts, "")
	}
	return values, nil
}

func (b *Body) search(header http.Header, most int64, search func(contentType) (Values, *Error)) (Values, *Error) {
	if err := b.load(most); err != nil {
		return Values{}, err
	}
	if b.text == "" {
		return search(contentType{})
	}
	declared, err := readContentType(header)
	if err != nil {
		return Values{}, err
	}
	values, err := search(declared)
	if err == nil {
		err = checkCharset(declared.charset, values.Texts...)
	}
	return values, err
}
