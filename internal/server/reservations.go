package server

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/internal/engine"
	"github.com/headgate/headgate/internal/jsonapi"
)

const defaultTTL = time.Minute

type settleRequest struct {
	Reservation string                   `json:"reservation"`
	Costs       map[string]jsonapi.Whole `json:"costs"`
	Status      int                      `json:"status"`
}

func (a *api) settle(w http.ResponseWriter, r *http.Request) error {
	var request settleRequest
	if err := jsonapi.ReadBody(w, r, &request); err != nil {
		return err
	}
	ending := engine.Ending{Status: request.Status, Costs: make(map[string]int64, len(request.Costs))}
	for rule, cost := range request.Costs {
		ending.Costs[rule] = int64(cost)
	}
	// A repeat is no error, so that a caller can retry until it hears an answer.
	err := a.Engine.Settle(r.Context(), request.Reservation, ending)
	if err != nil && !errors.Is(err, headgate.ErrSettled) {
		return err
	}
	writeJSON(w, http.StatusOK, map[string]bool{"settled": err == nil})
	return nil
}

type renewRequest struct {
	Reservation string         `json:"reservation"`
	TTL         *jsonapi.Whole `json:"ttl_ms"`
}

func (a *api) renew(w http.ResponseWriter, r *http.Request) error {
	var request renewRequest
	if err := jsonapi.ReadBody(w, r, &request); err != nil {
		return err
	}
	ttl, err := jsonapi.ReadMillis("ttl_ms", request.TTL, defaultTTL)
	if err != nil {
		return err
	}
	if err := a.Engine.Renew(context.WithoutCancel(r.Context()), request.Reservation, ttl); err != nil {
		return err
	}
	writeJSON(w, http.StatusOK, map[string]int64{"ttl_ms": ttl.Milliseconds()})
	return nil
}
