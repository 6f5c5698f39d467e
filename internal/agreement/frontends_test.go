package agreement_test

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"time"

	common "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	rls "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/grpclimit"
	"github.com/headgate/headgate/httplimit"
	"github.com/headgate/headgate/internal/envoy"
	"github.com/headgate/headgate/internal/watch"
	"github.com/headgate/headgate/policy"
	"github.com/headgate/headgate/shed"
)

const workerRamp = time.Second

// A sender makes one request. If that is admitted it calls work, which returns the response's status.
type sender func(ctx context.Context, user string, work func() int) answer

// A frontEnd is called through its handler, as sockets cannot run on virtual time.
type frontEnd struct {
	name string
	has  feature
	open func(*stage) sender
	// isLibrary is a front end inside a user's program.
	isLibrary bool
	// chainsShedders has an interceptor for each shedder.
	chainsShedders bool
	// saysOnlyOverLimit is a protocol with one kind of refusal.
	saysOnlyOverLimit bool
}

const (
	everything = ^feature(0)
	basics     = severalLimits | deadlines | failureModes
)

var frontEnds = []frontEnd{
	{name: "httplimit.Policy", has: everything, isLibrary: true, open: func(st *stage) sender {
		return throughMiddleware(httplimit.Policy(st.limiter, st.publicPolicy()))
	}},
	{name: "httplimit.Limit", has: deadlines | failureModes, isLibrary: true, open: func(st *stage) sender {
		limit := st.node.Engine.Policy().Rules[0].Limit
		return throughMiddleware(httplimit.Limit(st.limiter, limit, httplimit.WithKey(func(r *http.Request) string { return r.Header.Get("X-User") })))
	}},
	{name: "the proxy", has: everything, open: func(st *stage) sender { return throughMiddleware(st.node.Limit) }},
	{name: "grpclimit.Policy", has: everything, isLibrary: true, open: func(st *stage) sender {
		return throughInterceptors(grpclimit.Policy(st.limiter, st.publicPolicy()))
	}},
	{name: "grpclimit.Limit", has: basics | concurrency | fleetShedder | workerShedder, isLibrary: true, chainsShedders: true, open: openGRPCLimit},
	{name: "the decision API", has: basics | lockouts | liveChanges | policyFields, open: func(st *stage) sender { return openAPI(st, false) }},
	{name: "the decision API with reserve", has: everything &^ workerShedder, open: func(st *stage) sender { return openAPI(st, true) }},
	{name: "forward-auth", has: basics | lockouts | liveChanges | policyFields, open: openForwardAuth},
	{name: "Envoy", has: basics | liveChanges, saysOnlyOverLimit: true, open: openEnvoy},
}

func (st *stage) publicPolicy() *policy.Policy {
	p, err := policy.Parse("policy.yaml", []byte(st.policy("header.x-user")))
	must(st.T, err)
	return p
}

// call takes headers as name, value, name, value...
func call(ctx context.Context, handler http.Handler, method, target, body string, headers ...string) *httptest.ResponseRecorder {
	r, w := httptest.NewRequestWithContext(ctx, method, target, strings.NewReader(body)), httptest.NewRecorder()
	for i := 0; i < len(headers); i += 2 {
		r.Header.Set(headers[i], headers[i+1])
	}
	handler.ServeHTTP(w, r)
	return w
}

func answerOf(w *httptest.ResponseRecorder) answer {
	switch w.Code {
	case http.StatusOK, http.StatusUnauthorized:
		return served
	case http.StatusTooManyRequests:
		return limited
	case http.StatusServiceUnavailable:
		return unavailable
	}
	return answer(fmt.Sprint(w.Code, " ", w.Body))
}

func throughMiddleware(wrap func(http.Handler) http.Handler) sender {
	type workKey struct{}
	handler := wrap(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.WriteHeader(r.Context().Value(workKey{}).(func() int)())
	}))
	return func(ctx context.Context, user string, work func() int) answer {
		return answerOf(call(context.WithValue(ctx, workKey{}, work), handler, http.MethodPost, "/", "", "X-User", user))
	}
}

func throughInterceptors(chain ...*grpclimit.Interceptor) sender {
	return func(ctx context.Context, user string, work func() int) answer {
		handler := func(context.Context, any) (any, error) {
			if work() == http.StatusUnauthorized {
				return nil, status.Error(codes.Unauthenticated, "wrong password")
			}
			return nil, nil
		}
		for i := len(chain) - 1; i >= 0; i-- {
			next := handler
			handler = func(ctx context.Context, request any) (any, error) {
				return chain[i].Unary(ctx, request, &grpc.UnaryServerInfo{FullMethod: "/a.B/C"}, next)
			}
		}
		_, err := handler(metadata.NewIncomingContext(ctx, metadata.Pairs("x-user", user)), nil)
		switch status.Code(err) {
		case codes.OK, codes.Unauthenticated:
			return served
		case codes.ResourceExhausted:
			return limited
		case codes.Unavailable:
			return unavailable
		}
		return answer(err.Error())
	}
}

