package http1

import (
	"net/http"
	"net/textproto"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"
)

// A Field is one name of an [http.Header], with its values.
type Field struct {
	Name   string
	Values []string
}

// SortedFields appends h's fields to room, which must be empty, in the order in which net/http writes them.
func SortedFields(room []Field, h http.Header) []Field {
	for name, values := range h {
		room = append(room, Field{name, values})
	}
	if len(room) > 32 {
		slices.SortFunc(room, func(a, b Field) int { return strings.Compare(a.Name, b.Name) })
		return room
	}
	// For the dozen fields of most messages, a plain insertion sort is quicker.
	for i := 1; i < len(room); i++ {
		next, j := room[i], i
		for ; j > 0 && sortsBefore(next.Name, room[j-1].Name); j-- {
			room[j] = room[j-1]
		}
		room[j] = next
	}
	return room
}

func sortsBefore(a, b string) bool {
	if a != "" && b != "" && a[0] != b[0] {
		return a[0] < b[0]
	}
	return a < b
}

var lineBreaks = strings.NewReplacer("\r", " ", "\n", " ")

// Append writes the field as net/http would: not at all if its name is invalid, and
// with a space for any line break in a value.
func (f Field) Append(to []byte) []byte {
	if !httpguts.ValidHeaderFieldName(f.Name) {
		return to
	}
	for _, value := range f.Values {
		if strings.IndexByte(value, '\n') >= 0 || strings.IndexByte(value, '\r') >= 0 {
			value = lineBreaks.Replace(value)
		}
		to = append(append(append(append(to, f.Name...), ": "...), textproto.TrimString(value)...), "\r\n"...)
	}
	return to
}
