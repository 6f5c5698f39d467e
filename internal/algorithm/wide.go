package algorithm

import "math/bits"

// wide is an unsigned 128-bit integer: a count times a period needs up to 111 bits.
type wide struct{ hi, lo uint64 }

func multiply(a, b int64) wide {
	hi, lo := bits.Mul64(uint64(a), uint64(b))
	return wide{hi, lo}
}

func (w wide) plus(n int64) wide {
	lo, carry := bits.Add64(w.lo, uint64(n), 0)
	return wide{w.hi + carry, lo}
}

// minus subtracts, stopping at 0.
func (w wide) minus(v wide) wide {
	lo, borrow := bits.Sub64(w.lo, v.lo, 0)
	hi, borrow := bits.Sub64(w.hi, v.hi, borrow)
	if borrow != 0 {
		return wide{}
	}
	return wide{hi, lo}
}

// divide requires that the quotient fits an int64.
func (w wide) divide(by int64) (quotient, remainder int64) {
	q, r := bits.Div64(w.hi, w.lo, uint64(by))
	return int64(q), int64(r)
}

// waitAt is w / rate, rounded up and saturating at MaxWait.
func (w wide) waitAt(rate int64) int64 {
	if w.hi >= uint64(rate) {
		return int64(min(w.hi|w.lo, 1)) * MaxWait // 0 waits for nothing, even at a rate of 0
	}
	q, r := bits.Div64(w.hi, w.lo, uint64(rate))
	return int64(min(q, MaxWait-min(r, 1)) + min(r, 1))
}

// sinceMultiple is t mod period, never negative.
func sinceMultiple(t, period int64) int64 {
	since := t % period
	if since < 0 {
		since += period
	}
	return since
}
