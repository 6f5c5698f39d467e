package accesslog

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"
)

// readText reads one log, and writes each request as a line of its fields.
func readText(t *testing.T, text string, options Options) ([]string, *Summary, error) {
	t.Helper()
	options.Stdin = strings.NewReader(text)
	return readPaths(t, options, Stdin)
}

func readPaths(t *testing.T, options Options, paths ...string) ([]string, *Summary, error) {
	t.Helper()
	var lines []string
	summary, err := Read(t.Context(), paths, options, func(r *Record) error {
		at := time.UnixMicro(r.Micros).UTC().Format("2006-01-02 15:04:05.999999")
		fields := append([]string{at, r.IP, r.Method, r.Host, r.Target, strconv.Itoa(r.Status)}, r.Extra...)
		lines = append(lines, strings.Join(fields, "|"))
		return nil
	})
	return lines, summary, err
}

func fields(t *testing.T, pairs ...string) Fields {
	t.Helper()
	parsed, err := ParseFields(pairs)
	if err != nil {
		t.Fatal(err)
	}
	return parsed
}

const (
	haproxyLine = `203.0.113.9:4711 [04/Mar/2025:10:20:30.592] web app/one 0/0/1/2/3 401 59 - - ---- 1/1/0/0/0 0/0 ` +
		`{say #22hi#22 [01/Jan/2001:00:00:00] x|k1} "POST /a%20b#22?c=1 HTTP/1.1"`
	combined     = `203.0.113.9 - ann [04/Mar/2025:11:20:30 +0100] "GET /a?b=1 HTTP/1.1" 200 12 "-" "probe/1.0"`
	combinedRead = "2025-03-04 10:20:30|203.0.113.9|GET||/a?b=1|200|probe/1.0|"
)

