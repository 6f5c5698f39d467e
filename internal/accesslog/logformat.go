package accesslog

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strings"
)

// A LogFormat is the layout of a log's lines, from a server's configuration.
type LogFormat struct {
	server    string // "nginx" or "apache"
	start     string // the text before the first variable
	variables []variable
	unescaped bool // nginx's escape=none: a value may hold a bare quote
}

// A variable is one value on a line.
type variable struct {
	written string // as in the format
	column  string // nginx's name for it, by which Apache's directives go too
	shape   shape
	width   int    // its least length, which keeps a time's own spaces from ending it
	after   string // the text between it and the next
}

var (
	directive     = regexp.MustCompile(`(?s)^(?:log_format\s+\S+\s+(?:escape=(\w+)\s+)?|(?i:LogFormat)\s+)(.*)`)
	configString  = regexp.MustCompile(`(?s)^(?:\s|#[^\n]*\n)*(?:'((?:[^'\\]|\\.)*)'|"((?:[^"\\]|\\.)*)")`)
	configEscapes = strings.NewReplacer("\\\n", "", "\\\r\n", "", `\"`, `"`, `\'`, `'`, `\t`, "\t", `\\`, `\`)
	nginxVariable = regexp.MustCompile(`\$uri\$is_args\$(?:args|query_string)\b|\$(\w+)|\$\{(\w+)\}`)
)

// ParseLogFormat reads nginx's log_format or Apache's LogFormat: the format alone, or the whole directive.
func ParseLogFormat(text string) (*LogFormat, error) {
	f := &LogFormat{}
	text = strings.TrimSpace(text)
	if match := directive.FindStringSubmatch(text); match != nil {
		text, f.unescaped = joinStrings(strings.TrimSuffix(match[2], ";")), match[1] == "none"
	} else if strings.HasPrefix(text, "'") || strings.HasPrefix(text, `"`) && strings.Contains(text, `\"`) {
		text = joinStrings(text) // other double quotes are part of the format
	}
	text = strings.TrimSpace(configEscapes.Replace(text))

	var err error
	switch {
	case nginxVariable.MatchString(text):
		f.server = "nginx"
		err = f.scan(text, nginxVariable, f.addNginx)
	case apacheDirective.MatchString(text):
		f.server = "apache"
		err = f.scan(text, apacheDirective, f.addApache)
	default:
		err = errors.New("it has no variable such as $remote_addr or %h; give the format itself, in single quotes so that the shell leaves it alone")
	}
	if err != nil {
		return nil, fmt.Errorf("--log-format: %w", err)
	}
	return f, nil
}

// joinStrings undoes a configuration file's quoting.
func joinStrings(text string) string {
	var joined strings.Builder
	rest := text
	for match := configString.FindStringSubmatch(rest); match != nil; match = configString.FindStringSubmatch(rest) {
		joined.WriteString(match[1] + match[2])
		rest = rest[len(match[0]):]
	}
	if rest == text {
		return text
	}
	return joined.String() // what is left is Apache's nickname, or a comment
}

// scan passes each match of a variable's pattern to add, and keeps the text around the matches.
func (f *LogFormat) scan(text string, pattern *regexp.Regexp, add func(match []string) error) error {
	for {
		at := pattern.FindStringIndex(text)
		if at == nil {
			f.addText(text)
			return nil
		}
		f.addText(text[:at[0]])
		if err := add(pattern.FindStringSubmatch(text)); err != nil {
			return err
		}
		text = text[at[1]:]
	}
}

func (f *LogFormat) addText(text string) {
	if last := f.last(); last != nil {
		last.after += text
	} else {
		f.start += text
	}
}

func (f *LogFormat) last() *variable {
	if len(f.variables) == 0 {
		return nil
	}
	return &f.variables[len(f.variables)-1]
}

func (f *LogFormat) addNginx(match []string) error {
	column := strings.ToLower(match[1] + match[2])
	if column == "" {
		column = uriWithQuery
	}
	f.add(match[0], column)
	return nil
}

func (f *LogFormat) add(written, column string) {
	v := variable{written: written, column: column, shape: shapeOf(column)}
	switch column {
	case "time_local":
		v.width = len("02/Jan/2006:15:04:05 -0700")
	case "time_iso8601":
		v.width = len("2006-01-02T15:04:05Z")
	}
	f.variables = append(f.variables, v)
}

// bindings returns the cells that want a variable.
func (f *LogFormat) bindings(l *layout, index int) []binding {
	column := f.variables[index].column
	alias := map[string]string{"remote_user": "user", "body_bytes_sent": "bytes", uriWithQuery: "uri"}[column]
	bindings := l.columnBindings(column, index)
	if alias != "" {
		bindings = append(bindings, l.bindings[alias]...)
	}
	return bindings
}

// check fails if the format cannot give what is asked of it.
func (f *LogFormat) check(l *layout) error {
	var bound []binding
	var columns []string
	for i, v := range f.variables {
		bindings := f.bindings(l, i)
		bound, columns = append(bound, bindings...), append(columns, cmp.Or(v.column, v.written))
		if i == 0 || f.variables[i-1].after != "" || v.shape == pathShape || v.shape == decodedPathShape {
			continue
		}
		if len(bindings)+len(f.bindings(l, i-1)) > 0 {
			return fmt.Errorf("--log-format: nothing separates %s from %s, so they cannot be told apart", f.variables[i-1].written, v.written)
		}
	}
	for _, v := range l.values {
		if column := v.unbound(bound); column != "" {
			return fmt.Errorf("--field %s: --log-format has no %q; it has %s", v.name, column, strings.Join(columns, ", "))
		}
	}
	if !l.fills(bound, timeValue) {
		return errors.New("--log-format has no time, such as $time_local, $time_iso8601, $msec or %t; if another variable holds it, pass --field time=NAME")
	}
	return nil
}
