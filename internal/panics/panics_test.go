package panics

import (
	"errors"
	"strings"
	"testing"
)

func try(work func()) (err error) {
	defer Catch(&err)
	work()
	return nil
}

func overrun(b []byte) { _ = b[3] }

func TestAPanicBecomesAnErrorThatSaysWhereButQuotesNoData(t *testing.T) {
	err := try(func() { overrun(nil) })
	if !errors.Is(err, Err) || !strings.Contains(err.Error(), "index out of range [3] with length 0) at panics.overrun:15 < ") {
		t.Errorf("got %v", err)
	}
	if err := try(func() { panic("hunter2") }); err == nil || strings.Contains(err.Error(), "hunter2") {
		t.Errorf("got %v", err)
	}
	if err := try(func() {}); err != nil {
		t.Errorf("got %v", err)
	}
}
