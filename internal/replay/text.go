package replay

import (
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
)

// Count writes a number of things, such as "1,200 requests".
func Count(n int64, thing string) string {
	return humanize.Comma(n) + " " + english.PluralWord(int(min(n, 2)), thing, "")
}

// Printable escapes what could drive a terminal, or make two texts look the
// same. The joiners, direction marks and spaces that other scripts are written
// with are kept after a character that is not ASCII.
func Printable(text string) string {
	var out strings.Builder
	for otherScript := false; text != ""; {
		r, size := utf8.DecodeRuneInString(text)
		valid := r != utf8.RuneError || size > 1
		switch {
		case valid && unicode.IsPrint(r):
			out.WriteRune(r)
			otherScript = r > unicode.MaxASCII
		case otherScript && (r >= '\u200c' && r <= '\u200f' || unicode.Is(unicode.Zs, r)):
			out.WriteRune(r)
		default:
			out.WriteString(strings.Trim(strconv.Quote(text[:size]), `"`))
		}
		text = text[size:]
	}
	return out.String()
}
