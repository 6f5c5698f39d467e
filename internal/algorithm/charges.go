package algorithm

// Entry is one charge, which counts until it expires.
type Entry struct {
	Expires, Units int64
	Lease          LeaseID
}

// Charges lists the charges of a sliding log or a concurrency limit.
type Charges interface {
	// Read gives the units in use at now and, if any, when the last ones expire.
	Read(now int64) (units, expires int64)
	// Wait is the time until at most room units are in use. More are at now.
	Wait(now, room int64) int64
	Add(now int64, entry Entry)
	// Remove takes back up to the entry's units, and reports whether it found any.
	Remove(now int64, entry Entry) bool
}

// orderedCharges is a sliding log's list that can name its oldest entry.
type orderedCharges interface {
	// UntilOldest is the time until that entry expires, where used units, more than 0, are in use.
	UntilOldest(now, used int64) int64
}

func readCharges(c *Counter) {
	c.Units, c.Expires = c.Charges.Read(c.At)
	if c.Used = c.Units; c.Used == 0 {
		c.Expires = c.At
	}
}

func addEntry(c *Counter, entry Entry) {
	c.Charges.Add(c.At, entry)
	c.Expires = max(c.Expires, entry.Expires)
}