// formats holds a line of each format, and what it says of time, address,
// method, host, target, status, User-Agent and X-Forwarded-For.
var formats = []struct{ name, format, line, want string }{
	{"common", "common", `203.0.113.9 - - [04/Mar/2025:10:20:30 +0000] "POST /login HTTP/1.0" 401 -`,
		"2025-03-04 10:20:30|203.0.113.9|POST||/login|401||"},
	{"combined", "common", combined, combinedRead},
	{"nginx main", "common", combined + ` "198.51.100.7, 10.0.0.2"`, combinedRead + "198.51.100.7, 10.0.0.2"},
	{"ingress-nginx", "common", combined + ` 81 0.002 [shop-web-80] [] 10.1.0.5:8080 12 0.002 200 5f1c`, combinedRead},
	{"old ingress-nginx", "common", strings.Replace(combined, " - ann", " - [203.0.113.9] - -", 1), combinedRead},
	{"traefik text", "common", combined + ` 7 "web@file" "http://10.1.0.5:80" 3ms`, combinedRead},
	{"virtual host", "common", "shop.example:443 " + combined,
		"2025-03-04 10:20:30|203.0.113.9|GET|shop.example:443|/a?b=1|200|probe/1.0|"},
	{"syslog", "common", "Mar  4 11:20:31 edge1 nginx: " + combined, combinedRead},
	{"user with spaces and a time", "common", strings.Replace(combined, "ann", "a b [01/Jan/2001:00:00:00 +0000]", 1), combinedRead},
	{"escapes", "common", `2001:db8::1 - - [04/Mar/2025:10:20:30 +0000] "GET /\x22 HTTP/2.0" 200 1 "-" "say \"hi\" now"`,
		`2025-03-04 10:20:30|2001:db8::1|GET||/"|200|say "hi" now|`},
	{"quotes left as they are", "common", strings.Replace(combined, "probe/1.0", `say "hi" now`, 1) + ` "::1"`,
		strings.Replace(combinedRead, "probe/1.0", `say "hi" now`, 1) + "::1"},
	{"a lone quote", "common", strings.Replace(combined, "probe/1.0", `5"disk`, 1) + ` "::1" "x"`,
		strings.Replace(combinedRead, "probe/1.0", `5"disk`, 1) + "::1"},
	{"no request line", "common", `203.0.113.9 - - [04/Mar/2025:10:20:30 +0000] "\x16\x03\x01" 400 9 "-" "-"`,
		"2025-03-04 10:20:30|203.0.113.9||||400||"},
	{"cut short", "common", `203.0.113.9 - - [04/Mar/2025:10:20:30 +0000]`, "2025-03-04 10:20:30|203.0.113.9||||0||"},
	{"envoy", "envoy", `[2025-03-04T10:20:30.250Z] "GET /a HTTP/2" 204 - 0 0 9 8 "198.51.100.7,203.0.113.9" "a "b"c" "id-1" "shop.example" "10.1.0.5:80"`,
		`2025-03-04 10:20:30.25|203.0.113.9|GET|shop.example|/a|204|a "b"c|198.51.100.7,203.0.113.9`},
	{"istio", "envoy", `[2025-03-04T10:20:30.250Z] "GET /a HTTP/1.1" 200 - via_upstream - "-" 0 5 2 1 "-" "probe/1.0" "id-1" "web:8000" ` +
		`"10.1.0.5:80" inbound|80|| 127.0.0.6:41 10.1.0.5:80 10.1.0.9:5123 - default`,
		"2025-03-04 10:20:30.25|10.1.0.9|GET|web:8000|/a|200|probe/1.0|"},
	{"alb", "alb", `h2 2025-03-04T10:20:30.900001Z app/shop/1a 203.0.113.9:4711 10.1.0.5:80 0.000 0.5 0.000 200 200 9 9 ` +
		`"GET https://shop.example:443/a?b=1 HTTP/2.0" "probe/1.0" cipher TLSv1.3 arn "Root=1" "shop.example" "arn" 0 2025-03-04T10:20:30.400000Z "forward"`,
		"2025-03-04 10:20:30.4|203.0.113.9|GET|shop.example:443|/a?b=1|200|probe/1.0|"},
	{"alb from IPv6", "alb", `http 2025-03-04T10:20:30.900001Z app/shop/1a 2001:db8::1:4711 - -1 -1 -1 503 - 9 9 "GET http://shop.example:80/ HTTP/1.1" "-"`,
		"2025-03-04 10:20:30.900001|2001:db8::1|GET|shop.example:80|/|503||"},
	{"classic elb", "elb", `2025-03-04T10:20:30.400000Z shop 203.0.113.9:4711 10.1.0.5:80 0.00007 0.001 0.00005 401 200 0 29 ` +
		`"GET http://shop.example:80/a?b=1 HTTP/1.1" "probe/1.0" - -`,
		"2025-03-04 10:20:30.4|203.0.113.9|GET|shop.example:80|/a?b=1|401|probe/1.0|"},
	{"classic elb with no backend", "elb", `2025-03-04T10:20:30.400000Z shop 2001:db8::1:4711 - -1 -1 -1 503 0 0 0 "GET http://shop.example:80/ HTTP/1.1"`,
		"2025-03-04 10:20:30.4|2001:db8::1|GET|shop.example:80|/|503||"},
	{"haproxy", "haproxy", haproxyLine, "2025-03-04 10:20:30.592|203.0.113.9|POST||/a%20b\"?c=1|401||"},
	{"haproxy from IPv6, over HTTP/2", "haproxy", `2001:db8::1:4711 [04/Mar/2025:10:20:30.592] web~ app/one 0/0/1/2/+3 200 +59 - - ---- 1/1/0/0/0 0/0 ` +
		`"GET https://shop.example/a HTTP/2.0" 0/0000000000000000/0/0/0 shop.example/TLSv1.3/TLS_AES_256_GCM_SHA384`,
		"2025-03-04 10:20:30.592|2001:db8::1|GET|shop.example|/a|200||"},
	{"haproxy with no request", "haproxy", `203.0.113.9:4711 [04/Mar/2025:10:20:30.592] web web/<NOSRV> -1/-1/-1/-1/0 400 0 - - PR-- 1/1/0/0/0 0/0 "<BADREQ>"`,
		"2025-03-04 10:20:30.592|203.0.113.9||||400||"},
	{"cloudflare", "json", `{"ClientIP":"203.0.113.9","ClientRequestHost":"shop.example","ClientRequestMethod":"GET","ClientRequestPath":"/a",` +
		`"ClientRequestURI":"/a?b=1","ClientRequestUserAgent":"probe/1.0","EdgeEndTimestamp":1741083639000000000,"EdgeResponseStatus":429,` +
		`"EdgeServerIP":"198.51.100.1","EdgeStartTimestamp":1741083630500000000,"OriginIP":"198.51.100.2","OriginResponseStatus":0,` +
		`"RequestHeaders":{"x-forwarded-for":"192.0.2.7"},"ClientRequestSource":"eyeball","WorkerSubrequest":false}`,
		"2025-03-04 10:20:30.5|203.0.113.9|GET|shop.example|/a?b=1|429|probe/1.0|192.0.2.7"},
	{"api gateway, rest", "json", `{ "requestId":"r1", "ip": "203.0.113.9", "caller":"-", "user":"-", "requestTime":"04/Mar/2025:10:20:30 +0000", ` +
		`"httpMethod":"GET", "resourcePath":"/pets", "status":"403", "protocol":"HTTP/1.1", "responseLength":"23" }`,
		"2025-03-04 10:20:30|203.0.113.9|GET||/pets|403||"},
	{"api gateway, http", "json", `{"ip":"203.0.113.9","requestTime":"04/Mar/2025:10:20:30 +0000","routeKey":"PUT /pets","status":"200"}`,
		"2025-03-04 10:20:30|203.0.113.9|PUT||/pets|200||"},
	{"api gateway with a path", "json", `{"identity":{"sourceIp":"203.0.113.9"},"requestTimeEpoch":1741083630500,"httpMethod":"GET",` +
		`"routeKey":"ANY /pets/{id}","path":"/pets/7","domainName":"shop.example","status":200,"userAgent":"probe/1.0"}`,
		"2025-03-04 10:20:30.5|203.0.113.9|GET|shop.example|/pets/7|200|probe/1.0|"},
	{"cloudfront json", "json", `{"date":"2025-03-04","time":"10:20:30","x-edge-location":"FRA2","c-ip":"203.0.113.9","cs-method":"GET",` +
		`"cs(Host)":"d1.cdn.example","cs-uri-stem":"/a%2520b","sc-status":"200","cs(User-Agent)":"a%20probe","cs-uri-query":"-","x-host-header":"shop.example"}`,
		"2025-03-04 10:20:30|203.0.113.9|GET|shop.example|/a%20b|200|a probe|"},
	{"the server's ip beside the client's", "json", `{"time":1741083630,"ip":"10.0.0.5","client_ip":"203.0.113.9"}`, "2025-03-04 10:20:30|203.0.113.9||||0||"},
	{"caddy", "json", `{"level":"info","ts":1741083630.1234567,"logger":"http.log.access","msg":"handled request","request":{"remote_ip":"10.0.0.2",` +
		`"client_ip":"203.0.113.9","method":"GET","host":"shop.example","uri":"/a?b=1","headers":{"User-Agent":["probe/1.0"]}},"status":200}`,
		"2025-03-04 10:20:30.123456|203.0.113.9|GET|shop.example|/a?b=1|200|probe/1.0|"},
	{"traefik", "json", `{"ClientAddr":"10.0.0.2:4711","ClientHost":"203.0.113.9","DownstreamStatus":200,"RequestHost":"shop.example","RequestMethod":"GET",` +
		`"RequestPath":"/a","StartUTC":"2025-03-04T10:20:30.5Z","level":"info","msg":"","request_User-Agent":"probe/1.0","time":"2025-03-04T10:20:39Z"}`,
		"2025-03-04 10:20:30.5|203.0.113.9|GET|shop.example|/a|200|probe/1.0|"},
	{"envoy json", "json", `{"start_time":"2025-03-04T10:20:30.250Z","method":"GET","path":"/a","response_code":200,"x_forwarded_for":null,` +
		`"user_agent":"probe/1.0","authority":"web","downstream_remote_address":"[2001:db8::1]:4711"}`,
		"2025-03-04 10:20:30.25|2001:db8::1|GET|web|/a|200|probe/1.0|"},
	{"nginx json", "json", `{"time_local":"04/Mar/2025:10:20:30 +0000","remote_addr":"203.0.113.9","request":"GET /a HTTP/1.1","status":"200",` +
		`"request_time":"0.003","http_user_agent":"probe/1.0","http_x_forwarded_for":""}`,
		"2025-03-04 10:20:30|203.0.113.9|GET||/a|200|probe/1.0|"},
}

