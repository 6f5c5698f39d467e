package server

import (
	"context"
	"net/http"

	"github.com/headgate/headgate/internal/jsonapi"
)

type blockRequest struct {
	Rule     string         `json:"rule"`
	Key      jsonapi.Texts  `json:"key"`
	Duration *jsonapi.Whole `json:"duration_ms"`
}

func (a *api) block(w http.ResponseWriter, r *http.Request) error {
	var request blockRequest
	if err := jsonapi.ReadBody(w, r, &request); err != nil {
		return err
	}
	duration, err := jsonapi.ReadMillis("duration_ms", request.Duration, 0)
	if err != nil {
		return err
	}
	if err := a.Engine.Block(context.WithoutCancel(r.Context()), request.Rule, request.Key, duration); err != nil {
		return err
	}
	writeJSON(w, http.StatusOK, map[string]bool{"blocked": true})
	return nil
}
