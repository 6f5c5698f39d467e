package reqbody

import (
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/headgate/headgate/internal/testenv"
)

// chunked is a request whose length is not stated.
func chunked(body io.Reader) *http.Request {
	return httptest.NewRequest(http.MethodPost, "/", io.MultiReader(body))
}

func padded(size int) string { return `{"a": "b"}` + strings.Repeat(" ", size-10) }

func wantNoMemoryInUse(t *testing.T) {
	t.Helper()
	if used := MemoryInUse(); used != 0 {
		t.Errorf("%d bytes are still charged", used)
	}
}

func TestTheApplicationGetsTheWholeBodyWhateverWasRead(t *testing.T) {
	const most = 50_000
	for _, size := range []int{10, readSize, most, most + 1, 3 * most} {
		text, want := padded(size), "b"
		if size > most {
			want = "413"
		}
		for _, r := range []*http.Request{
			httptest.NewRequest(http.MethodPost, "/", strings.NewReader(text)),
			chunked(iotest.HalfReader(strings.NewReader(text))),
			chunked(iotest.DataErrReader(strings.NewReader(text))),
		} {
			b := Stream(r)
			if got := outcome(b.JSON("a", r.Header, most)); got != want {
				t.Errorf("%d bytes give %s", size, got)
			}
			if refusedUnread := size > most && r.ContentLength > 0; b.Waited() == refusedUnread {
				t.Errorf("%d bytes with a length of %d: read is %v", size, r.ContentLength, b.Waited())
			}
			passed, _ := b.Pass(r)
			if got, err := io.ReadAll(passed.Body); err != nil || string(got) != text {
				t.Errorf("of %d bytes the application got %d: %v", size, len(got), err)
			}
			wantNoMemoryInUse(t) // before Release, as a response may stream for long
		}
	}
}

func TestABodyThatBreaksOffDoesSoForTheApplicationToo(t *testing.T) {
	r := chunked(io.MultiReader(strings.NewReader(`{"a"`), iotest.ErrReader(io.ErrUnexpectedEOF)))
	b := Stream(r)
	defer b.Release()
	if _, err := b.Len(100); err != errCutShort {
		t.Errorf("got %v", err)
	}
	passed, _ := b.Pass(r)
	if got, err := io.ReadAll(passed.Body); string(got) != `{"a"` || !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("the application got %q, %v", got, err)
	}
}

func TestAStatedLengthIsNotRead(t *testing.T) {
	b := Stream(httptest.NewRequest(http.MethodPost, "/", strings.NewReader(padded(500))))
	if n, err := b.Len(100); n != 500 || err != nil || b.Waited() {
		t.Errorf("got %d, %v", n, err)
	}
	b = Stream(chunked(strings.NewReader(padded(50))))
	defer b.Release()
	if n, err := b.Len(100); n != 50 || err != nil {
		t.Errorf("in chunks: %d, %v", n, err)
	}
}

func TestAnEarlierMiddlewaresBodyIsTheOneThatCounts(t *testing.T) {
	r := httptest.NewRequest(http.MethodPost, "/", strings.NewReader("short"))
	r.Body = io.NopCloser(strings.NewReader(padded(5000)))
	b := Stream(r)
	defer b.Release()
	if got := outcome(b.JSON("a", nil, 1<<20)); got != "b" {
		t.Errorf("an expanded body gives %s", got)
	}
	r.Body = http.MaxBytesReader(nil, io.NopCloser(strings.NewReader(padded(5000))), 100)
	b = Stream(r)
	defer b.Release()
	if got := outcome(b.JSON("a", nil, 1<<20)); got != "413" {
		t.Errorf("a limited body gives %s", got)
	}
}

const mebibyte = 1 << 20

func readWhole(size int) (*Body, string) {
	b := Stream(httptest.NewRequest(http.MethodPost, "/", strings.NewReader(padded(size))))
	return b, outcome(Values{Texts: []string{"read"}}, b.load(mebibyte))
}

func TestLargeBodiesLeaveRoomForSmallOnes(t *testing.T) {
	defer wantNoMemoryInUse(t)
	for i := range 50 {
		b, got := readWhole(mebibyte)
		defer b.Release()
		if fits := i < 48; (got == "read") != fits || !fits && got != "503" {
			t.Fatalf("body %d: %s", i, got)
		}
	}
	b, got := readWhole(smallBody)
	defer b.Release()
	if got != "read" || MemoryInUse() > leastBudget {
		t.Errorf("a small body: %s, with %d bytes in use", got, MemoryInUse())
	}
}

func TestStalledBodiesGiveWay(t *testing.T) {
	testenv.OnVirtualTime(t, func(t *testing.T) {
		var clients []*io.PipeWriter
		results := make(chan *Error, 48)
		almostAll := []byte(padded(mebibyte - 1))
		for range cap(results) {
			reader, client := io.Pipe()
			clients = append(clients, client)
			go func() {
				r := chunked(reader)
				b := Stream(r)
				defer b.Release()
				_, err := b.Len(mebibyte)
				if _, lost := b.Pass(r); lost != err {
					t.Errorf("read with %v, and passed with %v", err, lost)
				}
				results <- err
			}()
			_, _ = client.Write(almostAll)
			synctest.Wait()
		}
		for _, want := range []string{"503", "read"} {
			b, got := readWhole(mebibyte)
			if b.Release(); got != want {
				t.Errorf("got %s, want %s", got, want)
			}
			time.Sleep(slowAfter)
		}
		for i, client := range clients {
			client.Close()
			if err := <-results; (err == errTooSlow) != (i == 0) || i > 0 && err != nil {
				t.Errorf("client %d: %v", i, err)
			}
		}
		synctest.Wait()
		wantNoMemoryInUse(t)
	})
}
