package tables

import (
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"io"
	"net/http"
	"net/url"
	"os"
	"strings"

	"github.com/headgate/headgate/internal/watch"
)

// Source says where the rows come from. It leaves out a URL's query, which may be signed.
func (s *Spec) Source() string {
	switch {
	case s.File != "":
		return s.File
	case s.URL != "":
		address, _, _ := strings.Cut(s.URL, "?")
		return address
	}
	return "the query"
}

// comparedBytes is the size up to which a file's contents are watched. Reading a
// larger one several times a second would cost too much.
const comparedBytes = 1 << 20

// A stamp tells one state of a file from another.
type stamp struct {
	info     os.FileInfo // nil if there is no such file
	contents uint64
}

func stampOf(path string) stamp {
	info, err := os.Stat(path)
	if err != nil {
		return stamp{}
	}
	s := stamp{info: info}
	if info.Mode().IsRegular() && info.Size() <= comparedBytes {
		file, _ := watch.ReadFile(path, comparedBytes) // the load reports the error
		s.contents = maphash.Bytes(seed, file.Data)
	}
	return s
}

func (s stamp) equal(other stamp) bool {
	if s.info == nil || other.info == nil {
		return s.info == other.info
	}
	return s.contents == other.contents && s.info.Size() == other.info.Size() && s.info.ModTime().Equal(other.info.ModTime()) && os.SameFile(s.info, other.info)
}

func (b *builder) readFile(before stamp) error {
	switch {
	case before.info == nil:
	case !before.info.Mode().IsRegular():
		return errors.New("is not a regular file")
	case before.info.Size() > MaxBytes:
		return errTooLarge
	}
	file, err := os.Open(b.spec.File)
	if err != nil {
		return errors.Unwrap(err) // the caller names the file
	}
	defer file.Close()
	err = b.readText(file)
	if !stampOf(b.spec.File).equal(before) {
		return errors.New("changed while it was read")
	}
	return err
}

var errNotModified = errors.New("not modified")

// readURL returns the response's ETag, or errNotModified if that is still etag.
func (b *builder) readURL(ctx context.Context, etag string) (string, error) {
	request, err := b.spec.newRequest(ctx, etag)
	if err != nil {
		return "", err
	}
	response, err := http.DefaultClient.Do(request)
	if failure, ok := errors.AsType[*url.Error](err); ok {
		return "", failure.Err // without the URL
	} else if err != nil {
		return "", err
	}
	defer response.Body.Close()
	switch {
	case response.StatusCode == http.StatusNotModified && etag != "":
		return "", errNotModified
	case response.StatusCode != http.StatusOK:
		return "", fmt.Errorf("answered %d %s", response.StatusCode, http.StatusText(response.StatusCode))
	case response.ContentLength > MaxBytes:
		return "", errTooLarge
	}
	if err = b.readText(response.Body); errors.Is(err, io.ErrUnexpectedEOF) {
		err = errors.New("the response was cut short")
	}
	return response.Header.Get("ETag"), err
}

func (s *Spec) newRequest(ctx context.Context, etag string) (*http.Request, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, s.URL, nil)
	if err != nil {
		return nil, errors.New("is not a URL")
	}
	request.Header.Set("User-Agent", "headgate")
	request.Header.Set("Cache-Control", "no-cache") // a cache on the way must not undo a refresh
	if etag != "" {
		request.Header.Set("If-None-Match", etag)
	}
	if s.Credentials != (Secret{}) {
		token, err := s.Credentials.read()
		if err != nil {
			return nil, err
		}
		if !strings.Contains(token, " ") {
			token = "Bearer " + token
		}
		request.Header.Set("Authorization", token)
	}
	return request, nil
}

func (b *builder) readQuery(ctx context.Context, run Querier) error {
	if run == nil {
		return ErrNoQuerier
	}
	database, err := b.spec.Credentials.read()
	if err != nil {
		return err
	}
	var l *layout
	number := 0
	b.unit = "row"
	return run(ctx, database, b.spec.Query, func(cells []string) (err error) {
		if l == nil {
			l, err = b.spec.findColumns(cells)
			return err
		}
		number++
		return b.addRecord(number, l, cells)
	})
}
