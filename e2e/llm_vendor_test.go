package e2e

import (
	"compress/gzip"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

// A vendorReply has the shape that the vendor's SDK declares, whole and as a stream.
// Each says "Hello, world", for 1,001 tokens of input and 333 of output.
type vendorReply struct {
	whole  string
	events []string
}

const (
	chatUsage      = `"usage": {"prompt_tokens": 1001, "completion_tokens": 333, "total_tokens": 1334, "prompt_tokens_details": {"cached_tokens": 0}}`
	responseObject = `{"object": "response", "status": "completed",` +
		` "output": [{"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Hello, world"}]}],` +
		` "usage": {"input_tokens": 1001, "output_tokens": 333, "total_tokens": 1334, "output_tokens_details": {"reasoning_tokens": 300}}}`
	messageInput = `"input_tokens": 901, "cache_creation_input_tokens": 60, "cache_read_input_tokens": 40`
	geminiStart  = `{"candidates": [{"content": {"parts": [{"text": "Hello"}]}}], "usageMetadata": {"promptTokenCount": 1001, "totalTokenCount": 1001}}`
	geminiEnd    = `{"candidates": [{"content": {"parts": [{"text": ", world"}]}}],` +
		` "usageMetadata": {"promptTokenCount": 1001, "candidatesTokenCount": 33, "thoughtsTokenCount": 300, "totalTokenCount": 1334}}`
)

var vendorReplies = map[string]vendorReply{
	"/v1/chat/completions": {`{"object": "chat.completion", "choices": [{"index": 0, "message": {"role": "assistant", "content": "Hello, world"}}], ` + chatUsage + `}`, []string{
		`{"object": "chat.completion.chunk", "choices": [{"index": 0, "delta": {"content": "Hello"}}], "usage": null}`,
		`{"object": "chat.completion.chunk", "choices": [{"index": 0, "delta": {"content": ", world"}, "finish_reason": "stop"}], "usage": null}`,
		`{"object": "chat.completion.chunk", "choices": [], ` + chatUsage + `}`,
		`[DONE]`,
	}},
	"/v1/responses": {responseObject, []string{
		`{"type": "response.created", "response": {"object": "response", "status": "in_progress", "output": [], "usage": null}}`,
		`{"type": "response.output_text.delta", "delta": "Hello"}`,
		`{"type": "response.output_text.delta", "delta": ", world"}`,
		`{"type": "response.completed", "response": ` + responseObject + `}`,
	}},
	"/v1/embeddings": {whole: `{"object": "list", "data": [{"index": 0, "embedding": "AACAPwAAAEA="}], "usage": {"prompt_tokens": 1001, "total_tokens": 1001}}`},
	"/v1/messages": {`{"type": "message", "content": [{"type": "text", "text": "Hello, world"}], "usage": {` + messageInput + `, "output_tokens": 333}}`, []string{
		`{"type": "message_start", "message": {"type": "message", "content": [], "usage": {` + messageInput + `, "output_tokens": 1}}}`,
		`{"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "Hello"}}`,
		`{"type": "ping"}`,
		`{"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": ", world"}}`,
		`{"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"input_tokens": 901, "cache_read_input_tokens": null, "output_tokens": 333}}`,
		`{"type": "message_stop"}`,
	}},
	"/v1beta/models/large:generateContent":       {whole: geminiEnd},
	"/v1beta/models/large:streamGenerateContent": {"[" + geminiStart + ",\r\n" + geminiEnd + "]", []string{geminiStart, geminiEnd}},
}

// A vendor stands in for a model's API. The words of a prompt can make it fail, be costly, or pause.
type vendor struct {
	*httptest.Server
	resume chan struct{}
}

func startVendor(t *testing.T, admits func(*http.Request) bool) *vendor {
	v := &vendor{resume: make(chan struct{}, 1)}
	v.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		prompt, _ := io.ReadAll(r.Body)
		reply, known := vendorReplies[strings.TrimPrefix(r.URL.Path, "/vendor")]
		switch {
		case !known || !admits(r):
			t.Errorf("the vendor got %s%s with %v", r.Host, r.URL, r.Header)
			w.WriteHeader(http.StatusTeapot)
		case strings.Contains(string(prompt), "please fail"):
			w.Header().Set("Retry-After-Ms", "1")
			w.WriteHeader(http.StatusInternalServerError)
		default:
			v.answer(w, r, string(prompt), reply)
		}
	}))
	t.Cleanup(v.Close)
	return v
}

func (v *vendor) answer(w http.ResponseWriter, r *http.Request, prompt string, reply vendorReply) {
	var body io.Writer = w
	flush := http.NewResponseController(w).Flush
	if strings.Contains(r.Header.Get("Accept-Encoding"), "gzip") {
		w.Header().Set("Content-Encoding", "gzip")
		compressor := gzip.NewWriter(w)
		defer compressor.Close()
		body, flush = compressor, func() error { _ = compressor.Flush(); return http.NewResponseController(w).Flush() }
	}
	if strings.Contains(prompt, "be costly") {
		reply.whole = strings.ReplaceAll(reply.whole, "333", "333000")
	}
	if !strings.Contains(prompt, `"stream":true`) && r.URL.Query().Get("alt") != "sse" {
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprint(body, reply.whole)
		return
	}
	w.Header().Set("Content-Type", "text/event-stream; charset=utf-8")
	for _, event := range reply.events {
		if strings.Contains(event, chatUsage) && !strings.Contains(prompt, `"include_usage":true`) {
			continue
		}
		var named struct{ Type string }
		if json.Unmarshal([]byte(event), &named) == nil && named.Type != "" {
			fmt.Fprintf(body, "event: %s\n", named.Type)
		}
		fmt.Fprintf(body, "data: %s\n\n", event)
		if flush() == nil && strings.Contains(event, `"Hello"`) && strings.Contains(prompt, "please pause") {
			select {
			case <-v.resume:
			case <-r.Context().Done():
				return
			}
		}
	}
}
