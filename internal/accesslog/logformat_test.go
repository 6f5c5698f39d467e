package accesslog

import (
	"strings"
	"testing"
)

const ownRead = "2025-03-04 10:00:00|192.0.2.1|GET|"

// logFormats holds formats as users would paste them, a line of each, and what it says of User-Agent and X-Forwarded-For too.
var logFormats = []struct{ format, line, want string }{
	{`$server_addr $remote_addr - $remote_user [$time_local] "$request" $status $body_bytes_sent "$http_user_agent"`,
		`10.0.0.5 192.0.2.1 - a b [01/Jan/2001:00:00:00 +0000] <time> <request> 200 5 "say \x22hi\x22"`, ownRead + `|/a|200|say "hi"|`},
	{"log_format main  '$http_x_forwarded_for $remote_addr '  # who\n  \"[$time_local] \\\"$request\\\" $status\";",
		`198.51.100.7, 10.0.0.2 192.0.2.1 <time> <request> 200`, ownRead + "|/a|200||198.51.100.7, 10.0.0.2"},
	{`$time_local $upstream_addr $remote_addr $request $status $http_user_agent`,
		`04/Mar/2025:11:00:00 +0100 10.1.0.5:80, 10.1.0.6:80 : 10.1.0.7:80 192.0.2.1 GET /a HTTP/1.1 200 a 404 probe`, ownRead + "|/a|200|a 404 probe|"},
	{`$time_iso8601\t${remote_addr}\t$request_method\t$host$request_uri\t$request_time\t$http_user_agent`,
		"2025-03-04T11:00:00+01:00\t192.0.2.1\tGET\tshop.example/a?b=1\t0.003\t", ownRead + "shop.example|/a?b=1|0||"},
	{`$time_iso8601 $remote_addr $request_method $uri$is_args$args $status`,
		`2025-03-04T10:00:00+00:00 192.0.2.1 GET /100% caf\xC3\xA9?b=%20 200`, ownRead + "|/100%25%20caf%C3%A9?b=%20|200||"},
	{`$remote_addr | $msec | $request`, `192.0.2.1 | 1741082400.000 | GET /a HTTP/1.1`, ownRead + "|/a|0||"},
	{`"$remote_addr" "$time_local" "$request"`, `"192.0.2.1" "04/Mär/2025:10:00:00 +0000" <request>`, ownRead + "|/a|0||"},
	{`$http_x_real_ip [$time_local] "$request"`, `192.0.2.1 <time> <request>`, ownRead + "|/a|0||"},
	{`log_format j escape=json '{"a":"$server_addr","b":"$remote_addr","c":$msec,"d":"$request","e":"$http_user_agent"}';`,
		`{"a":"10.0.0.5","b":"192.0.2.1","c":1741082400.000,"d":<request>,"e":"\",\"b\":\u0001"}`, ownRead + "|/a|0|\",\"b\":\x01|"},
	{`log_format raw escape=none '"$http_user_agent" $remote_addr [$time_local] "$request"';`,
		`"a" \x22 b" 192.0.2.1 <time> <request>`, ownRead + `|/a|0|a" \x22 b|`},
	{`LogFormat "%A:%p %h %l %u %t \"%r\" %s %>s %O \"%{Referer}i\" \"%{User-Agent}i\"" vhost_combined`,
		`10.0.0.5:80 192.0.2.1 - - <time> <request> 302 200 5 "-" "say \"hi\""`, ownRead + `|/a|200|say "hi"|`},
	{`"%{X-Forwarded-For}i %h %t \"%r\""`, `198.51.100.7 192.0.2.1 <time> <request>`, ownRead + "|/a|0||198.51.100.7"},
	{`%{c}a %a %{%d/%b/%Y %T}t.%{msec_frac}t %{%z}t %m %V %U%q %H %>s 100%% %400,501{User-agent}i`,
		`10.0.0.2 192.0.2.1 04/Mar/2025 11:00:00.250 +0100 GET shop.example /a b?c=1 HTTP/1.1 400 100% a probe`,
		"2025-03-04 10:00:00.25|192.0.2.1|GET|shop.example|/a%20b?c=1|400|a probe|"},
	{`%{begin:usec}t %h %m %U %q`, `1741082400000000 192.0.2.1 GET /a ?b=1`, ownRead + "|/a?b=1|0||"},
}

