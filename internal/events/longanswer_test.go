package events

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

func TestAnAnswerMayHave1MiBOfHeaders(t *testing.T) {
	for size, delivers := range map[int]bool{mostHeaderBytes - 1000: true, mostHeaderBytes + 1000: false} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("X-Long", strings.Repeat("a", size))
		}))
		defer server.Close()
		receiver, err := NewReceiver(server.URL, "whsec_"+strings.Repeat("A", 44))
		if err != nil {
			t.Fatal(err)
		}
		if err := receiver.post(t.Context(), "id", "{}"); (err == nil) != delivers {
			t.Errorf("%d bytes of headers: got %v", size, err)
		}
	}
}
