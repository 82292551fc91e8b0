package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

func allowedCores() ([]int, error) {
	var set unix.CPUSet
	if err := unix.SchedGetaffinity(0, &set); err != nil {
		return nil, err
	}
	var cores []int
	for core := 0; len(cores) < set.Count(); core++ {
		if set.IsSet(core) {
			cores = append(cores, core)
		}
	}
	return cores, nil
}

func pinThread(id int, cores []int) error {
	var set unix.CPUSet
	for _, core := range cores {
		set.Set(core)
	}
	return unix.SchedSetaffinity(id, &set)
}

// pinSelf moves every thread, and goes round again for any born meanwhile.
func pinSelf(cores []int) error {
	moved := map[int]bool{}
	for before := -1; before != len(moved); {
		before = len(moved)
		threads, err := os.ReadDir("/proc/self/task")
		if err != nil {
			return err
		}
		for _, thread := range threads {
			id, _ := strconv.Atoi(thread.Name())
			if err := pinThread(id, cores); err != nil && !errors.Is(err, unix.ESRCH) {
				return err
			}
			moved[id] = true
		}
	}
	return nil
}

// startOnCores starts cmd from a thread that is already on those cores, so that
// the program sizes itself by them. That thread lasts as long as the program,
// which the kernel kills when the thread ends, and is never handed back.
func startOnCores(cmd *exec.Cmd, cores []int) (exited <-chan struct{}, err error) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setpgid: true}
	started, done := make(chan error), make(chan struct{})
	go func() {
		defer close(done)
		runtime.LockOSThread()
		err := pinThread(0, cores)
		if err == nil {
			err = cmd.Start()
		}
		if started <- err; err == nil {
			_ = cmd.Wait() // cmd.ProcessState has the outcome
		}
	}()
	return done, <-started
}

// cpuTime reads a process's CPU clock: the nanoseconds of /proc/PID/task/*/schedstat,
// plus those of threads that have ended. /proc/PID/stat counts only 10 ms ticks.
func cpuTime(pid int) (time.Duration, error) {
	const schedulerClock = 2
	var t unix.Timespec
	if err := unix.ClockGettime(int32(^pid<<3|schedulerClock), &t); err != nil {
		return 0, fmt.Errorf("CPU time of process %d: %w", pid, err)
	}
	return time.Duration(t.Nano()), nil
}
