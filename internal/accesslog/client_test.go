package accesslog

import (
	"slices"
	"strings"
	"testing"
)

// expand fills in the parts that most lines share: <time> and <request>.
var expand = strings.NewReplacer("<time>", "[04/Mar/2025:10:00:00 +0000]", "<request>", `"GET /a HTTP/1.1"`).Replace

func warned(s *Summary, words string) bool {
	return slices.ContainsFunc(s.Warnings, func(w Warning) bool { return strings.Contains(w.Text, words) })
}

func TestTheClientIsFoundWhereverOnlyOneFieldCanBeIt(t *testing.T) {
	for _, line := range []string{
		`Mar  4 10:00:00 10.0.0.5 nginx: 192.0.2.1 - - <time> <request> 200 5`,
		`2025-03-04 10:00:00 10.0.0.5 nginx[7]: 192.0.2.1 - - <time> <request> 200 5`,
		`Mar  4 10:00:00 edge 192.0.2.1 - - <time> <request> 200 5`,
		`10.0.0.5:80 192.0.2.1 - - <time> <request> 200 5`,
		`[2001:db8::5]:443 192.0.2.1 - - <time> <request> 200 5`,
		`shop.example 192.0.2.1 - <time> <request> 200 5`,
		`shop.example - 192.0.2.1 <time> <request> 200 5`,
		`192.0.2.1 shop.example - <time> <request> 200 5`,
		`web-1 nginx 192.0.2.1 - - <time> <request> 200 5`,
		`192.0.2.1:4711 - - <time> <request> 200 5`,
		`"192.0.2.1" - - <time> <request> 200 5`,
		`192.0.2.1 192.0.2.1 - - <time> <request> 200 5`,
		`192.0.2.1 - - <time> 10.0.0.5 <request> 200 5 10.1.0.5:80`,
		`192.0.2.1 - - <time> "shop.example" <request> 200 5`,
		`192.0.2.1 - - <time> 200 <request> 404 "-" "probe"`,
		`192.0.2.1 - - <time> 443 <request> 200 5`,
		`192.0.2.1 - client_ip=x <time> <request> 200 5`,
		`192.0.2.1, 10.0.0.2 - - <time> <request> 200 5`,
		`198.51.100.7, 192.0.2.1,10.0.0.2 - - <time> <request> 200 5`,
		`unknown, 192.0.2.1 - - <time> <request> 200 5`,
		`- - - <time> <request> 200 5 "-" "probe" "192.0.2.1"`,
		`<time> 192.0.2.1 - <request> 200 5`,
		`{"@timestamp": "2025-03-04T10:00:09Z", "message": "192.0.2.1 - - <time> \"GET /a HTTP/1.1\" 200 5"}`,
		`79a5 bucket <time> 192.0.2.1 - 3E57 REST.GET.OBJECT a <request> 200 - 5`,
	} {
		got, _, err := readText(t, expand(line), Options{Extra: []Extra{{Name: "attr.any"}}})
		if err != nil || !strings.Contains(got[0], "|192.0.2.1|GET|") || !strings.HasSuffix(got[0], "|/a|200|") {
			t.Errorf("%s: got %q, %v", line, got, err)
		}
	}
}

func TestALineThatLeavesTheClientInDoubtIsRefused(t *testing.T) {
	const both, place = "both 10.0.0.5 and 192.0.2.1 could be the client", "not in its usual place"
	for _, c := range []struct{ line, want, position string }{
		{`10.0.0.5 192.0.2.1 - - <time> <request> 200 5`, both, "2"},
		{`10.0.0.5 192.0.2.1 - <time> <request> 200 5`, both, "2"},
		{`10.0.0.5:54321 192.0.2.1 - - <time> <request> 200 5`, both, "2"},
		{`10.0.0.5 - 192.0.2.1 <time> <request> 200 5`, both, "3"},
		{`10.0.0.5 nginx: 192.0.2.1 - - <time> <request> 200 5`, both, "3"},
		{`Mar  4 10:00:00 10.0.0.5 192.0.2.1 - - <time> <request> 200 5`, both, "5"},
		{`10.0.0.5 peer=192.0.2.1 <time> <request> 200 5`, both, "peer"},
		{`server=10.0.0.5 <time> <request> 200 5 192.0.2.1`, place, "6"},
		{`shop.example - - <time> <request> 200 5 192.0.2.1`, place, "8"},
		{`shop.example - - <time> <request> 200 5 "-" "probe" "192.0.2.1"`, place, "10"},
		{`<time> <request> 200 5 "10.0.0.5" "probe" "-" "192.0.2.1" "shop.example"`, place, "8"},
		{`<time> 10.0.0.5 192.0.2.1 <request> 200 5`, place, "3"},
		{`<time> - 200 200 - GET https shop.example "/a" [Client 192.0.2.1] [Length 5] [Sent-to 10.0.0.5] "probe" "-"`, place, ""},
		{`access.log:192.0.2.1 - - <time> <request> 200 5`, place, ""},
	} {
		line := expand(c.line)
		if got, _, err := readText(t, line, Options{}); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %q, %v", c.line, got, err)
		}
		if c.position == "" {
			continue
		}
		if got, _, err := readText(t, line, Options{Fields: fields(t, "ip="+c.position)}); err != nil || !strings.Contains(got[0], "|192.0.2.1|GET|") {
			t.Errorf("%s with ip=%s: got %q, %v", c.line, c.position, got, err)
		}
	}
}

