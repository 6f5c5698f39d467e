package accesslog

import (
	"regexp"
	"strings"
)

// What follows "<190>" in RFC 5424: version, time, host, program, process, message type and structured data.
var syslog5424 = regexp.MustCompile(`^1 (\S+) \S+ \S+ \S+ \S+ (?:-|(?:\[(?:[^\]\\]|\\.)*\])+) \x{feff}?`)

// cutSyslog splits off the header that syslog or journalctl put before a
// message, and gives the line the header's time if that is a whole one:
//
//	<190>Mar  4 10:00:00 host nginx[7]: message          RFC 3164, with or without <190> and host
//	2025-03-04T10:00:00+01:00 host nginx: message        rsyslog's files, journalctl -o short-iso
//	<190>1 2025-03-04T10:00:00Z host nginx 7 - - message RFC 5424
//	2025-03-04T10:00:00+00:00 stream {"json":1}          aws logs tail
//
// The host is often an address, and never the client's.
func cutSyslog(text string, line *wrapped) (header, message string) {
	if text[0] == '{' || line.time == "" && isDigit(text[0]) && len(text) > 4 && text[4] != '-' {
		return "", text // JSON, or an address
	}
	message = text
	if text[0] == '<' {
		if priority, rest := cutDigits(text[1:]); priority != "" && strings.HasPrefix(rest, ">") {
			message = rest[1:]
		}
		if match := syslog5424.FindStringSubmatch(message); match != nil {
			line.time, message = match[1], message[len(match[0]):]
			return text[:len(text)-len(message)], message
		}
		if word, rest := nextWord(message); isTimestamp(word) {
			line.time, message = word, rest
		}
	}
	if rest, dated := cutSyslogDate(message); dated || line.time != "" {
		message = cutSyslogTag(rest)
	}
	return text[:len(text)-len(message)], message
}

// cutSyslogDate removes "Mar  4 10:00:00" in any language, or a whole time where a tag follows.
func cutSyslogDate(text string) (rest string, found bool) {
	first, rest := nextWord(text)
	switch {
	case isTimestamp(first) && cutSyslogTag(rest) != rest:
		return rest, true
	case len(first) == len("2006-01-02") && first[4] == '-':
		if clock, rest := nextWord(rest); isClock(clock) && cutSyslogTag(rest) != rest {
			return rest, true
		}
	case first != "" && !isDigit(first[0]):
		if day, rest := nextWord(rest); len(day) <= 2 && day != "-" && isNumber(day) {
			if clock, rest := nextWord(rest); isClock(clock) {
				return rest, true
			}
		}
	}
	return text, false
}

func isClock(word string) bool {
	return len(word) >= len("15:04:05") && word[2] == ':' && word[5] == ':'
}

// cutSyslogTag removes "host program:" or "program:", and returns any other text as it is.
func cutSyslogTag(text string) string {
	if strings.HasPrefix(text, "{") {
		return text
	}
	first, afterFirst := nextWord(text)
	if isSyslogTag(first) || strings.HasPrefix(afterFirst, `{"`) {
		return afterFirst
	}
	if second, rest := nextWord(afterFirst); isSyslogTag(second) {
		return rest
	}
	return text
}

func isSyslogTag(word string) bool {
	return strings.HasSuffix(word, ":") && word != unixPeer && !isAddress(word) && !strings.Contains(word, `"`)
}

func nextWord(text string) (word, rest string) {
	word, rest, _ = strings.Cut(text, " ")
	for rest != "" && rest[0] == ' ' {
		rest = rest[1:]
	}
	return word, rest
}