func withFormat(t *testing.T, options Options, format string) Options {
	t.Helper()
	var err error
	if options.LogFormat, err = ParseLogFormat(format); err != nil {
		t.Fatal(err)
	}
	return options
}

func TestLogFormatsUnderEveryPrefix(t *testing.T) {
	for _, c := range logFormats {
		for _, prefix := range []string{"", "Mar  4 10:00:00 10.0.0.5 nginx: ", "web-1  | ", "2031-01-01T00:00:00Z ", "2031-01-01T00:00:00Z stdout F "} {
			got, summary, err := readText(t, prefix+expand(c.line)+"\r\n", withFormat(t, twoHeaders, c.format))
			if err != nil || got[0] != c.want || len(summary.Warnings) > 0 {
				t.Errorf("%s after %q:\n got %q, %+v, %v\nwant %q", c.format, prefix, got, summary, err, c.want)
			}
		}
	}
}

func TestALogFormatsVariablesAreColumns(t *testing.T) {
	options := Options{
		Extra:  []Extra{{Name: "header.x-api-key"}, {Name: "cookie.sid"}, {Name: "attr.plan"}, {Name: "key"}, {Name: "cost", Number: true}},
		Fields: fields(t, "key=$remote_user", "cost=bytes+6"),
	}
	for _, format := range []string{`$msec $http_x_api_key $cookie_sid $plan $remote_user $request_length $body_bytes_sent`, `%{sec}t %{X-Api-Key}i %{sid}C %{plan}e %u %I %b`} {
		got, _, err := readText(t, "1741082400 k1 s1 gold ann 5 2", withFormat(t, options, format))
		if err != nil || got[0] != "2025-03-04 10:00:00|||||0|k1|s1|gold|ann|7" {
			t.Errorf("%s: got %q, %v", format, got, err)
		}
	}
}

func TestALogFormatThatDoesNotFitNamesTheCause(t *testing.T) {
	for _, c := range []struct{ format, field, line, want string }{
		{` -  [] ""`, "", combined, "in single quotes"},
		{`%h %J`, "", combined, "%J is not a directive"},
		{`$remote_addr $request_time`, "", combined, "has no time"},
		{`$msec $remote_addr$remote_port`, "", combined, "nothing separates $remote_addr from $remote_port"},
		{`$msec $remote_addr`, "key=tenant", combined, `has no "tenant"; it has msec, remote_addr`},
		{`[$time_local] $remote_addr`, "", combined, "does not start as --log-format does"},
		{`$remote_addr [$time_local]`, "", `10.0.0.5 192.0.2.1 <time>`, "at $remote_addr"},
		{`$http_x_forwarded_for [$time_local]`, "", `10.0.0.5 192.0.2.1 <time>`, "at $http_x_forwarded_for"},
		{`%h %l %u %t`, "", `shop.example 192.0.2.1 - - <time>`, "at %l"},
		{`%h %t "%r" %>s`, "", `192.0.2.1 <time> <request> 0.003`, "at %>s"},
		{`%h %t "%{User-Agent}i"`, "", `192.0.2.1 <time> "-" "probe"`, "at %{User-Agent}i"},
		{`$a $b $c $d $e $f $g $h [$time_local]`, "", strings.Repeat("x ", 100_000), "does not match"},
	} {
		format, err := ParseLogFormat(c.format)
		if err == nil {
			_, _, err = readText(t, expand(c.line), Options{LogFormat: format, Extra: keyAndCost.Extra, Fields: fields(t, strings.Fields(c.field)...)})
		}
		if err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %q", c.format, err, c.want)
		}
	}
}
