package mongotest

import (
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// childAttributes has a child die with its parent, and keeps Ctrl-C for the parent to handle.
func childAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setpgid: true}
}

// awaitStop returns once every thread of a child has stopped. Linux gives SIGSTOP to one
// thread, and the others go on serving until that one has had its turn on a core.
func awaitStop(pid int) error {
	return os.NewSyscallError("waitid", unix.Waitid(unix.P_PID, pid, new(unix.Siginfo), unix.WSTOPPED|unix.WNOWAIT, nil))
}

// PinThread keeps a thread on some cores. An id of 0 is the calling thread.
func PinThread(id int, cores []int) error {
	var set unix.CPUSet
	for _, core := range cores {
		set.Set(core)
	}
	return unix.SchedSetaffinity(id, &set)
}
