package transport

import (
	"errors"
	"net"
	"os"
	"runtime/debug"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mongoroute/mongoroute/internal/panics"
)

// mailbox takes tasks from any goroutine, and announces them on a socket pair. gnet's
// own queue can reorder tasks, and runs their follow-ups before any socket's turn.
type mailbox struct {
	wakeFD int // the end that Post writes to

	mu     sync.Mutex
	tasks  []func()
	closed bool

	done []func() // the loop's own, kept for its capacity
}

func (l *loop) openMailbox() error {
	syscall.ForkLock.RLock()
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	if err == nil {
		unix.CloseOnExec(fds[0])
		unix.CloseOnExec(fds[1])
	}
	syscall.ForkLock.RUnlock()
	if err != nil {
		return os.NewSyscallError("socketpair", err)
	}
	l.wakeFD = fds[1]
	file := os.NewFile(uintptr(fds[0]), "mailbox")
	defer file.Close()
	raw, err := net.FileConn(file)
	if err == nil {
		err = errors.Join(l.register(raw, &enrolment{open: l.openIdleWait}), unix.SetNonblock(l.wakeFD, true))
	}
	if err != nil {
		l.closeMailbox()
	}
	return err
}

// closeMailbox drops the tasks that are waiting, and all later ones.
func (m *mailbox) closeMailbox() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.tasks, m.closed = nil, true
	_ = unix.Close(m.wakeFD)
}

func (m *mailbox) Post(task func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.closed {
		return
	}
	m.tasks = append(m.tasks, task)
	if len(m.tasks) == 1 {
		_, _ = write(m.wakeFD, []byte{0}) // a socket that is full wakes the loop anyway
	}
}

// runTasks runs the tasks that are there now. What they post waits until the sockets have had a turn.
func (l *loop) runTasks() {
	l.mu.Lock()
	tasks := l.tasks
	l.tasks = l.done[:0]
	l.mu.Unlock()
	for _, task := range tasks {
		l.run(task)
	}
	clear(tasks)
	l.done = tasks
}

func (l *loop) Offload(work func(), done func(error)) {
	go func() {
		debug.SetPanicOnFault(true)
		err := panics.Err
		l.run(func() { work(); err = nil })
		l.Post(func() { done(err) })
	}()
}

type timer struct {
	clock *time.Timer
	task  func() // nil once stopped
}

func (m *mailbox) After(delay time.Duration, task func()) Timer {
	t := &timer{task: task}
	t.clock = time.AfterFunc(delay, func() { m.Post(t.fire) })
	return t
}

func (t *timer) fire() {
	if t.task != nil {
		t.task()
	}
}

func (t *timer) Stop() {
	t.task = nil
	t.clock.Stop()
}
