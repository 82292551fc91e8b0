//go:build !linux

package mongotest

import (
	"errors"
	"syscall"
)

// childAttributes leaves a child in its parent's group, so that at least Ctrl-C ends both.
func childAttributes() *syscall.SysProcAttr { return nil }

// awaitStop waits only on Linux.
func awaitStop(int) error { return nil }

// PinThread works only on Linux.
func PinThread(int, []int) error { return errors.New("choosing a process's cores needs Linux") }
