package rules

import "strings"

const bearerScheme = "Bearer"

// cutBearer returns what follows the scheme in "Bearer TOKEN".
func cutBearer(credentials string) (token string, ok bool) {
	n := len(bearerScheme)
	if credentials = trimBlanks(credentials); len(credentials) <= n || !isBlank(credentials[n]) || !strings.EqualFold(credentials[:n], bearerScheme) {
		return "", false
	}
	return trimBlanks(credentials[n:]), true
}

// readBearer reads "Bearer a b" as two tokens. Some servers would use the first word and
// some the last, so a client could otherwise get a fresh counter by adding a word.
func (v *Attributes) readBearer(a *attribute) attributeValue {
	lines := v.request.Header["Authorization"]
	if len(lines) == 1 {
		if token, _ := cutBearer(lines[0]); strings.IndexByte(token, ' ') < 0 && strings.IndexByte(token, '\t') < 0 {
			return attributeValue{first: token}
		}
	}
	var tokens []string
	for _, line := range lines {
		if token, ok := cutBearer(line); ok {
			tokens = append(tokens, strings.Fields(token)...)
		} else {
			tokens = append(tokens, "")
		}
	}
	return a.valueOf(tokens)
}