func TestAnEarlierLineShowsWhichAddressIsTheVirtualHost(t *testing.T) {
	for _, text := range []string{
		"shop.example 192.0.2.1 - - <time> <request> 200 5\n10.0.0.5 192.0.2.1 - - <time> <request> 200 5",
		"192.0.2.1 shop.example - <time> <request> 200 5\n192.0.2.1 10.0.0.5 - <time> <request> 200 5",
	} {
		if got, _, err := readText(t, expand(text), Options{}); err != nil || len(got) != 2 || !strings.Contains(got[1], "|192.0.2.1|GET|") {
			t.Errorf("%s: got %q, %v", text, got, err)
		}
	}
}

func TestAReadingThatRestsOnAnAssumptionIsNamed(t *testing.T) {
	for _, c := range []struct{ line, read, warning string }{
		{`192.0.2.1 - - <time> <request> 200 5`, "|192.0.2.1|GET||/a|200", ""},
		{`unix: - - <time> <request> 200 5 "-" "probe" "192.0.2.1"`, "|unix:|GET||/a|200", ""},
		{`pc7.example - - <time> <request> 200 5`, "|pc7.example|GET||/a|200", "a name and no address"},
		{`10.0.0.5:80 pc7.example - - <time> <request> 200 5`, "|pc7.example|GET|10.0.0.5:80|/a|200", "a name and no address"},
		{`10.1.0.9, 10.0.0.2 - - <time> <request> 200 5`, "|10.1.0.9|GET||/a|200", "a list of addresses"},
		{`192.0.2.1 - - <time> GET /a HTTP/1.1 "200" 404 "-"`, "|192.0.2.1||||0", "no request line"},
		{`192.0.2.1 - - <time> <request> 198.51.100.7`, "|192.0.2.1|GET||/a|0", ""},
		{`{"requestTime":"04/Mar/2025:10:00:00 +0000","routeKey":"GET /pets/{id}"}`, "||GET||/pets/{id}|0", "a route"},
	} {
		got, summary, err := readText(t, expand(c.line), Options{})
		if err != nil || got[0] != "2025-03-04 10:00:00"+c.read || warned(summary, c.warning) != (c.warning != "") {
			t.Errorf("%s: got %q, %+v, %v", c.line, got, summary, err)
		}
	}
}

// A writer that is killed, or a syslog daemon, cuts lines short.
func TestALineCutShortNeverGivesAnotherClient(t *testing.T) {
	for _, f := range formats {
		client := strings.Split(f.want, "|")[1]
		whole := "Mar  4 10:00:00 10.0.0.5 web: " + f.line
		var text strings.Builder
		for end := range len(whole) + 1 {
			text.WriteString(whole[:len(whole)-end] + "\n")
		}
		got, _, err := readText(t, text.String(), Options{Window: DefaultWindow})
		if err != nil {
			t.Fatalf("%s: %v", f.name, err)
		}
		for _, line := range got {
			if ip := strings.Split(line, "|")[1]; !strings.HasPrefix(client, ip) {
				t.Errorf("%s: the client is %q", f.name, ip)
			}
		}
	}
}

func TestHAProxysCapturedHeadersAreColumns(t *testing.T) {
	options := Options{Extra: []Extra{{Name: "header.user-agent"}, {Name: "key"}}, Fields: fields(t, "header.user-agent=capture1", "key=capture2")}
	if got, _, err := readText(t, haproxyLine, options); err != nil || !strings.HasSuffix(got[0], `|401|say "hi" [01/Jan/2001:00:00:00] x|k1`) {
		t.Errorf("got %q, %v", got, err)
	}
}
