package algorithm

// suffixSums is a Fenwick tree: adding to a number, and adding up the numbers
// from an index on, each take logarithmic time. Node i holds the sum of the
// lowBit(i+1) numbers from i on. Those past the end, and all of a nil one, are 0.
type suffixSums []uint64

func lowBit(n int) int { return n & -n }

func (s *suffixSums) from(i int) (sum uint64) {
	for ; s != nil && i < len(*s); i += lowBit(i + 1) {
		sum += (*s)[i]
	}
	return sum
}

func (s *suffixSums) add(i int, n uint64) {
	*s = append(*s, make([]uint64, max(i+1-len(*s), 0))...)
	for ; i >= 0; i -= lowBit(i + 1) {
		(*s)[i] += n
	}
}

func (s *suffixSums) bytes() int64 {
	if s == nil {
		return 0
	}
	return 8 * int64(3+cap(*s))
}
