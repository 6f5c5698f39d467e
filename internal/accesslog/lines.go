package accesslog

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const blockSize = 64 << 10

var errTooLong = errors.New("the line is longer than 1 MiB")

// decode undoes gzip and a byte-order mark's encoding.
func decode(raw io.Reader) (io.Reader, error) {
	buffered := bufio.NewReaderSize(raw, blockSize)
	var text io.Reader = buffered
	if magic, _ := buffered.Peek(2); bytes.Equal(magic, []byte{0x1f, 0x8b}) {
		unzipped, err := gzip.NewReader(buffered)
		if err != nil {
			return nil, err
		}
		text = unzipped
	}
	return transform.NewReader(text, unicode.BOMOverride(transform.Nop)), nil
}

// A lineReader splits text at LF, CRLF or CR. Unlike bufio.Scanner it goes on
// after a line that is too long, and allocates once a block instead of once a line.
type lineReader struct {
	from    io.Reader
	buffer  []byte
	err     error  // what ended the input
	text    string // read and not yet returned
	noLF    int    // text[:noLF] is known to hold no LF, which keeps CR-only files linear
	afterCR bool   // an LF that comes next ends no line
	discard bool   // inside a line that was reported as too long
	number  int    // of the line last returned
	size    int64  // bytes read
}

// next returns a line without its end, or io.EOF or the input's error. A line
// that is too long gives errTooLong, then errNothing for each further piece.
func (r *lineReader) next() (string, error) {
	for {
		if r.afterCR && r.text != "" {
			r.text, r.afterCR = strings.TrimPrefix(r.text, "\n"), false
		}
		end := r.lineEnd()
		if end == len(r.text) && r.err == nil && end <= MaxLine {
			r.fill()
			continue
		}
		if r.text == "" {
			return "", r.err
		}

		line, ended, discarded := r.text[:end], end < len(r.text), r.discard
		if ended {
			r.afterCR = r.text[end] == '\r'
			end++
		}
		r.text, r.noLF, r.discard = r.text[end:], max(r.noLF-end, 0), !ended
		if discarded {
			return "", errNothing
		}
		if r.number++; len(line) > MaxLine {
			return "", errTooLong
		}
		return line, nil
	}
}

func (r *lineReader) lineEnd() int {
	if i := strings.IndexByte(r.text[r.noLF:], '\n'); i >= 0 {
		r.noLF += i
	} else {
		r.noLF = len(r.text)
	}
	if i := strings.IndexByte(r.text[:r.noLF], '\r'); i >= 0 {
		return i
	}
	return r.noLF
}

func (r *lineReader) fill() {
	if r.buffer == nil {
		r.buffer = make([]byte, blockSize)
	}
	// Not io.ReadFull, which reports a short last block as gzip reports a cut file.
	n := 0
	for n < len(r.buffer) && r.err == nil {
		var read int
		read, r.err = r.from.Read(r.buffer[n:])
		n += read
	}
	var text strings.Builder // which copies the block once, where += would twice
	text.Grow(len(r.text) + n)
	text.WriteString(r.text)
	text.Write(r.buffer[:n])
	r.text = text.String()
	r.size += int64(n)
}
