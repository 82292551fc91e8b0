package dial

import (
	"errors"
	"syscall"
)

var (
	errTunnelRefused = errors.New("the tunnel cannot reach the server")
	errHungUp        = errors.New("the connection was closed before the server had answered")
)

// Refused reports whether a failure to connect shows that nothing listens where the server was.
func Refused(err error) bool {
	return errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, syscall.ENOENT) || errors.Is(err, errTunnelRefused)
}

// HungUp reports whether a new connection was accepted, and closed without a word from the server.
// A forwarder does that for a dead server, but so does a live server that has no room.
func HungUp(err error) bool { return errors.Is(err, errHungUp) }

// marked is an error of one of the kinds above, with its text unchanged.
type marked struct {
	error
	kind error
}

func (e marked) Unwrap() []error { return []error{e.error, e.kind} }
