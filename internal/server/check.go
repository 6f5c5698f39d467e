package server

import (
	"context"
	"net/http"

	"github.com/headgate/headgate/internal/engine"
	"github.com/headgate/headgate/internal/httpgate"
	"github.com/headgate/headgate/internal/jsonapi"
	"github.com/headgate/headgate/internal/rules"
)

type checkRequest struct {
	Rule *string       `json:"rule"`
	Key  jsonapi.Texts `json:"key"`

	jsonapi.Description

	Peek    bool           `json:"peek"`
	Wait    bool           `json:"wait"`
	Reserve bool           `json:"reserve"`
	TTL     *jsonapi.Whole `json:"ttl_ms"`
}

type ruleAnswer struct {
	Allowed bool   `json:"allowed"`
	Reason  string `json:"reason,omitempty"`
	Rule    string `json:"rule"`
	Shadow  bool   `json:"shadow,omitempty"`
	quotaAnswer
	Remaining  int64 `json:"remaining"`
	RetryAfter int64 `json:"retry_after_ms"`
	ResetAfter int64 `json:"reset_after_ms"`
	Delay      int64 `json:"delay_ms"`
	Degraded   bool  `json:"degraded"`
}

type checkResponse struct {
	ruleAnswer
	Plan        string       `json:"plan,omitempty"`
	Reservation string       `json:"reservation,omitempty"`
	Rules       []ruleAnswer `json:"rules"`

	Refusal *refusalAnswer `json:"refusal,omitempty"`
}

func (a *api) check(w http.ResponseWriter, r *http.Request) error {
	var request checkRequest
	if err := jsonapi.ReadBody(w, r, &request); err != nil {
		return err
	}
	ttl, err := jsonapi.ReadMillis("ttl_ms", request.TTL, defaultTTL)
	if err != nil {
		return err
	}
	ctx := r.Context()
	v, err := a.decide(ctx, &request)
	if err != nil {
		return err
	}
	var reservation string
	if request.Reserve && v.Allowed {
		reservation = v.Handoff(ctx, ttl)
	}
	httpgate.SetHeaders(w.Header(), v)
	writeJSON(w, v.Status(), renderVerdict(v, reservation))
	return nil
}

func (a *api) decide(ctx context.Context, request *checkRequest) (*engine.Verdict, error) {
	intent, err := request.intent()
	if err != nil {
		return nil, err
	}
	described, err := request.Request()
	switch {
	case err != nil:
		return nil, err
	case request.Rule != nil:
		return a.Engine.DecideKey(ctx, *request.Rule, request.Key, described, intent)
	case request.Key != nil:
		return nil, jsonapi.BadField("rule", "is required with a key")
	}
	return a.Engine.Decide(ctx, described, intent)
}

func (c *checkRequest) intent() (engine.Intent, error) {
	switch {
	case c.Peek && (c.Wait || c.Reserve):
		return 0, jsonapi.BadField("peek", "charges nothing, so it cannot go with wait or reserve")
	case c.TTL != nil && !c.Reserve:
		return 0, jsonapi.BadField("ttl_ms", "needs reserve")
	case c.Peek:
		return engine.Peek, nil
	}
	intent := engine.Once
	if c.Reserve {
		intent = engine.Reserve
	}
	if c.Wait {
		intent |= engine.Wait
	}
	return intent, nil
}

// renderVerdict leaves out of each delay what the server has already waited, so
// that a caller can always sleep for delay_ms.
func renderVerdict(v *engine.Verdict, reservation string) checkResponse {
	render := func(rule string, a *engine.Answer) ruleAnswer {
		return ruleAnswer{
			Allowed: a.Allowed, Reason: a.Reason, Rule: rule, Remaining: a.Remaining, Degraded: a.Degraded,
			RetryAfter: jsonapi.CeilMillis(a.RetryAfter), ResetAfter: jsonapi.CeilMillis(a.ResetAfter), Delay: jsonapi.CeilMillis(max(a.Delay-v.Waited, 0)),
		}
	}
	response := checkResponse{ruleAnswer: render(v.Name, &v.Answer), Reservation: reservation, Rules: make([]ruleAnswer, len(v.Rules))}
	response.Refusal = renderRefusal(v)
	response.quotaAnswer = quotaOf(v.Deciding)
	if v.PlanUnknown {
		response.Plan = "unknown"
	}
	for i := range v.Rules {
		result := &v.Rules[i]
		response.Rules[i] = render(result.Rule.Name, &result.Answer)
		response.Rules[i].Shadow = result.Mode == rules.Shadow && !result.Unlimited
		response.Rules[i].quotaAnswer = quotaOf(result)
	}
	return response
}
