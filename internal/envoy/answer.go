package envoy

import (
	"fmt"
	"maps"
	"math"
	"strconv"
	"strings"
	"time"

	core "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	rls "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"golang.org/x/net/http/httpguts"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/headgate/headgate/internal/algorithm"
)

func statusesOf(hits []hit, at time.Time) []*rls.RateLimitResponse_DescriptorStatus {
	statuses := make([]*rls.RateLimitResponse_DescriptorStatus, len(hits))
	messages := make([]struct { // one allocation for all
		status rls.RateLimitResponse_DescriptorStatus
		reset  durationpb.Duration
	}, len(hits))
	for i := range hits {
		h, status, reset := &hits[i], &messages[i].status, &messages[i].reset
		statuses[i], status.Code = status, rls.RateLimitResponse_OK
		if !h.limited() {
			if h.rule != nil {
				status.LimitRemaining = math.MaxUint32
			}
			continue
		}
		reset.Seconds = int64((h.untilReset(at) + time.Second - 1) / time.Second)
		status.CurrentLimit, status.DurationUntilReset = h.reported, reset
		if !h.over() {
			status.LimitRemaining = clamp32(h.result.Remaining)
		} else if h.refused() {
			status.Code = rls.RateLimitResponse_OVER_LIMIT
		}
	}
	return statuses
}

// blockedStatus is that of the descriptor whose address an operator has blocked.
func blockedStatus(blockedFor time.Duration) *rls.RateLimitResponse_DescriptorStatus {
	return &rls.RateLimitResponse_DescriptorStatus{
		Code: rls.RateLimitResponse_OVER_LIMIT, DurationUntilReset: durationpb.New((blockedFor + time.Second - 1).Truncate(time.Second)),
	}
}

func (h *hit) untilReset(at time.Time) time.Duration {
	d, limit := &h.result.Answer, h.result.Limit
	switch {
	case h.over() && d.RetryAfter > 0:
		return d.RetryAfter
	case limit.Algorithm() == fixedWindow && d.ResetAfter == 0:
		// Nothing is used, but the protocol still names the end of the window.
		window := algorithm.Limit{Period: limit.Rate().Period().Microseconds()}
		if unit, zone := limit.Rate().Calendar(); unit != 0 {
			window.Calendar = &algorithm.Calendar{Unit: algorithm.CalendarUnit(unit), Zone: zone}
		}
		_, end := window.Window(at.UnixMicro())
		return time.UnixMicro(end).Sub(at)
	case h.over() && limit.Algorithm() != fixedWindow:
		return limit.Rate().Period() // it never fits, and 0 would ask for a retry at once
	}
	return d.ResetAfter
}

// HeaderNames are those of the limit, of what remains, and of the seconds until the reset.
type HeaderNames [3]string

// DefaultHeaderNames are envoyproxy/ratelimit's.
var DefaultHeaderNames = HeaderNames{"RateLimit-Limit", "RateLimit-Remaining", "RateLimit-Reset"}

// UnmarshalText reads three names with commas between them.
func (h *HeaderNames) UnmarshalText(text []byte) error {
	names := strings.Split(string(text), ",")
	if len(names) != len(h) {
		return fmt.Errorf("want three names, as in %s; found %q", strings.Join(DefaultHeaderNames[:], ","), text)
	}
	for i, name := range names {
		if h[i] = strings.TrimSpace(name); !httpguts.ValidHeaderFieldName(h[i]) {
			return fmt.Errorf("%q cannot be the name of a header", name)
		}
	}
	return nil
}

// headersOf describes the last ordinary descriptor that is over, or else the first
// of those with the least left.
func headersOf(names HeaderNames, hits []hit, statuses []*rls.RateLimitResponse_DescriptorStatus) []*core.HeaderValue {
	var tightest *rls.RateLimitResponse_DescriptorStatus
	for i, status := range statuses {
		if h := &hits[i]; h.limited() && (tightest == nil || status.LimitRemaining < tightest.LimitRemaining || h.refused() && !h.quota()) {
			tightest = status
		}
	}
	if tightest == nil {
		return nil
	}
	return []*core.HeaderValue{
		{Key: names[0], Value: strconv.FormatUint(uint64(tightest.CurrentLimit.RequestsPerUnit), 10)},
		{Key: names[1], Value: strconv.FormatUint(uint64(tightest.LimitRemaining), 10)},
		{Key: names[2], Value: strconv.FormatInt(tightest.DurationUntilReset.Seconds, 10)},
	}
}

// metadataOf echoes the request, with the metadata of the limits that it passed.
func metadataOf(request *rls.RateLimitRequest, hits []hit) *structpb.Struct {
	descriptors, passed := &structpb.ListValue{}, &structpb.Struct{Fields: map[string]*structpb.Value{}}
	for i, descriptor := range request.Descriptors {
		entries := &structpb.ListValue{}
		for _, entry := range descriptor.GetEntries() {
			entries.Values = append(entries.Values, structpb.NewStringValue(entry.GetKey()+"="+entry.GetValue()))
		}
		echo := map[string]*structpb.Value{"entries": structpb.NewListValue(entries)}
		if limit := descriptor.GetLimit(); limit != nil {
			echo["limit"] = structpb.NewStringValue(limit.String())
		}
		if cost := descriptor.GetHitsAddend(); cost != nil {
			echo["hitsAddend"] = structpb.NewNumberValue(float64(cost.Value))
		}
		descriptors.Values = append(descriptors.Values, structpb.NewStructValue(&structpb.Struct{Fields: echo}))
		if h := &hits[i]; h.limited() && !h.refused() {
			mergeMetadata(passed, h.rule.metadata)
		}
	}
	fields := map[string]*structpb.Value{
		"domain":      structpb.NewStringValue(request.Domain),
		"descriptors": structpb.NewListValue(descriptors),
	}
	if request.HitsAddend != 0 {
		fields["hitsAddend"] = structpb.NewNumberValue(float64(request.HitsAddend))
	}
	if len(passed.Fields) > 0 {
		fields["metadata"] = structpb.NewStructValue(passed)
	}
	return &structpb.Struct{Fields: fields}
}

// mergeMetadata adds to into, at every depth, the keys that it lacks. What is
// nested in into may belong to a rule, so that is copied and never changed.
func mergeMetadata(into, from *structpb.Struct) {
	for key, value := range from.GetFields() {
		present, ok := into.Fields[key]
		if !ok {
			into.Fields[key] = value
		} else if present.GetStructValue() != nil {
			nested := &structpb.Struct{Fields: maps.Clone(present.GetStructValue().Fields)}
			mergeMetadata(nested, value.GetStructValue())
			into.Fields[key] = structpb.NewStructValue(nested)
		}
	}
}
