package e2e

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/headgate/headgate/internal/testenv"
)

// rawRequest sends a request's head as it is written, from one of the loopback addresses.
func rawRequest(from, to, head string) reply {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	conn, err := (&net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(from)}}).DialContext(ctx, "tcp", strings.TrimPrefix(to, "http://"))
	if err != nil {
		return reply{body: err.Error()}
	}
	context.AfterFunc(ctx, func() { conn.Close() })
	fmt.Fprint(conn, strings.ReplaceAll(head+"\n\n", "\n", "\r\n"))
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		return reply{body: err.Error()}
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body)
	return reply{response.StatusCode, response.Header, string(body)}
}

func needLoopbackAddresses(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.2:0")
	if err != nil {
		t.Skip("this system has one loopback address, so clients cannot be told apart")
	}
	listener.Close()
}

func TestBehindHAProxyEachClientHasItsOwnCounter(t *testing.T) {
	needLoopbackAddresses(t)
	for _, version := range []string{"send-proxy-v2", "send-proxy"} {
		t.Run(version, func(t *testing.T) {
			app := startApplication(t, func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.Header.Get("X-Forwarded-For")) })
			n := startFleet(t, 1, "trusted_proxies: [127.0.0.1]\nrules: [{name: a, match: {path: /a}, key: ip, rate: 1/hour}]", "--listen-proxy-protocol", "--upstream", app.URL)[0]
			front := testenv.FreeAddr(t)
			config := strings.NewReplacer("127.0.0.1:8000", front, "127.0.0.1:8080", n.addrs["listen"], "send-proxy-v2", version).Replace(testenv.Read(t, "examples/haproxy/haproxy.cfg"))
			startProcess(t, exec.Command(testenv.Program(t, "haproxy"), "-db", "-f", tempFile(t, "haproxy.cfg", config)))
			eventually(t, "HAProxy reaches the application", func() bool { return rawRequest("127.0.0.2", front, "GET / HTTP/1.1\nHost: h").status == 200 })

			const get = "GET /a HTTP/1.1\nHost: h"
			for _, client := range []string{"127.0.0.2", "127.0.0.3"} {
				if got := wantStatus(t, rawRequest(client, front, get), 200); got.body != client {
					t.Errorf("the application saw %s as %s", client, got.body)
				}
				wantStatus(t, rawRequest(client, front, get+"\nX-Forwarded-For: 192.0.2.1"), 429)
			}
			if log := n.output(); strings.Contains(log, "WARN") {
				t.Errorf("the log has a warning: %s", log)
			}
			const forged = "PROXY TCP4 192.0.2.1 192.0.2.2 1 80\n" + get
			wantStatus(t, rawRequest("127.0.0.2", front, forged), 400)
			wantStatus(t, rawRequest("127.0.0.2", n.addrs["listen"], forged), 400)
			wantStatus(t, rawRequest("127.0.0.2", n.addrs["listen"], get), 429)
			n.awaitLog(t, "its peer is not in trusted_proxies")
		})
	}
}

func TestHTTP10WithNoHostIsLimitedLikeAnyRequest(t *testing.T) {
	for _, proxy := range frontProxies {
		t.Run(proxy.name, func(t *testing.T) {
			t.Parallel()
			url := proxy.start(t, startFleet(t, 1, forwardAuthPolicy)[0], echoApplication(t))
			for _, want := range []int{200, 200, 429} {
				wantStatus(t, rawRequest("127.0.0.1", url, "GET /hourly/a HTTP/1.0"), want)
			}
		})
	}
}

// ingressConfig has what ingress-nginx's template writes for auth-url, without its Lua. It takes the
// address to listen on, the annotation, the token, the application's URL, and the two snippets.
const ingressConfig = `daemon off; pid nginx.pid; events {}
http {
    access_log off;
    client_body_temp_path body; proxy_temp_path proxy; fastcgi_temp_path fastcgi; uwsgi_temp_path uwsgi; scgi_temp_path scgi;
    server {
        listen %[1]s;
        server_name shop.example;
        location = /_external-auth {
            internal;
            proxy_http_version 1.1;
            proxy_pass_request_body off;
            proxy_buffer_size 4k;
            proxy_set_header Content-Length "";
            proxy_set_header X-Forwarded-Proto "";
            proxy_set_header Host headgate.default.svc.cluster.local;
            proxy_set_header X-Original-URL $scheme://$http_host$request_uri;
            proxy_set_header X-Original-Method $request_method;
            proxy_set_header X-Sent-From nginx-ingress-controller;
            proxy_set_header X-Real-IP $remote_addr;
            proxy_set_header X-Forwarded-For $remote_addr;
            proxy_set_header X-Auth-Request-Redirect $request_uri;
            proxy_set_header X-Headgate-Token %[3]q;
            set $target %[2]s;
            proxy_pass $target;
        }
        location / {
            auth_request /_external-auth;
            auth_request_set $auth_cookie $upstream_http_set_cookie;
            add_header Set-Cookie $auth_cookie;
            %[5]s
            proxy_pass %[4]s;
        }
        location /open {
            %[5]s
            proxy_pass %[4]s;
        }
        %[6]s
    }
}`