func openGRPCLimit(st *stage) sender {
	var chain []*grpclimit.Interceptor
	if st.fleet > 0 {
		fleet, err := shed.NewFleet(st.limiter, shed.FleetConfig{Capacity: st.fleet})
		must(st.T, err)
		chain = append(chain, grpclimit.Shed(fleet, nil))
	}
	if st.worker > 0 {
		worker, err := shed.NewWorker(shed.WorkerConfig{Capacity: st.worker, Ramp: workerRamp})
		must(st.T, err)
		chain = append(chain, grpclimit.Shed(worker, nil))
	}
	return throughInterceptors(append(chain, grpclimit.Limit(st.limiter, func(ctx context.Context, _ string) (checks []headgate.Check) {
		for i, rule := range st.node.Engine.Policy().Rules {
			checks = append(checks, rule.Limit.For(st.limits[i].keyOf(metadata.ValueFromIncomingContext(ctx, "x-user")[0])))
		}
		return checks
	}))...)
}

func (l limit) keyOf(user string) string {
	if l.shared {
		return ""
	}
	return user
}

func openAPI(st *stage, reserve bool) sender {
	api := st.node.API("", func() bool { return true })
	return func(ctx context.Context, user string, work func() int) answer {
		w := call(ctx, api, http.MethodPost, "/v1/check", fmt.Sprintf(`{"headers": {"x-user": %q}, "wait": true, "reserve": %v}`, user, reserve))
		if w.Code != http.StatusOK {
			return answerOf(w)
		}
		var body struct{ Reservation string }
		if err := json.Unmarshal(w.Body.Bytes(), &body); err != nil {
			return answer(err.Error())
		}
		if status := work(); reserve {
			w = call(ctx, api, http.MethodPost, "/v1/settle", fmt.Sprintf(`{"reservation": %q, "status": %d}`, body.Reservation, status))
		}
		return answerOf(w)
	}
}

func openForwardAuth(st *stage) sender {
	api := st.node.API("", func() bool { return true })
	return func(ctx context.Context, user string, work func() int) answer {
		w := call(ctx, api, http.MethodGet, "/v1/auth", "", "X-User", user,
			"X-Forwarded-Method", "POST", "X-Forwarded-Host", "example.com", "X-Forwarded-Uri", "/", "X-Forwarded-For", "192.0.2.1")
		if w.Code == http.StatusOK {
			work()
		}
		return answerOf(w)
	}
}

func openEnvoy(st *stage) sender {
	text := "domain: d\nrefusals: free\ndescriptors:\n"
	for _, l := range st.limits {
		more := ", tolerance: " + cmp.Or(l.tolerance, "0%")
		if l.algorithm == "leaky_bucket" {
			more += fmt.Sprint(", queue: ", l.queue)
		}
		text += fmt.Sprintf("- {key: %s, rate_limit: {algorithm: %s, unit: minute, requests_per_unit: %d%s}}\n", l.name, l.algorithm, l.perMinute, more)
	}
	config, err := envoy.Parse("d.yaml", []watch.File{{Path: "d.yaml", Data: []byte(text)}}, envoy.LoadOptions{})
	must(st.T, err)
	st.useNode("rules: []")
	service, err := envoy.New(st.node.Engine, "", envoy.Options{})
	must(st.T, err)
	service.SetConfig(config)
	st.admin.LocateEnvoy = service.Locate
	st.target = func(limit, user string) (string, string) { return "d." + limit, "d," + limit + "=" + user }

	return func(ctx context.Context, user string, work func() int) answer {
		request := &rls.RateLimitRequest{Domain: "d"}
		for _, l := range st.limits {
			entries := []*common.RateLimitDescriptor_Entry{{Key: l.name, Value: l.keyOf(user)}}
			request.Descriptors = append(request.Descriptors, &common.RateLimitDescriptor{Entries: entries})
		}
		response, err := service.ShouldRateLimit(ctx, request)
		switch {
		case err != nil:
			return answer(err.Error())
		case response.OverallCode == rls.RateLimitResponse_OVER_LIMIT:
			return limited
		}
		work()
		return served
	}
}
