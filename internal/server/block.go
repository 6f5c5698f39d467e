package server

import (
	"context"
	"net/http"
)

type blockRequest struct {
	Rule     string `json:"rule"`
	Key      Texts  `json:"key"`
	Duration *whole `json:"duration_ms"`
}

func (a *api) block(w http.ResponseWriter, r *http.Request) error {
	var request blockRequest
	if err := ReadBody(w, r, &request); err != nil {
		return err
	}
	duration, err := readMillis("duration_ms", request.Duration, 0)
	if err != nil {
		return err
	}
	if err := a.Engine.Block(context.WithoutCancel(r.Context()), request.Rule, request.Key, duration); err != nil {
		return err
	}
	writeJSON(w, http.StatusOK, map[string]bool{"blocked": true})
	return nil
}