var twoHeaders = Options{Extra: []Extra{{Name: "header.user-agent"}, {Name: "header.X-Forwarded-For"}}}

func TestEveryFormatUnderEveryContainerPrefix(t *testing.T) {
	const stamp = "2031-01-01T00:00:00.000000001Z"
	prefixed := func(prefix string) func(string) string {
		return func(line string) string { return prefix + line }
	}
	wrappers := map[string]func(string) string{
		"bare":               prefixed(""),
		"timestamps":         prefixed(stamp + " "),
		"cri":                prefixed(stamp + " stdout F "),
		"compose":            prefixed("web-1    | "),
		"compose in colour":  prefixed("\x1b[36mweb-1  | \x1b[0m" + stamp + " "),
		"kubectl":            prefixed("[pod/web-1/nginx] " + stamp + " "),
		"after a truncation": prefixed("\x00\x00\x00"),
		"syslog":             prefixed("Mar  4 10:00:00 10.0.0.5 nginx: "),
		"syslog on the wire": prefixed("<190>Mar 14 10:00:00 2001:db8::5 web[12]: "),
		"syslog, no host":    prefixed("<190>Mar  4 10:00:00 nginx: "),
		"syslog in German":   prefixed("Mär 04 10:00:00.123456 10.0.0.5 web[12]: "),
		"rsyslog":            prefixed("2031-01-01T00:00:00.123456+01:00 10.0.0.5 web[12]: "),
		"syslog in a pod":    prefixed(stamp + " stdout F " + stamp + " 10.0.0.5 web: "),
		"RFC 5424":           prefixed("<190>1 " + stamp + ` 10.0.0.5 web 12 - [origin ip="10.0.0.6" a="\]"] `),
		"priority":           prefixed("<6>"),
		"docker": func(line string) string {
			return fmt.Sprintf(`{"log":%q,"stream":"stdout","time":%q}`, line+"\n", stamp)
		},
		"cri in parts": func(line string) string {
			return stamp + " stdout P " + line[:30] + "\n" + stamp + " stdout F " + line[30:]
		},
	}
	for _, f := range formats {
		for name, wrap := range wrappers {
			got, summary, err := readText(t, wrap(f.line)+"\n", twoHeaders)
			if err != nil || len(got) != 1 || got[0] != f.want {
				t.Errorf("%s, %s:\n got %q, %v\nwant %q", f.name, name, got, err, f.want)
			} else if summary.Files[0].Format != f.format || summary.Skipped.Count != 0 {
				t.Errorf("%s, %s: %+v", f.name, name, summary)
			}
		}
	}
}

