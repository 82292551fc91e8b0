package transport

import (
	"errors"
	"io"
	"runtime/debug"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/panjf2000/gnet/v2"
	"github.com/panjf2000/gnet/v2/pkg/logging"
	"go.uber.org/zap"

	"github.com/mongoroute/mongoroute/internal/panics"
)

// loop is a gnet client with one event loop. Listening stays outside gnet,
// whose acceptor stops the whole engine at the open-file limit.
type loop struct {
	gnet.BuiltinEventEngine
	mailbox
	engine *Engine
	client *gnet.Client
	idle   idleWait

	// gnet never answers an enrolment that races with its Stop. So each
	// enrolment holds a read lock, and stop takes the write lock for good.
	running sync.RWMutex

	plain, cipher []byte // scratch space of the TLS record layer
}

// runningLoops counts those of all engines.
var runningLoops atomic.Int32

func startLoop(e *Engine) (*loop, error) {
	l := &loop{engine: e}
	if err := l.startClient(); err != nil {
		return nil, err
	}
	if err := l.openMailbox(); err != nil {
		return nil, errors.Join(err, l.client.Stop())
	}
	l.Post(func() { debug.SetPanicOnFault(true) }) // touching a released block then costs one client
	runningLoops.Add(1)
	return l, nil
}

// defaultLogger guards gnet's process-wide logger, which NewClient replaces.
var defaultLogger sync.Mutex

func (l *loop) startClient() (err error) {
	defaultLogger.Lock()
	defer defaultLogger.Unlock()
	defer logging.SetDefaultLoggerAndFlusher(logging.GetDefaultLogger(), logging.GetDefaultFlusher())
	l.client, err = gnet.NewClient(l, gnet.WithNumEventLoop(1), gnet.WithReadBufferCap(readChunk),
		gnet.WithTCPNoDelay(gnet.TCPDelay), // leaves the option as package net set it
		gnet.WithLogger(gnetLog{l.engine.log.Sugar()}))
	if err != nil {
		return err
	}
	return l.client.Start()
}

func (l *loop) openIdleWait(g gnet.Conn) {
	err := l.idle.open(g.EventLoop())
	if err != nil {
		l.engine.logNoIdleWait(err)
	}
}

// gnetLog passes on gnet's warnings and errors.
type gnetLog struct{ *zap.SugaredLogger }

func (gnetLog) Debugf(string, ...any) {}
func (gnetLog) Infof(string, ...any)  {}

// Warnf leaves out the warning that follows whenever one socket's turn closes another that is ready.
func (g gnetLog) Warnf(format string, args ...any) {
	if !strings.Contains(format, "stale connection") {
		g.SugaredLogger.Warnf(format, args...)
	}
}

// stop lets the tasks that have been posted run first.
func (l *loop) stop() {
	l.running.Lock()
	done := make(chan struct{})
	l.Post(func() { close(done) })
	<-done
	_ = l.client.Stop() // it has logged its own errors
	l.closeMailbox()
	runningLoops.Add(-1)
}

func (l *loop) OnTraffic(g gnet.Conn) gnet.Action {
	data, _ := g.Next(-1) // all of it, so that gnet never buffers
	if c, ok := g.Context().(*conn); ok {
		c.turn(data)
	} else {
		l.runTasks()
	}
	l.idle.endTurn(l)
	return gnet.None
}

func (c *conn) turn(data []byte) {
	defer c.contain()
	c.traffic(data)
}

// OnClose finds no conn behind a socket that this package has closed or parked.
func (l *loop) OnClose(g gnet.Conn, cause error) gnet.Action {
	c, ok := g.Context().(*conn)
	if !ok {
		return gnet.None
	}
	defer c.contain()
	c.watched = nil
	switch {
	case cause == nil:
		c.terminate(errStopped)
	case errors.Is(cause, io.EOF):
		c.end(io.EOF)
	default:
		c.end(cause)
	}
	return gnet.None
}

func (l *loop) Now() time.Duration { return time.Since(l.engine.epoch) }

// run keeps a panic from ending the process. A task that serves a connection defers its contain.
func (l *loop) run(task func()) {
	defer func() { l.Recovered(recover()) }()
	task()
}

func (l *loop) Recovered(cause any) bool {
	if cause != nil {
		l.engine.log.Error("recovered from a panic", zap.Error(panics.Describe(cause)))
	}
	return cause != nil
}
