package shed_test

import (
	"errors"
	"testing"

	"github.com/headgate/headgate"
	"github.com/headgate/headgate/shed"
)

func TestAShedderThatWasNotMadeSaysSo(t *testing.T) {
	_, noLimiter := shed.NewFleet(nil, shed.FleetConfig{Capacity: 1})
	errs := []error{noLimiter, new(shed.Fleet).Configure(shed.FleetConfig{Capacity: 1}), new(shed.Worker).Configure(shed.WorkerConfig{Capacity: 1})}
	for _, shedder := range []shed.Shedder{new(shed.Fleet), new(shed.Worker), (*shed.Fleet)(nil), (*shed.Worker)(nil)} {
		func() {
			defer func() {
				err, _ := recover().(error)
				errs = append(errs, err)
			}()
			shedder.Admit(t.Context(), shed.Normal)
		}()
	}
	for i, err := range errs {
		if !errors.Is(err, headgate.ErrInvalid) {
			t.Errorf("case %d: got %v", i+1, err)
		}
	}
}