func TestAContainersTimeServesARequestWithoutOne(t *testing.T) {
	got, summary, err := readText(t, `2025-03-04T10:20:29Z stdout F /docker-entrypoint.sh: ready
2025-03-04T10:20:29Z stderr F 2025/03/04 10:20:29 [notice] 1#1: start worker process 30
2025-03-04T10:20:29Z stderr F {"level":"info","ts":1741083629,"msg":"admin endpoint started","address":"localhost:2019"}
2025-03-04T10:20:30Z stderr F {"level":"error","ts":1741083630,"logger":"http.log.error","request":{"method":"GET"}}
2025-03-04T10:20:30.5Z stdout F {"ip":"203.0.113.9","path":"/a"}`, Options{})
	if err != nil || len(got) != 1 || got[0] != "2025-03-04 10:20:30.5|203.0.113.9|||/a|0" || summary.Skipped.Count != 4 {
		t.Errorf("got %q, %+v, %v", got, summary, err)
	}
}

func TestFieldsNameColumnsInEveryKindOfFormat(t *testing.T) {
	extra := []Extra{{Name: "key"}, {Name: "cost", Number: true}}
	for _, c := range []struct {
		text   string
		fields []string
	}{
		{"At,Account,In,Out\n2025-03-04 10:20:30,k1,5,2", []string{"time=at", "key=ACCOUNT", "cost=in+out"}},
		{"k1;2025-03-04;10:20:30;7", []string{"time=2+3", "key=1", "cost=4"}},
		{"Date,Time,Key,Cost\n2025-03-04,10:20:30,k1,7", nil},
		{`{"at":1741083630000,"auth":{"id":"k1"},"usage":{"in":5,"out":"2"}}`, []string{"time=at", "key=auth.id", "cost=usage.in+usage.out"}},
		{`- - - [04/Mar/2025:10:20:30 +0000] "-" - 7 "k1"`, []string{"key=8", "cost=bytes"}},
		{`Mar  4 10:00:00 edge nginx: - - - [04/Mar/2025:10:20:30 +0000] "-" - 7 "k1"`, []string{"key=13", "cost=bytes"}},
		{"#Fields: date time cs-username sc-bytes\n2025-03-04 10:20:30 k1 7", []string{"key=user", "cost=sc-bytes"}},
		{`- - k1 [04/Mar/2025:10:20:30 +0000] "-" - 0 note="a b" tokens=7`, []string{"key=user", "cost=tokens"}},
	} {
		got, _, err := readText(t, c.text, Options{Extra: extra, Fields: fields(t, c.fields...)})
		if want := "2025-03-04 10:20:30|||||0|k1|7"; err != nil || len(got) != 1 || got[0] != want {
			t.Errorf("%s with %v: got %q, %v", c.text, c.fields, got, err)
		}
	}
	for _, pair := range []string{"time", "colour=red", "header.=x"} {
		if _, err := ParseFields([]string{pair}); err == nil {
			t.Errorf("--field %s was accepted", pair)
		}
	}
}

