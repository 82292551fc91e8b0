//go:build !linux

package transport

import "github.com/panjf2000/gnet/v2"

// idleWait leaves all waiting to gnet.
type idleWait struct{}

func (idleWait) open(gnet.EventLoop) {}
func (idleWait) endTurn(*loop)       {}
