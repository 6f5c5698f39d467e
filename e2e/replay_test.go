package e2e

import (
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/headgate/headgate/internal/testenv"
)

// A logWriter is a real server, set up to write access logs. In its files
// ADDRESS, PORT and APPLICATION stand for those of the test.
type logWriter struct {
	name, program string
	args          []string
	files         map[string]string
	// logs tells for each log whether it holds request headers. "stderr" is the server's whole output.
	logs  map[string]bool
	flags map[string][]string // that a log needs
}

func traefikWriter(format string) logWriter {
	return logWriter{
		name: "traefik " + format, program: "traefik", args: []string{"--configFile", "traefik.yaml"},
		logs: map[string]bool{"access.log": format == "json"},
		files: map[string]string{"traefik.yaml": `
global: {checkNewVersion: false, sendAnonymousUsage: false}
entryPoints: {web: {address: "ADDRESS"}}
providers: {file: {filename: routes.yaml}}
accessLog: {filePath: access.log, format: ` + format + `, fields: {headers: {defaultMode: keep}}}`,
			"routes.yaml": `
http:
  routers: {all: {rule: 'PathPrefix("/")', service: application}}
  services: {application: {loadBalancer: {servers: [{url: "http://APPLICATION"}]}}}`},
	}
}

// Two of nginx's layouts in which the client is not first: a whole directive, and a format with nothing quoted.
const (
	ownLogFormat = `log_format own escape=json '$time_iso8601 $upstream_addr "$http_user_agent" '
    '$remote_addr\t$http_x_api_key\t$request_method $uri$is_args$args $status';`
	bareLogFormat = `$upstream_addr $remote_addr $time_local $request $status $http_x_api_key $http_user_agent`
)

var logWriters = []logWriter{{
	name: "nginx", program: "nginx", args: []string{"-p", ".", "-e", "stderr", "-c", "nginx.conf"},
	logs: map[string]bool{"combined.log": false, "main.log": true, "json.log": true, "own.log": true, "bare.log": true},
	flags: map[string][]string{
		"main.log": {"--field", "header.x-api-key=apikey"},
		"own.log":  {"--log-format", ownLogFormat},
		"bare.log": {"--log-format", bareLogFormat},
	},
	files: map[string]string{"nginx.conf": `
daemon off; pid nginx.pid; events {}
http {
  client_body_temp_path t1; proxy_temp_path t2; fastcgi_temp_path t3; uwsgi_temp_path t4; scgi_temp_path t5;
  log_format main '$remote_addr - $remote_user [$time_local] "$request" $status $body_bytes_sent "$http_referer" '
    '"$http_user_agent" "$http_x_forwarded_for" $request_time [$proxy_host] apikey="$http_x_api_key"';
  log_format json escape=json '{"msec":$msec,"remote_addr":"$remote_addr","request_method":"$request_method",'
    '"request_uri":"$request_uri","status":$status,"http_user_agent":"$http_user_agent","http_x_api_key":"$http_x_api_key"}';
  ` + ownLogFormat + `
  log_format bare '` + bareLogFormat + `';
  access_log own.log own; access_log bare.log bare;
  access_log combined.log combined; access_log main.log main; access_log json.log json;
  server { listen ADDRESS; location / { proxy_pass http://APPLICATION; } }
}`},
}, {
	name: "caddy", program: "caddy", args: []string{"run", "--config", "Caddyfile"},
	logs: map[string]bool{"stderr": true},
	files: map[string]string{"Caddyfile": `{
	admin off
	auto_https off
	persist_config off
	default_bind 127.0.0.1
}
http://:PORT {
	log
	reverse_proxy APPLICATION
}
`},
}, traefikWriter("common"), traefikWriter("json")}

