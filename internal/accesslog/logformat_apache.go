package accesslog

import (
	"fmt"
	"regexp"
	"strings"
)

// apacheDirective matches %h, %>s, %400,501{Referer}i and the like. Its groups are the modifiers, the argument and the letter.
var apacheDirective = regexp.MustCompile(`%U%q|%([<>!\d,]*)(?:\{([^}]*)\})?[<>]?(\^[a-zA-Z]{2}|[a-zA-Z%])`)

// apacheColumns names Apache's directives after nginx's variables. Where two
// mean nearly the same, the names rank them: %a over %h, and %V over %v.
var apacheColumns = map[string]string{
	"a": "client_ip", "h": "remote_addr", "A": "server_addr", "l": "ident", "u": "remote_user",
	"r": "request", "m": "request_method", "U": "uri", "q": "args", "H": "server_protocol", "s": "status_code",
	"b": "body_bytes_sent", "B": "body_bytes_sent", "O": "bytes_sent", "I": "request_length", "S": "bytes_transferred",
	"v": "server_name", "V": "host", "p": "server_port", "P": "pid", "D": "duration_us", "T": "duration",
	"f": "request_filename", "k": "connection_requests", "L": "log_id", "R": "handler", "X": "connection_status",
}

// apachePrefixes has the directives that take a name, and what goes before it.
var apachePrefixes = map[string]string{"i": "http_", "C": "cookie_", "o": "sent_http_", "e": "", "n": "", "x": "", "c": ""}

func (f *LogFormat) addApache(match []string) error {
	written, modifiers, argument, letter := match[0], match[1], match[2], match[3]
	column, known := apacheColumns[letter]
	prefix, takesName := apachePrefixes[letter]
	switch {
	case letter == "%":
		f.addText("%")
		return nil
	case letter == "t":
		f.addApacheTime(written, argument)
		return nil
	case letter == "":
		column = uriWithQuery
	case letter == "s" && modifiers == ">":
		column = "status"
	case (letter == "a" || letter == "h") && argument == "c": // the peer, which may be a proxy
		column = "addr"
	case takesName && argument != "":
		column = prefix + strings.ReplaceAll(strings.ToLower(argument), "-", "_")
	case !known && letter[0] != '^':
		return fmt.Errorf("%s is not a directive of Apache's LogFormat", written)
	}
	f.add(written, column)
	return nil
}

var (
	strftimeCode = regexp.MustCompile(`%.`)
	strftimeDate = regexp.MustCompile(`%[cdeDFsx]`)
	// strftimeWidths has the least length of each code that is longer than 2.
	strftimeWidths = map[string]int{
		"%Y": 4, "%b": 3, "%h": 3, "%B": 3, "%a": 3, "%A": 3, "%F": 10, "%D": 8, "%T": 8, "%X": 8, "%R": 5, "%r": 11, "%z": 5, "%Z": 3, "%s": 10,
	}
)

// addApacheTime adds %t or %{format}t. A directive that gives only part of a
// time joins the one before it, as in %{%d/%b/%Y %T}t.%{msec_frac}t %{%z}t.
func (f *LogFormat) addApacheTime(written, format string) {
	format = strings.TrimPrefix(strings.TrimPrefix(format, "begin:"), "end:")
	width := len(format)
	for _, code := range strftimeCode.FindAllString(format, -1) {
		width += max(strftimeWidths[code], 2) - len(code)
	}
	switch format {
	case "":
		f.addText("[")
		f.add(written, "time_local")
		f.addText("]")
		return
	case "sec", "msec", "usec":
		f.add(written, "msec")
		return
	case "msec_frac":
		width = 3
	case "usec_frac":
		width = 6
	}
	last := f.last()
	if last != nil && (last.column == "time" || last.column == "msec") && len(last.after) <= 1 && !strftimeDate.MatchString(format) {
		last.written, last.width, last.after = last.written+last.after+written, last.width+len(last.after)+width, ""
		return
	}
	f.variables = append(f.variables, variable{written: written, column: "time", width: width})
}
