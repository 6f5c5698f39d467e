package accesslog

import "math/bits"

// A Warning is something that the reader of a result should know about some lines.
type Warning struct {
	Count int64
	First Line
	// Text says what was found and done, and what the user can do. It holds nothing from the log.
	Text string
}

// A warningSet has a bit for each kind of warning, in the order of warningTexts.
type warningSet uint16

const (
	setAside warningSet = 1 << iota
	repeatedHour
	missingHour
	clockWentBack
	addressList
	namedClient
	noRequestLine
	routeForPath
)

var warningTexts = [...]string{
	"set aside, because the time is far from that of the lines around it. If the time is right, a --window that covers the jump keeps it.",
	"the local time came twice that night, as the clocks went back. The order of the lines decided between the first time and the second.",
	"the local time did not exist that night, as the clocks went forward. Check --timezone.",
	"the time states no zone and steps back by an hour or less. If the clocks went back that night, pass --timezone.",
	"the client's field is a list of addresses. The last that is not private counts as the client, unless it is a trusted proxy.",
	"the client's field holds a name and no address. If that is not the client, --log-format or --field ip= says where it is.",
	"no request line and status follow the time, so the method, path and status are unknown. --log-format says where they are.",
	"the log has a route such as /pets/{id} and no path, so rules are matched against the route. Log $context.path too.",
}

// warningLines counts the lines of each kind of warning.
type warningLines [len(warningTexts)]Warning

func (w *warningLines) add(kinds warningSet, line Line) { w.addMany(kinds, 1, line) }

func (w *warningLines) addMany(kinds warningSet, count int64, first Line) {
	for ; kinds != 0; kinds &= kinds - 1 {
		i := bits.TrailingZeros16(uint16(kinds))
		if w[i].Count == 0 {
			w[i].First, w[i].Text = first, warningTexts[i]
		}
		w[i].Count += count
	}
}

func (w *warningLines) merge(other *warningLines) {
	for _, i := range other.kinds() {
		w.addMany(1<<i, other[i].Count, other[i].First)
	}
}

func (w *warningLines) list() (list []Warning) {
	for _, i := range w.kinds() {
		list = append(list, w[i])
	}
	return list
}

// kinds returns the indexes of the warnings that have lines.
func (w *warningLines) kinds() (found []int) {
	for i := range w {
		if w[i].Count > 0 {
			found = append(found, i)
		}
	}
	return found
}
