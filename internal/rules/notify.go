package rules

import (
	"cmp"
	"math/big"
	"math/bits"
	"regexp"
	"slices"
	"strings"

	"github.com/headgate/headgate/internal/limits"
	"github.com/headgate/headgate/internal/yamlfile"
)

const (
	maxThresholds = 10
	wholeLimit    = 1_000_000 // in a Threshold's Millionths
)

// A Threshold is a share of a fixed window's limit at which an event is sent.
type Threshold struct {
	// Text is as the policy has it, such as "80%".
	Text       string
	Millionths int64
}

// Reached reports whether used is at least this share of limit, exactly.
func (t Threshold) Reached(used, limit int64) bool {
	usedHigh, usedLow := bits.Mul64(uint64(used), wholeLimit)
	high, low := bits.Mul64(uint64(limit), uint64(t.Millionths))
	return limit > 0 && (usedHigh > high || usedHigh == high && usedLow >= low)
}

// parseNotify reads notify, once it is known whether the rule may be soft.
func (p *parser) parseNotify(r *Rule, v yamlfile.Value) {
	if v.Len() > maxThresholds {
		v.Rejectf("may have at most %d shares, found %s", maxThresholds, v.Count())
		return
	}
	for item := range v.SomeItems() {
		t := yamlfile.As(item, "a share of the limit, such as 80% or 0.8", Threshold{}, parseThreshold)
		switch {
		case t == Threshold{}:
			continue
		case slices.ContainsFunc(r.Notify, func(other Threshold) bool { return other.Millionths == t.Millionths }):
			item.Reject("must not repeat a share")
		case t.Millionths > wholeLimit && !r.MayBeSoft():
			item.Warnf("is above the limit, which only a late cost can pass; add soft: true, or leave it out")
		}
		r.Notify = append(r.Notify, t)
	}
	if v.Present() && r.Limit.Validate() == nil && r.Limit.Algorithm() != limits.FixedWindow {
		v.Failf("needs algorithm: fixed_window, as there is one event for each window")
	}
	slices.SortFunc(r.Notify, func(a, b Threshold) int { return cmp.Compare(a.Millionths, b.Millionths) })
	p.Notifies = p.Notifies || r.Notify != nil
}

var thresholdText = regexp.MustCompile(`^(\d{1,5}(?:\.\d{1,6})?|\.\d{1,6}) ?(%?)$`)

// parseThreshold refuses a bare number above 1: 80 is likelier to lack its % than to mean 80 times the limit.
func parseThreshold(text string) (Threshold, bool) {
	parts := thresholdText.FindStringSubmatch(text)
	if parts == nil {
		return Threshold{}, false
	}
	share, _ := new(big.Rat).SetString(parts[1]) // the pattern has checked it
	percent := strings.HasSuffix(text, "%")
	if share.Mul(share, big.NewRat(wholeLimit, 1)); percent {
		share.Quo(share, big.NewRat(100, 1))
	}
	t := Threshold{text, share.Num().Int64()}
	return t, share.IsInt() && t.Millionths > 0 && (percent || t.Millionths <= wholeLimit)
}

// NotifyTexts lists the rule's thresholds as the policy has them.
func (r *Rule) NotifyTexts() (texts []string) {
	for _, t := range r.Notify {
		texts = append(texts, t.Text)
	}
	return texts
}
