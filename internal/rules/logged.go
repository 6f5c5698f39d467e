package rules

// Logged is what a log has of a request, beyond what a [Request] holds.
type Logged struct {
	// Values has those attributes that a column gives outright, by their whole names, such as "json.model".
	Values map[string]string
}

func (l *Logged) value(a *attribute) string {
	if l == nil {
		return ""
	}
	return l.Values[a.text]
}
