package jsonapi

import (
	"slices"
	"strings"
	"testing"
)

func TestALongHeaderNameIsNotCopiedForEachValue(t *testing.T) {
	d := Description{Headers: map[string]Texts{strings.Repeat("a", 1000): make(Texts, 1000)}}
	if allocations := testing.AllocsPerRun(1, func() { _, _ = d.Request() }); allocations > 20 {
		t.Errorf("%v allocations for one header", allocations)
	}
}

func TestSpellingsOfAHeaderNameAreOneHeader(t *testing.T) {
	d := Description{Headers: map[string]Texts{"x-key": {"a", "b"}, "X-KEY": {"c"}, "empty": {}}}
	request, err := d.Request()
	if err != nil {
		t.Fatal(err)
	}
	if values := slices.Sorted(slices.Values(request.Header["X-Key"])); len(request.Header) != 1 || !slices.Equal(values, []string{"a", "b", "c"}) {
		t.Errorf("got %v", request.Header)
	}
}
