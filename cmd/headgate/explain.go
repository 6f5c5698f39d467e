package main

import (
	"context"
	"errors"
	"strings"

	"github.com/headgate/headgate/internal/admin"
	"github.com/headgate/headgate/internal/jsonapi"
)

type explainCmd struct {
	Target targetFlags `embed:"" group:"A key:"`

	IP     string            `name:"ip" group:"Or a request:" placeholder:"ADDR" help:"The client's address."`
	Method string            `group:"Or a request:" help:"Default: POST with --body, or else GET with --path."`
	Host   string            `group:"Or a request:" help:"The host that it is for."`
	Path   string            `group:"Or a request:" help:"The path with its query, or a whole URL."`
	Header []string          `short:"H" sep:"none" group:"Or a request:" placeholder:"'NAME: VALUE'" help:"A header; repeat it for more."`
	Body   *string           `group:"Or a request:" help:"The body, as JSON or a URL-encoded form."`
	Attr   map[string]string `mapsep:"none" group:"Or a request:" placeholder:"NAME=VALUE" help:"What the policy reads as attr.NAME; repeat it for more."`
	Cost   *int64            `group:"Or a request:" placeholder:"N" help:"The cost under rules that state none."`

	Node operatorFlags `embed:"" group:"Reaching a node:"`
}

func (c *explainCmd) Run(ctx context.Context, std streams) error {
	var headers map[string]jsonapi.Texts
	for _, line := range c.Header {
		name, value, ok := strings.Cut(line, ":")
		if name = strings.TrimSpace(name); !ok || name == "" || strings.ContainsAny(name, " =") {
			return errors.New("--header must be written 'NAME: VALUE'")
		}
		if headers == nil {
			headers = map[string]jsonapi.Texts{}
		}
		headers[name] = append(headers[name], strings.TrimSpace(value))
	}
	request := struct {
		admin.ExplainRequest
		Attrs map[string]string `json:"attrs,omitempty"`
		Cost  *int64            `json:"cost,omitempty"`
		Body  *string           `json:"body,omitempty"`
	}{Attrs: c.Attr, Cost: c.Cost, Body: c.Body}
	request.Target = c.Target.target()
	request.Description = jsonapi.Description{IP: c.IP, Method: c.Method, Host: c.Host, Path: c.Path, Headers: headers}
	return ask(ctx, &c.Node, std, "explain", request, admin.WriteExplanation)
}
