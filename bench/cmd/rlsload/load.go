package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	common "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	rls "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/credentials/insecure"
)

const connectTimeout = 10 * time.Second

type entry struct{ key, value string }

// A load is callers that each send their next call when the last is answered.
type load struct {
	domain                     string
	descriptors                [][]entry
	keys, callers, connections int
	duration, timeout          time.Duration
}

type result struct {
	OK        int           `json:"ok"`
	OverLimit int           `json:"over_limit"`
	Failed    int           `json:"failed"`
	LastError string        `json:"last_error,omitempty"`
	PerSecond float64       `json:"per_second"`
	P50       time.Duration `json:"p50_ns"`
	P99       time.Duration `json:"p99_ns"`
	Longest   time.Duration `json:"longest_ns"`

	latencies []time.Duration
}

func (l *load) addDescriptor(text string) error {
	var entries []entry
	for pair := range strings.SplitSeq(text, ",") {
		key, value, ok := strings.Cut(pair, "=")
		if !ok {
			return fmt.Errorf("want KEY=VALUE, found %q", pair)
		}
		entries = append(entries, entry{key, value})
	}
	l.descriptors = append(l.descriptors, entries)
	return nil
}

func (l *load) run(ctx context.Context, address string) (result, error) {
	if min(l.keys, l.callers, l.connections) < 1 || min(l.duration, l.timeout) <= 0 {
		return result{}, errors.New("-keys, -callers, -connections, -duration and -timeout must be above 0")
	}
	if l.descriptors == nil {
		l.descriptors = [][]entry{{{"key", "{key}"}}}
	}
	var clients []rls.RateLimitServiceClient
	for range l.connections {
		conn, err := connect(ctx, address)
		if err != nil {
			return result{}, err
		}
		defer conn.Close()
		clients = append(clients, rls.NewRateLimitServiceClient(conn))
	}

	start, parts := time.Now(), make([]result, l.callers)
	running, stop := context.WithTimeout(ctx, l.duration)
	defer stop()
	var callers sync.WaitGroup
	for i := range parts {
		callers.Go(func() {
			for running.Err() == nil {
				l.call(clients[i%len(clients)], &parts[i])
			}
		})
	}
	callers.Wait()
	return sum(parts, time.Since(start)), nil
}

func connect(ctx context.Context, address string) (*grpc.ClientConn, error) {
	// Like Envoy, this client keeps its flow control windows fixed.
	conn, err := grpc.NewClient(address, grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithStaticStreamWindowSize(1<<20), grpc.WithStaticConnWindowSize(1<<20))
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	conn.Connect()
	for state := conn.GetState(); state != connectivity.Ready; state = conn.GetState() {
		if !conn.WaitForStateChange(ctx, state) {
			conn.Close()
			return nil, fmt.Errorf("no gRPC server at %s within %v", address, connectTimeout)
		}
	}
	return conn, nil
}

func (l *load) call(client rls.RateLimitServiceClient, r *result) {
	request, key := &rls.RateLimitRequest{Domain: l.domain}, strconv.Itoa(rand.IntN(l.keys))
	for _, entries := range l.descriptors {
		descriptor := &common.RateLimitDescriptor{}
		for _, e := range entries {
			descriptor.Entries = append(descriptor.Entries, &common.RateLimitDescriptor_Entry{Key: e.key, Value: strings.ReplaceAll(e.value, "{key}", key)})
		}
		request.Descriptors = append(request.Descriptors, descriptor)
	}
	ctx, cancel := context.WithTimeout(context.Background(), l.timeout)
	defer cancel()
	start := time.Now()
	response, err := client.ShouldRateLimit(ctx, request)
	r.latencies = append(r.latencies, time.Since(start))
	switch {
	case err != nil:
		r.Failed, r.LastError = r.Failed+1, err.Error()
	case response.OverallCode == rls.RateLimitResponse_OK:
		r.OK++
	default:
		r.OverLimit++
	}
}

func sum(parts []result, took time.Duration) (all result) {
	for _, part := range parts {
		all.OK, all.OverLimit, all.Failed = all.OK+part.OK, all.OverLimit+part.OverLimit, all.Failed+part.Failed
		all.LastError, all.latencies = cmp.Or(part.LastError, all.LastError), append(all.latencies, part.latencies...)
	}
	if n := len(all.latencies); n > 0 {
		slices.Sort(all.latencies)
		all.P50, all.P99, all.Longest = all.latencies[n/2], all.latencies[n*99/100], all.latencies[n-1]
		all.PerSecond = float64(all.OK+all.OverLimit) / took.Seconds()
	}
	return all
}
