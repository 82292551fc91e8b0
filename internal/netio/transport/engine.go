package transport

import (
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/mongoroute/mongoroute/internal/netio/buffer"
)

// Engine is a set of running loops.
type Engine struct {
	loops   []*loop
	buffers *buffer.Pool
	log     *zap.Logger
	epoch   time.Time

	// parked has every connection that gnet would not close at Stop, and says whether it is on a loop.
	parked  sync.Map
	stopped sync.Once

	noIdleWaitLogged sync.Once

	messageTimeout atomic.Int64
	stallLimit     time.Duration
	// A request stays in memory until its reply is read, so the two must not
	// wait for the same overdraft.
	requestOverdraft, replyOverdraft buffer.Overdraft
}

const attached, detached = true, false

// Start starts count loops.
func Start(count int, buffers *buffer.Pool, log *zap.Logger) (*Engine, error) {
	e := &Engine{buffers: buffers, log: log, stallLimit: StallLimit, epoch: time.Now().Add(-time.Second)}
	for range count {
		l, err := startLoop(e)
		if err != nil {
			e.Stop()
			return nil, fmt.Errorf("starting an event loop: %w", err)
		}
		e.loops = append(e.loops, l)
	}
	return e, nil
}

func (e *Engine) logNoIdleWait(reason error) {
	e.noIdleWaitLogged.Do(func() {
		e.log.Info("the event loops' idle wait is not used, so requests take more CPU at low load", zap.NamedError("reason", reason))
	})
}

// Loops returns the engine's loops.
func (e *Engine) Loops() []Loop {
	loops := make([]Loop, len(e.loops))
	for i, l := range e.loops {
		loops[i] = l
	}
	return loops
}

// SetMessageTimeout bounds the time that a client may take over one message; 0 is no bound.
func (e *Engine) SetMessageTimeout(d time.Duration) { e.messageTimeout.Store(int64(d)) }

// Stop ends the connections that are left and waits for the loops to exit.
func (e *Engine) Stop() {
	e.stopped.Do(func() {
		for _, l := range e.loops {
			l.stop()
		}
		for c, state := range e.parked.Range {
			if state == attached {
				c.(*conn).terminate(errStopped)
			}
			c.(*conn).release()
		}
	})
}
