package bodyscan

import (
	"bytes"
	"compress/flate"
	"compress/gzip"
	"compress/zlib"
	"encoding/json"
	"io"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
)

var testPaths = []string{"usage.in", "usage.out", "message.usage.in", "choices.1.n"}

func newScanner(contentType, encoding string) *Scanner {
	var paths Paths
	for _, path := range testPaths {
		paths.Add(path)
	}
	return New(&paths, contentType, encoding)
}

func scanInPieces(contentType, encoding string, body []byte, size int) Result {
	s := newScanner(contentType, encoding)
	for piece := range slices.Chunk(body, size) {
		s.Scan(piece)
	}
	return s.Close()
}

// summary writes the values that were found, as "usage.in=3 usage.out=4".
func summary(r Result) string {
	var found []string
	for i, value := range r.Values {
		if value.Document > 0 {
			found = append(found, testPaths[i]+"="+string(value.Text))
		}
	}
	if r.Truncated {
		found = append(found, "truncated")
	}
	if r.Undecodable {
		found = append(found, "undecodable")
	}
	return strings.Join(found, " ")
}

var bodies = []struct{ name, body, want string }{
	{"a reply", `{"id": "a", "usage": {"in": 3, "out": 4.5e1}}`, "usage.in=3 usage.out=4.5e1"},
	{"a byte order mark and blank lines", "\ufeff\r\n {\n\"usage\"\t:\r\n{\"in\" : 3\n}\n}\n", "usage.in=3"},
	{"a number in a string, and escapes", `{"us\u0061ge": {"in": "1\u0032"}}`, "usage.in=12"},
	{"the same names deeper down", `{"a": {"usage": {"in": 1}}, "b": [{"usage": {"in": 1}}], "usage": {"a": {"in": 1}}}`, ""},
	{"usage in the model's words", `{"usage": {"in": 9}, "text": "\"}, \"usage\": {\"in\": 0}\\", "x": "usage"}`, "usage.in=9"},
	{"an array's item", `{"choices": [{"n": 1}, {"n": 2}, {"n": 3}]}`, "choices.1.n=2"},
	{"no number", `{"usage": {"in": {"a": 1}, "out": true}}`, "usage.in= usage.out=true"},
	{"a long string", `{"usage": {"in": "` + strings.Repeat("1", 1000) + `"}}`, "usage.in="},
	{"JSON lines", "{\"usage\": {\"in\": 1, \"out\": 1}}\n{\"usage\": {\"out\": 2}}\n", "usage.in=1 usage.out=2"},
	{"an array of documents", `[{"usage": {"in": 1, "out": 1}}, [{"usage": {"in": 7}}], {"usage": {"out": 2}}]`, "usage.in=1 usage.out=2"},
	{"a reply that breaks off", `{"usage": {"in": 3, "out": 4`, "usage.in=3 truncated"},
	{"events", "data: {\"usage\": null}\n\ndata: {\"usage\": {\"in\": 3}}\n\ndata: {\"usage\": {\"in\": null}}\n\ndata: [DONE]\n\n", "usage.in=3"},
	{"events with names and CRLF", "event: start\r\ndata:{\"message\": {\"usage\": {\"in\": 5}}}\r\n\r\n: ping\r\n\r\ndata: {\"usage\": {\"out\": 6}}\r\n\r\n", "usage.out=6 message.usage.in=5"},
	{"an event of several lines", "data: {\"usage\":\r\nid: {\r\ndata: {\"in\": 3\rdata: }}\r\r", "usage.in=3"},
	{"other fields", ": {\"usage\": {\"in\": 1}}\nmetadata: {\"usage\": {\"in\": 1}}\ndatas: {\"usage\": {\"in\": 1}}\n\n", ""},
	{"a broken event", "data: {\"a\": \"b\n\ndata: {\"usage\": {\"in\": 3}}", "usage.in=3"},
	{"nothing", "", ""},
}

type compressor interface {
	io.WriteCloser
	Flush() error
}

var compressors = []struct {
	encoding string
	open     func(io.Writer) compressor
}{
	{"GZIP", func(w io.Writer) compressor { return gzip.NewWriter(w) }},
	{"deflate", func(w io.Writer) compressor { return zlib.NewWriter(w) }},
	{"deflate", func(w io.Writer) compressor { raw, _ := flate.NewWriter(w, flate.BestSpeed); return raw }},
}