func TestSpellingsOfOneInstant(t *testing.T) {
	want := time.Date(2025, 3, 14, 15, 20, 30, 0, time.UTC).UnixMicro()
	for _, text := range []string{
		"2025-03-14T15:20:30Z", "2025-03-14 15:20:30.000", "2025-03-14 15:20:30,000", "2025-03-14t20:50:30+05:30",
		"2025-03-14 10:20:30-05", "2025-03-14 16:20:30 +0100 CET", "2025-03-14 15:20:30 UTC", "2025/03/14 15:20:30",
		"14/Mar/2025:15:20:30 +0000", "14.03.2025 15:20:30", "14/03/2025 15:20:30", "3/14/2025 3:20:30 PM", "3/14/25, 3:20:30 pm",
		"14 MAR 2025 15:20:30", "Fri, 14 Mar 2025 15:20:30 GMT", "Mar 14, 2025 @ 15:20:30.000", "March 14, 2025 4:20:30 PM GMT+1",
		"14/Mär/2025:15:20:30 +0000", "14/mars/2025:15:20:30 +0000", "14. März 2025 15:20:30", "14 de marzo de 2025 15:20:30", "14-mrt.-2025 15:20:30",
		"1741965630", "1741965630.0", "1741965630000", "1741965630000000", "1741965630000000000", "1.74196563E+09",
	} {
		if got, err := new(timeReader).read(text); got != want || err != nil {
			t.Errorf("%q: got %v, %v", text, time.UnixMicro(got).UTC(), err)
		}
	}
	berlin, err := time.LoadLocation("Europe/Berlin")
	if err != nil {
		t.Fatal(err)
	}
	for text, r := range map[string]timeReader{
		"2025-03-14 16:20:30": {zone: berlin}, "2025-03-14 16:20:30 CET": {zone: berlin}, "2025-03-14 15:20:30Z": {zone: berlin},
		"45730.63923611": {format: Spreadsheet},
	} {
		if got, err := r.read(text); got != want || err != nil {
			t.Errorf("%q: got %v, %v", text, time.UnixMicro(got).UTC(), err)
		}
	}
	for _, text := range []string{"", "soon", "10:20:30", "2025-02-30 10:00:00", "2025-03-14 24:00:00", "2025-03-14", "-5", "99999999999", "1e999", "NaN"} {
		if got, err := new(timeReader).read(text); err == nil {
			t.Errorf("%q was read as %v", text, time.UnixMicro(got).UTC())
		}
	}
}

func TestADateThatShowsItsOrderSettlesLaterOnes(t *testing.T) {
	got, _, err := readText(t, "time\n31/01/2025 23:59:59\n01/02/2025 00:00:01", Options{})
	if err != nil || !strings.HasPrefix(got[1], "2025-02-01 00:00:01") {
		t.Errorf("got %q, %v", got, err)
	}
	got, _, err = readText(t, "time\n01/02/2025 00:00:01", Options{TimeFormat: MonthFirst})
	if err != nil || !strings.HasPrefix(got[0], "2025-01-02") {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestResolutionIsThatOfTheSpelling(t *testing.T) {
	for text, want := range map[string]time.Duration{
		combined: time.Second, "time\n2025-03-04 10:20": time.Minute, "time\n1741083630\n1741083630.5": time.Millisecond,
	} {
		if _, summary, err := readText(t, text, Options{}); err != nil || summary.Resolution != want {
			t.Errorf("%q: got %+v, %v; want %v", text, summary, err, want)
		}
	}
}
