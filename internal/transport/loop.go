package transport

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/panjf2000/gnet/v2"
	"go.uber.org/zap"
	"golang.org/x/sys/unix"

	"github.com/mongoroute/mongoroute/opmsg"
)

// loop is a gnet client with one event loop. Listening stays outside gnet,
// whose acceptor stops the whole engine at the file-descriptor limit.
type loop struct {
	gnet.BuiltinEventEngine
	engine *Engine
	client *gnet.Client

	// Tasks are announced through a socket rather than gnet's queue, which can
	// reorder them and runs a task's own follow-ups before any socket's turn.
	bell    int
	mailbox sync.Mutex
	tasks   []func()
	closed  bool // guarded by mailbox
	spare   []func()

	enrolling sync.RWMutex // gnet never answers an enrolment that races with its Stop
	stopped   bool         // guarded by enrolling

	plain, cipher []byte // scratch space of the TLS record layer
}

// bellContext marks the loop's end of the bell.
type bellContext struct{}

func startLoop(e *Engine) (l *loop, err error) {
	l = &loop{engine: e}
	l.client, err = gnet.NewClient(l, gnet.WithNumEventLoop(1), gnet.WithReadBufferCap(readChunk),
		gnet.WithTCPNoDelay(gnet.TCPDelay), // leaves the option as package net set it
		gnet.WithLogger(gnetLog{e.log.Sugar()}))
	if err != nil {
		return nil, err
	}
	if err := l.client.Start(); err != nil {
		return nil, err
	}
	if err := l.hangBell(); err != nil {
		return nil, errors.Join(err, l.client.Stop())
	}
	return l, nil
}

func (l *loop) hangBell() error {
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
	file := os.NewFile(uintptr(fds[0]), "bell")
	if err = errors.Join(l.registerFile(file, bellContext{}), file.Close()); err != nil {
		return errors.Join(err, unix.Close(fds[1]))
	}
	l.bell = fds[1]
	return nil
}

func (l *loop) stop() {
	l.enrolling.Lock()
	l.stopped = true
	l.enrolling.Unlock()
	_ = l.client.Stop() // it has logged its own errors
	l.mailbox.Lock()
	defer l.mailbox.Unlock()
	l.closed = true
	_ = unix.Close(l.bell)
}

func (l *loop) Now() time.Duration { return time.Since(l.engine.epoch) }

func (l *loop) Post(task func()) {
	l.mailbox.Lock()
	defer l.mailbox.Unlock()
	if l.closed {
		return
	}
	if l.tasks = append(l.tasks, task); len(l.tasks) == 1 {
		_, _ = write(l.bell, []byte{0}) // at most one byte is ever unread
	}
}

func (l *loop) runTasks() {
	l.mailbox.Lock()
	tasks := l.tasks
	l.tasks = l.spare[:0]
	l.mailbox.Unlock()
	for _, task := range tasks {
		l.run(task)
	}
	clear(tasks)
	l.spare = tasks
}

// run keeps a panic from ending the process. A task that serves a connection defers its Contain.
func (l *loop) run(task func()) {
	defer func() {
		if cause := recover(); cause != nil {
			l.logPanic(cause)
		}
	}()
	task()
}

func (l *loop) logPanic(cause any) {
	l.engine.log.Error("recovered from a panic; please report it", zap.String("panic", fmt.Sprint(cause)), zap.Stack("stack"))
}

type timer struct {
	clock *time.Timer
	task  func() // nil once stopped
}

func (l *loop) After(delay time.Duration, task func()) Timer {
	t := &timer{task: task}
	t.clock = time.AfterFunc(delay, func() { l.Post(t.fire) })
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

// enrolment is the context of a socket on its way into gnet.
type enrolment struct {
	opened func(gnet.Conn)
	done   bool
}

func (l *loop) Enroll(socket Socket, open func(Conn) Handler) error {
	c := &conn{loop: l, server: socket.Server, limit: opmsg.MaxMessageSize}
	raw := socket.Conn
	if s, ok := raw.(*Secured); ok {
		c.tls, raw = s, s.records.Conn
	}
	return l.enroll(raw, func(g gnet.Conn) { c.start(g, open) })
}

func (l *loop) enroll(raw net.Conn, opened func(gnet.Conn)) error {
	e := &enrolment{opened: opened}
	if err := l.register(raw, e); err != nil {
		return err
	}
	if !e.done {
		return errors.New("the event loop could not watch the socket")
	}
	return nil
}

func (l *loop) registerFile(file *os.File, context any) error {
	raw, err := net.FileConn(file)
	if err != nil {
		return err
	}
	return l.register(raw, context)
}

// register hands raw to gnet, which keeps a duplicate and closes raw.
func (l *loop) register(raw net.Conn, context any) error {
	l.enrolling.RLock()
	defer l.enrolling.RUnlock()
	switch {
	case l.stopped:
		return errors.Join(errStopped, raw.Close())
	case raw.RemoteAddr() == nil: // gnet would panic
		return errors.Join(syscall.ECONNRESET, raw.Close())
	}
	_, err := l.client.EnrollContext(raw, context)
	return err
}

func (l *loop) OnOpen(g gnet.Conn) ([]byte, gnet.Action) {
	if e, ok := g.Context().(*enrolment); ok {
		e.done = true
		e.opened(g)
	}
	return nil, gnet.None
}

func (l *loop) OnTraffic(g gnet.Conn) gnet.Action {
	data, _ := g.Next(-1) // all of it, so gnet never buffers
	c, ok := g.Context().(*conn)
	if !ok {
		l.runTasks()
		return gnet.None
	}
	defer c.Contain()
	c.traffic(data)
	return gnet.None
}

func (l *loop) OnClose(g gnet.Conn, cause error) gnet.Action {
	c, ok := g.Context().(*conn)
	if !ok {
		return gnet.None
	}
	defer c.Contain()
	if cause == nil || errors.Is(cause, io.EOF) {
		cause = io.EOF
	}
	c.watched = nil
	c.end(cause)
	return gnet.None
}
