package server

import (
	"net/http"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/engine"
	"github.com/headgate/headgate/internal/httpgate"
	"github.com/headgate/headgate/internal/jsonapi"
	"github.com/headgate/headgate/internal/rules"
)

// quotaAnswer is what an answer says of a rule's limit, beside what remains.
type quotaAnswer struct {
	Limit     int64  `json:"limit"`
	Used      int64  `json:"used"`
	Overage   *int64 `json:"overage,omitempty"`
	Unlimited bool   `json:"unlimited,omitempty"`
}

// quotaOf takes nil if no rule had a say.
func quotaOf(r *engine.Result) quotaAnswer {
	if r == nil {
		return quotaAnswer{}
	}
	q := quotaAnswer{Limit: r.Limit.Capacity(), Used: r.Used, Unlimited: r.Unlimited}
	if r.Limit.IsSoft() && !r.Unlimited {
		q.Overage = new(r.Overage())
	}
	return q
}

// ruleUsage leaves out each figure that is not known, so that none reads as 0.
type ruleUsage struct {
	Rule       string       `json:"rule"`
	Reason     string       `json:"reason,omitempty"`
	Shadow     bool         `json:"shadow,omitempty"`
	Unlimited  bool         `json:"unlimited,omitempty"`
	Limit      *int64       `json:"limit,omitempty"`
	Used       *int64       `json:"used,omitempty"`
	Remaining  *int64       `json:"remaining,omitempty"`
	Overage    *int64       `json:"overage,omitempty"`
	Window     *usageWindow `json:"window,omitempty"`
	Period     int64        `json:"period_ms,omitempty"`
	ResetAfter *int64       `json:"reset_after_ms,omitempty"`
}

type usageWindow struct {
	Start time.Time `json:"start"`
	End   time.Time `json:"end"`
}

type usageResponse struct {
	Rules []ruleUsage `json:"rules"`
	Plan  string      `json:"plan,omitempty"`
}

func (a *api) usage(w http.ResponseWriter, r *http.Request) error {
	var request checkRequest
	if err := jsonapi.ReadBody(w, r, &request); err != nil {
		return err
	}
	request.Peek, request.Wait, request.Reserve, request.TTL = true, false, false, nil
	v, err := a.decide(r.Context(), &request)
	switch {
	case err != nil:
		return err
	case v.Degraded, r.Context().Err() != nil: // a failure mode's figures are not the customer's
		return headgate.ErrStoreDown
	case v.Status() == http.StatusServiceUnavailable:
		w.Header().Set("Retry-After", "1")
		httpgate.WriteProblem(w, v.Status(), "the usage is not known yet ("+v.Reason+"); it is safe to try again")
		return nil
	}
	response := usageResponse{Rules: make([]ruleUsage, 0, len(v.Rules))}
	if v.PlanUnknown {
		response.Plan = "unknown"
	}
	for i := range v.Rules {
		response.Rules = append(response.Rules, usageOf(&v.Rules[i]))
	}
	for _, m := range v.Skipped {
		if m.Standing == rules.Unlimited && m.Mode != rules.Off {
			response.Rules = append(response.Rules, ruleUsage{Rule: m.Rule.Name, Unlimited: true})
		}
	}
	writeJSON(w, http.StatusOK, response)
	return nil
}

func usageOf(r *engine.Result) ruleUsage {
	q := quotaOf(r)
	u := ruleUsage{Rule: r.Rule.Name, Shadow: r.Mode == rules.Shadow && !r.Unlimited, Unlimited: r.Unlimited}
	if r.Reason == engine.MissingKey || r.Reason == engine.Blocked {
		u.Reason = r.Reason
	}
	if r.Reason == engine.MissingKey {
		return u
	}
	u.Used, u.Overage, u.ResetAfter = &q.Used, q.Overage, new(jsonapi.CeilMillis(r.ResetAfter))
	if !r.Unlimited {
		u.Limit, u.Remaining = &q.Limit, &r.Remaining
	}
	if start, end := r.Window(); !end.IsZero() {
		u.Window = &usageWindow{start, end}
	} else if !r.Rule.HoldsSlot() {
		u.Period = jsonapi.CeilMillis(r.Limit.Rate().Period())
	}
	return u
}
