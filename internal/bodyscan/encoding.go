package bodyscan

import (
	"bufio"
	"cmp"
	"compress/flate"
	"compress/gzip"
	"compress/zlib"
	"errors"
	"io"
	"strings"
)

type decoder func(io.Reader) (io.Reader, error)

// decoders holds the content codings that a Scanner reads. Those that are nil need no decoding.
var decoders = map[string]decoder{"": nil, "identity": nil, "gzip": openGzip, "x-gzip": openGzip, "deflate": openDeflate}

func openGzip(r io.Reader) (io.Reader, error) { return gzip.NewReader(r) }

// openDeflate also takes a stream without its zlib header, as some servers send (RFC 9110, section 8.4.1.2).
func openDeflate(r io.Reader) (io.Reader, error) {
	buffered := bufio.NewReader(r)
	head, err := buffered.Peek(2)
	switch {
	case err != nil:
		return nil, err
	case head[0]&0x0f == 8 && (int(head[0])<<8|int(head[1]))%31 == 0:
		return zlib.NewReader(buffered)
	}
	return flate.NewReader(buffered), nil
}

// ReadableEncodings returns an Accept-Encoding header without the codings that a
// Scanner cannot read, such as br, zstd and "*".
func ReadableEncodings(acceptEncoding string) string {
	var kept []string
	for item := range strings.SplitSeq(acceptEncoding, ",") {
		coding, _, _ := strings.Cut(item, ";")
		coding = strings.ToLower(strings.TrimSpace(coding))
		if _, known := decoders[coding]; known && coding != "" {
			kept = append(kept, strings.TrimSpace(item))
		}
	}
	return cmp.Or(strings.Join(kept, ", "), "identity")
}

// An inflater decompresses what is written to it. The standard decoders pull their
// input, so they run on a goroutine of their own.
type inflater struct {
	*io.PipeWriter
	ended chan error
}

func startInflater(open decoder, to io.Writer) *inflater {
	compressed, writer := io.Pipe()
	f := &inflater{writer, make(chan error, 1)}
	go func() {
		defer compressed.Close() // later writes must not wait
		plain, err := open(compressed)
		if err == nil {
			_, err = io.CopyBuffer(to, plain, make([]byte, 4<<10))
		}
		f.ended <- err
	}()
	return f
}

// close waits until all that was written has been passed on.
func (f *inflater) close() (truncated, damaged bool) {
	_ = f.Close() // it cannot fail
	err := <-f.ended
	truncated = errors.Is(err, io.ErrUnexpectedEOF)
	return truncated, err != nil && !truncated && !errors.Is(err, io.EOF) // EOF is an empty body
}
