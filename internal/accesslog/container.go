package accesslog

import (
	"regexp"
	"strings"

	"github.com/tidwall/gjson"
)

var colour = regexp.MustCompile(`\x1b\[[0-9;]*m`)

// A wrapped line is what a container wrote, and what its runtime added.
type wrapped struct {
	text    string
	time    string // the runtime's, if any
	partial bool   // the runtime split a long line, and the rest follows
	// A log's own first fields may look like a prefix. These are the line with its time, and with all of its prefix.
	stamped, raw string
}

// unwrap removes what Docker and Kubernetes put around a line:
//
//	{"log":"text\n","stream":"stdout","time":"..."}   Docker's json-file driver
//	web-1  | text                                     docker compose logs
//	[pod/web-1/nginx] text                            kubectl logs --prefix
//	2025-01-29T00:00:13.123456789Z text               either, with --timestamps
//	2025-01-29T00:00:13.123456789Z stdout F text      a node's files in /var/log/pods
func unwrap(line string) wrapped {
	if strings.HasPrefix(line, `{"log":`) {
		members := gjson.GetMany(line, "log", "time")
		if members[0].Type == gjson.String {
			text, whole := strings.CutSuffix(members[0].Str, "\n")
			const dockerChunk = 16 << 10
			return wrapped{text: text, time: members[1].Str, partial: !whole && len(text) >= dockerChunk}
		}
	}
	if strings.HasPrefix(line, "\x1b[") {
		line = colour.ReplaceAllString(line, "")
	}
	word, rest, _ := strings.Cut(line, " ")
	if strings.HasPrefix(word, "{") {
		return wrapped{text: line}
	}
	raw := line
	if after, isCompose := strings.CutPrefix(strings.TrimLeft(rest, " "), "|"); isCompose && endsToken(after) {
		line = strings.TrimPrefix(after, " ")
	} else if strings.HasPrefix(word, "[pod/") {
		line = rest
	}

	word, rest, _ = strings.Cut(line, " ")
	if !isTimestamp(word) {
		return wrapped{text: line, raw: raw}
	}
	if stream, after, _ := strings.Cut(rest, " "); stream == "stdout" || stream == "stderr" {
		if tag, text, _ := strings.Cut(after, " "); tag == "F" || tag == "P" {
			return wrapped{text: text, time: word, partial: tag == "P"}
		}
	}
	return wrapped{text: rest, time: word, stamped: line, raw: raw}
}

// isTimestamp reports whether a word has the shape of an RFC 3339 time.
func isTimestamp(word string) bool {
	return len(word) >= len("2006-01-02T15:04:05Z") && word[4] == '-' && word[10] == 'T' && strings.Trim(word, "0123456789TZ:.+-") == ""
}
