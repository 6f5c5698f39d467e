package filestore

import "fmt"

// Found describes all that Open has read, before a limiter is made on the store.
func Found(s *Store) string {
	return fmt.Sprintf("%x %x %q %v", s.kept.secret, s.kept.batches, s.kept.records.all(), s.kept.saved)
}

// Stall holds up the saver after one more save, as a slow disk would.
func Stall(s *Store) (resume func()) {
	reply := make(chan error)
	s.kept.saver.flushes <- reply
	return func() { <-reply }
}