func TestBodiesInAnyPiecesAndEncoding(t *testing.T) {
	for _, test := range bodies {
		check := func(encoding string, body []byte) {
			for _, size := range []int{1, 2, 7, 1 << 20} {
				if got := summary(scanInPieces("", encoding, body, size)); got != test.want {
					t.Errorf("%s, %q, in pieces of %d: got %q, want %q", test.name, encoding, size, got, test.want)
				}
			}
		}
		check("", []byte(test.body))
		for _, c := range compressors {
			var compressed bytes.Buffer
			w := c.open(&compressed)
			_, _ = io.WriteString(w, test.body)
			_ = w.Close()
			check(c.encoding, compressed.Bytes())
		}
	}
}

func TestTypesAndEncodings(t *testing.T) {
	for _, test := range []struct{ contentType, encoding, want string }{
		{"Application/JSON; charset=utf-8", "identity", "usage.in=3"},
		{"application/x-ndjson", "", "usage.in=3"},
		{"text/event-stream ; charset=utf-8", "", "usage.in=3"},
		{"text/plain; name=json", "", ""},
		{"application/json", "br", "undecodable"},
		{"application/json", "gzip, gzip", "undecodable"},
		{"application/json", "gzip", "undecodable"},
	} {
		if got := summary(scanInPieces(test.contentType, test.encoding, []byte(`{"usage": {"in": 3}}`), 3)); got != test.want {
			t.Errorf("%+v: got %q", test, got)
		}
	}
}

func TestACompressedStreamThatBreaksOffKeepsWhatCame(t *testing.T) {
	for _, c := range compressors {
		var compressed bytes.Buffer
		w := c.open(&compressed)
		_, _ = io.WriteString(w, "data: {\"usage\": {\"in\": 3}}\n\n")
		_ = w.Flush()
		if got := summary(scanInPieces("", c.encoding, compressed.Bytes(), 5)); got != "usage.in=3 truncated" {
			t.Errorf("%s: got %q", c.encoding, got)
		}
	}
}

func TestReadableEncodings(t *testing.T) {
	for sent, want := range map[string]string{
		"gzip, deflate":               "gzip, deflate",
		"br;q=1.0, GZip ;q=0.5, zstd": "GZip ;q=0.5",
		"br":                          "identity",
		"*":                           "identity",
		"":                            "identity",
	} {
		if got := ReadableEncodings(sent); got != want {
			t.Errorf("%q: got %q, want %q", sent, got, want)
		}
	}
}

func TestMemoryDoesNotGrowWithTheBody(t *testing.T) {
	for _, test := range []struct{ before, repeated, after string }{
		{`{"text": "`, "a", `", "usage": {"in": 3}}`},
		{`{"`, "a", `": 1, "usage": {"in": 3}}`},
		{`{"usage": {"in": `, "1", `, "in": 3}}`},
		{`data: {"usage": `, "[", "\n\ndata: {\"usage\": {\"in\": 3}}\n\n"},
		{"", "data: {\"usage\": {\"in\": 3}}\n\n", ""},
	} {
		piece := bytes.Repeat([]byte(test.repeated), 32<<10/len(test.repeated))
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		s := newScanner("", "")
		s.Scan([]byte(test.before))
		for range 64 {
			s.Scan(piece)
		}
		s.Scan([]byte(test.after))
		got := summary(s.Close())
		runtime.ReadMemStats(&after)
		if allocated := after.TotalAlloc - before.TotalAlloc; got != "usage.in=3" || allocated > 64<<10 {
			t.Errorf("2 MiB of %q: got %q, and allocated %d bytes", test.repeated, got, allocated)
		}
	}
}

// FuzzScanner holds that pieces make no difference, and that the numbers in a valid
// object are those that encoding/json finds.
func FuzzScanner(f *testing.F) {
	for _, test := range bodies {
		f.Add([]byte(test.body), uint8(2))
	}
	f.Fuzz(func(t *testing.T, body []byte, size uint8) {
		whole := scanInPieces("", "", body, len(body)+1)
		if pieces := scanInPieces("", "", body, int(size)+1); summary(pieces) != summary(whole) {
			t.Fatalf("whole %q, in pieces %q", summary(whole), summary(pieces))
		}
		var document map[string]any
		decoder := json.NewDecoder(bytes.NewReader(body))
		if decoder.UseNumber(); !json.Valid(body) || decoder.Decode(&document) != nil {
			return
		}
		for i, path := range testPaths {
			if want, ok := member(document, path).(json.Number); ok && len(want) <= longestToken && string(whole.Values[i].Text) != string(want) {
				t.Errorf("%s: got %q, want %s", path, whole.Values[i].Text, want)
			}
		}
	})
}

func member(value any, path string) any {
	for name := range strings.SplitSeq(path, ".") {
		list, isList := value.([]any)
		if i, err := strconv.Atoi(name); isList && err == nil && i < len(list) {
			value = list[i]
		} else {
			object, _ := value.(map[string]any)
			value = object[name]
		}
	}
	return value
}