const ingressPolicy = `rules:
  - {name: login, match: {method: POST, host: shop.example, path: /login}, key: ip, rate: 1/hour}
  - {name: search, match: {path: /, query.q: "*"}, key: query.q, rate: 1/hour}`

func startIngress(t *testing.T, withSnippets bool) (address string, app *application) {
	var ingress struct {
		Metadata struct{ Annotations map[string]string }
	}
	var controller struct{ Data map[string]string }
	for file, into := range map[string]any{"ingress.yaml": &ingress, "controller-config.yaml": &controller} {
		if err := yaml.Unmarshal([]byte(testenv.Read(t, "examples/ingress-nginx/"+file)), into); err != nil {
			t.Fatal(err)
		}
	}
	if !withSnippets {
		clear(controller.Data)
	}
	n, app, address := startFleet(t, 1, ingressPolicy, "--api-token", "the token")[0], echoApplication(t), testenv.FreeAddr(t)
	authURL := strings.Replace(ingress.Metadata.Annotations["nginx.ingress.kubernetes.io/auth-url"], "headgate.default.svc.cluster.local:8081", n.addrs["api"], 1)
	config := tempFile(t, "nginx.conf", fmt.Sprintf(ingressConfig, address, authURL, "the token", app.URL, controller.Data["location-snippet"], controller.Data["server-snippet"]))
	startProcess(t, exec.Command(testenv.Program(t, "nginx"), "-p", filepath.Dir(config), "-e", "stderr", "-c", config))
	eventually(t, "nginx reaches the application", func() bool { return rawRequest("127.0.0.1", address, "GET /x HTTP/1.0").status == 200 })
	return address, app
}

func TestBehindIngressNginx(t *testing.T) {
	testenv.Quotes(t, "docs/recipes/ingress-nginx.md", "yaml", "examples/ingress-nginx/ingress.yaml")
	address, app := startIngress(t, true)
	send := func(head string) reply { return rawRequest("127.0.0.1", address, head) }
	const login = "POST /login HTTP/1.1\nHost: shop.example"

	wantText(t, wantStatus(t, send(login), 200).header.Get("RateLimit"), `"login";r=0`)
	refused := wantStatus(t, send(login), 429)
	wantText(t, refused.body, `"violated-policies":["login"]`)
	if refused.header.Get("Retry-After") == "" || fmt.Sprint(refused.header["Content-Type"]) != "[application/problem+json]" {
		t.Errorf("refused with %+v", refused)
	}
	for _, forged := range []string{
		login + "\nX-Original-URL: http://shop.example/x\nX-Original-Method: GET\nX-Auth-Request-Redirect: ?x",
		login + "\nX-Forwarded-Uri: /x\nX-Forwarded-Method: GET\nX-Forwarded-Host: other\nX-Forwarded-For: 192.0.2.1",
		login + "\nX-Headgate-No-Wait: 1",
		login + ":80#", login + ":?", login + ":@other",
		"POST /login?host=other HTTP/1.1\nHost: shop.example",
		"POST http://shop.example/login HTTP/1.1\nHost: other",
	} {
		// Newer versions of nginx refuse an odd Host themselves.
		if got := send(forged); got.status != 429 && got.status != 400 {
			t.Errorf("%q got %+v", forged, got)
		}
	}
	if got := len(app.arrived("/login")); got != 1 {
		t.Errorf("the application was reached %d times", got)
	}

	wantStatus(t, send("GET /?q=a/b HTTP/1.1\nHost: shop.example"), 200)
	wantStatus(t, send("GET http://shop.example?q=a/b HTTP/1.1\nHost: shop.example"), 429)
	wantStatus(t, send("GET /?q=1&q=2 HTTP/1.0"), 400)
	wantText(t, wantStatus(t, send("GET /forbidden HTTP/1.0"), 403).body, "GET /forbidden")
	wantStatus(t, send("GET /open HTTP/1.0"), 200)
}

func TestIngressNginxEnforcesWithTheAnnotationsAlone(t *testing.T) {
	address, _ := startIngress(t, false)
	for _, want := range []int{200, 403} {
		wantStatus(t, rawRequest("127.0.0.1", address, "GET /?q=1 HTTP/1.0"), want)
	}
}
