package accesslog

import (
	"slices"
	"strings"
	"testing"
)

// IIS starts again with a new #Fields line when its settings change.
const iisLog = `#Software: Microsoft Internet Information Services 10.0
#Version: 1.0
#Date: 2025-03-04 10:20:30
#Fields: date time s-ip cs-method cs-uri-stem cs-uri-query s-port cs-username c-ip cs(User-Agent) cs(Referer) sc-status sc-substatus sc-win32-status time-taken
2025-03-04 10:20:30 10.0.0.5 GET /a b=1+2 443 - 203.0.113.9 a+probe/1.0 - 401 2 5 15
#Software: Microsoft Internet Information Services 10.0
#Date: 2025-03-04 10:20:31
#Fields: time c-ip s-ip cs-host cs-method cs-uri sc-status cs(User-Agent) X-Forwarded-For
10:20:31 2001:db8::1 10.0.0.5 shop.example POST /login?x=1 200 "a ""quoted"" probe" 192.0.2.7,+10.0.0.2
`

var cloudFrontLog = `#Version: 1.0
#Fields: date time x-edge-location sc-bytes c-ip cs-method cs(Host) cs-uri-stem sc-status cs(Referer) cs(User-Agent) cs-uri-query x-host-header x-forwarded-for
` + strings.ReplaceAll("2025-03-04 10:20:30 FRA2-C1 392 203.0.113.9 GET d1.cdn.example /caf%25C3%25A9 200 - a%20c++%20probe q=a%2526b shop.example 192.0.2.7,%2010.0.0.2\n", " ", "\t")

func TestW3CLogs(t *testing.T) {
	options := twoHeaders
	options.Zone = berlin(t) // which must not apply, as these logs are in UTC
	for text, want := range map[string][]string{
		iisLog: {
			"2025-03-04 10:20:30|203.0.113.9|GET||/a?b=1+2|401|a probe/1.0|",
			`2025-03-04 10:20:31|2001:db8::1|POST|shop.example|/login?x=1|200|a "quoted" probe|192.0.2.7, 10.0.0.2`,
		},
		cloudFrontLog: {"2025-03-04 10:20:30|203.0.113.9|GET|shop.example|/caf%C3%A9?q=a%26b|200|a c++ probe|192.0.2.7, 10.0.0.2"},
	} {
		for _, saved := range []string{text, "\ufeff" + strings.ReplaceAll(text, "\n", " \r\n"), gzipped(text)} {
			got, summary, err := readText(t, saved, options)
			if err != nil || !slices.Equal(got, want) || summary.Skipped.Count != 0 || summary.Files[0].Format != "w3c" {
				t.Errorf("got %q, %+v, %v\nwant %q", got, summary, err, want)
			}
		}
	}
}
