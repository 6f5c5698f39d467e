package rules

import "time"

// Logged is what a log has of a request, beyond what a [Request] holds.
type Logged struct {
	// Values has those attributes that a column gives outright, by their whole names, such as "json.model".
	Values map[string]string
	// At is when it was sent, for a token's expiry. A logged token's signature is not checked.
	At time.Time
}

func (l *Logged) value(a *attribute) string {
	if l == nil {
		return ""
	}
	return l.Values[a.text]
}
