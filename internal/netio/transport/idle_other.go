//go:build !linux

package transport

import (
	"errors"

	"github.com/panjf2000/gnet/v2"
)

// idleWait leaves all waiting to gnet.
type idleWait struct{}

func (idleWait) open(gnet.EventLoop) error { return errors.New("it needs Linux") }
func (idleWait) endTurn(*loop)             {}
