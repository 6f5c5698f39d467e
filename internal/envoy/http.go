package envoy

import (
	"errors"
	"fmt"
	"io"
	"net/http"

	rls "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
)

// Handler serves /json and /healthcheck, which fails while ready is false or
// the Service is not [Service.Healthy].
func (s *Service) Handler(ready func() bool) http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("/json", s.serveJSON)
	mux.HandleFunc("/healthcheck", func(w http.ResponseWriter, _ *http.Request) {
		if !ready() {
			http.Error(w, "stopping", http.StatusServiceUnavailable)
			return
		}
		if !s.Healthy() {
			http.Error(w, "waiting for a config", http.StatusServiceUnavailable)
			return
		}
		_, _ = io.WriteString(w, "OK")
	})
	return mux
}

func (s *Service) serveJSON(w http.ResponseWriter, r *http.Request) {
	response, err := s.answerJSON(w, r)
	if err != nil {
		code := http.StatusServiceUnavailable
		if status.Code(err) == codes.InvalidArgument {
			code = http.StatusBadRequest
		}
		http.Error(w, status.Convert(err).Message(), code)
		return
	}
	body, err := protojson.Marshal(response)
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	if response.OverallCode == rls.RateLimitResponse_OVER_LIMIT {
		w.WriteHeader(http.StatusTooManyRequests)
	}
	_, _ = w.Write(body)
}

func (s *Service) answerJSON(w http.ResponseWriter, r *http.Request) (*rls.RateLimitResponse, error) {
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxMessageBytes))
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return nil, s.invalid(fmt.Errorf("the body is over the limit of %d MiB", maxMessageBytes>>20))
	}
	var request rls.RateLimitRequest
	if err == nil {
		err = protojson.Unmarshal(body, &request)
	}
	if err != nil {
		return nil, s.invalid(fmt.Errorf("the body is not a RateLimitRequest in JSON: %w", err))
	}
	return s.ShouldRateLimit(r.Context(), &request)
}