// The rules hold for a year, so that no window ends during the test.
const loggedPolicy = `
rules:
  - {name: address, match: {method: GET, path: /api/*, query.page: "2"}, key: ip, rate: 4/365d}
  - {name: key, match: {path: /api/*}, key: header.x-api-key, on_missing_key: skip, rate: 1/365d, mode: shadow}
  - {name: agent, match: {path: /api/*, header.user-agent: 'say "hi" *'}, rate: 0/s, mode: shadow}
  - {name: login, match: {method: POST, path: /login}, key: ip, algorithm: sliding_log, rate: 2/365d, count_status: 401}
`

func TestReplayReadsWhatRealServersWrite(t *testing.T) {
	for _, writer := range logWriters {
		t.Run(writer.name, func(t *testing.T) {
			t.Parallel()
			started := time.Now().Truncate(time.Second)
			dir := writer.serveTraffic(t)
			for log, hasHeaders := range writer.logs {
				args := []string{"replay", "--json", "--show-keys", "--policy", tempFile(t, "policy.yaml", loggedPolicy), filepath.Join(dir, log)}
				args = append(args, writer.flags[log]...)
				stdout, stderr, status := runHeadgate(t, args...)
				var result struct {
					Refused, Skipped int
					First, Last      time.Time
					Rules            []struct {
						Matched, Refused int
						Clients          []struct{ Key string }
					}
				}
				if err := json.Unmarshal([]byte(stdout), &result); err != nil || status != 0 {
					t.Fatalf("%s: status %d: %s", log, status, stderr)
				}
				byKey := "{6 0 []}"
				if hasHeaders {
					byKey = "{6 4 [{k0} {k1}]}"
				}
				want := "[{6 2 [{127.0.0.1}]} " + byKey + " {6 6 [{(everybody)}]} {6 1 [{127.0.0.1}]}]"
				if got := fmt.Sprint(result.Rules); got != want || result.Refused != 3 || (result.Skipped > 0) != (log == "stderr") ||
					result.First.Before(started) || result.Last.After(time.Now()) {
					text, _ := os.ReadFile(filepath.Join(dir, log))
					t.Errorf("%s: got rules %s, want %s\n%s\nfrom\n%s", log, got, want, stdout, text)
				}
			}
		})
	}
}

// serveTraffic runs the server through a few requests, and returns the folder with its logs.
func (w logWriter) serveTraffic(t *testing.T) string {
	app := startApplication(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Query().Has("wrong") {
			w.WriteHeader(http.StatusUnauthorized)
		}
	})
	dir, address := t.TempDir(), testenv.FreeAddr(t)
	_, port, _ := net.SplitHostPort(address)
	write := func(name, text string) {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	for name, text := range w.files {
		write(name, strings.NewReplacer("ADDRESS", address, "PORT", port, "APPLICATION", app.Listener.Addr().String()).Replace(text))
	}
	cmd := exec.Command(testenv.Program(t, w.program), w.args...)
	cmd.Dir, cmd.Env = dir, []string{"HOME=" + dir, "TZ=Asia/Kolkata"}
	server, url := startProcess(t, cmd), "http://"+address
	eventually(t, w.name+" serves", func() bool { return fetch("GET", url+"/ready", "").status == http.StatusOK })

	for i := range 6 {
		wantStatus(t, fetch("GET", url+"/api/caf%C3%A9?page=2", "", "X-Api-Key", fmt.Sprint("k", i%2), "User-Agent", `say "hi" [1]`), 200)
	}
	for range 3 {
		wantStatus(t, fetch("POST", url+"/login", ""), 200)
	}
	for range 3 {
		wantStatus(t, fetch("POST", url+"/login?wrong", ""), 401)
	}
	// A server logs a request after it has answered.
	for log := range w.logs {
		eventually(t, log+" is complete", func() bool {
			write("stderr", server.output())
			text, _ := os.ReadFile(filepath.Join(dir, log))
			return strings.Count(string(text), "/login") == 6 && strings.Count(string(text), "page=2") == 6
		})
	}
	sharedClient.CloseIdleConnections()
	server.stop(syscall.SIGTERM)
	return dir
}
