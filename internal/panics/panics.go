// Package panics lets a bug in the work for one connection cost only that connection.
package panics

import (
	"errors"
	"fmt"
	"path"
	"runtime"
	"strings"
)

// Err is wrapped by every error that stands for a panic.
var Err = errors.New("internal error; please report it")

// Catch is deferred, and turns a panic into the function's error.
func Catch(err *error) {
	if cause := recover(); cause != nil {
		*err = Describe(cause)
	}
}

const framesShown = 8

// Describe is called while recovering, and says what panicked and where. Only the
// runtime's own messages are quoted, since another might hold a document or a password.
func Describe(cause any) error {
	what := fmt.Sprintf("%T", cause)
	if e, ok := cause.(runtime.Error); ok {
		what = e.Error()
	}
	var (
		callers [32]uintptr
		places  []string
	)
	frames := runtime.CallersFrames(callers[:runtime.Callers(0, callers[:])])
	for panicked, more := false, true; more && len(places) < framesShown; {
		var f runtime.Frame
		f, more = frames.Next()
		if panicked && !strings.HasPrefix(f.Function, "runtime.") {
			places = append(places, fmt.Sprintf("%s:%d", path.Base(f.Function), f.Line))
		}
		panicked = panicked || f.Function == "runtime.gopanic"
	}
	return fmt.Errorf("%w: panic (%s) at %s", Err, what, strings.Join(places, " < "))
}
