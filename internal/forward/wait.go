package forward

import (
	"time"

	"github.com/mongoroute/mongoroute/internal/netio/transport"
)

// wait is a request's time in the proxy.
type wait struct {
	timer       transport.Timer // ends with the stage
	wakeAt      time.Duration   // of timer
	since       time.Duration   // when the present stage began, if that is a wait in the proxy
	searchUntil time.Duration   // when to stop looking for a server; 0 until the search begins
	retryAt     time.Duration   // until then, no server in constraints.Avoid is tried
	backOffAll  bool            // and no other either
	waited      bool            // time has passed since it arrived
	forServer   bool            // and not only for a free connection or a secondary
}

func (w *wait) stopTimer() {
	if w.timer != nil {
		w.timer.Stop()
		w.timer, w.wakeAt = nil, 0
	}
}

// wakeUp makes task the request's one timer.
func (r *request) wakeUp(at time.Duration, task func()) {
	r.wait.stopTimer()
	loop := r.router.loop
	r.wait.wakeAt = at
	r.wait.timer = loop.After(at-loop.Now(), func() {
		r.wait.timer, r.wait.wakeAt = nil, 0
		r.contain(task)
	})
}

// now spares a request that has not waited a look at the clock.
func (r *request) now() time.Duration {
	if r.wait.waited {
		return r.router.loop.Now()
	}
	return r.arrived
}

// deadline returns when the request's maxTimeMS runs out, or 0.
func (r *request) deadline() time.Duration {
	if r.cmd.MaxTime == 0 {
		return 0
	}
	return r.arrived + r.cmd.MaxTime
}

// timeLeft returns what the client's maxTimeMS and a rule's maxTime leave, or 0 if there is neither.
func (r *request) timeLeft() time.Duration {
	if r.cmd.MaxTime == 0 {
		return r.rules.maxTime
	}
	return earliest(max(r.deadline()-r.router.loop.Now(), time.Millisecond), r.rules.maxTime)
}

// leftWhileWaiting reports whether the client has given up, and so may have written something newer since.
// Asking the kernel closes the gap between its leaving and the loop's seeing that.
func (r *request) leftWhileWaiting() bool {
	return r.wait.forServer && !r.outlivesClient && r.client != nil && (r.client.gone || r.client.conn.PeerGone())
}

// earliest returns the least time that is not 0, or 0.
func earliest(times ...time.Duration) (least time.Duration) {
	for _, t := range times {
		if t != 0 && (least == 0 || t < least) {
			least = t
		}
	}
	return least
}

// callbackWait is the delegate of a request that the peers or the directory will call back.
type callbackWait struct{ r *request }

func (r *request) waitForCallback() *callbackWait {
	w := &callbackWait{r}
	r.enter(local)
	r.delegate, r.wait.waited, r.wait.forServer = w, true, true
	return w
}

// end goes on with the request, unless something else has ended its wait.
func (w *callbackWait) end(then func()) {
	r := w.r
	if r.delegate != w {
		return
	}
	r.delegate = nil
	if r.abandoned {
		r.contain(r.finish)
	} else {
		r.contain(then)
	}
}

func (*callbackWait) resume() {}

// abandon keeps the client's place, so the limits on clients bound such calls too.
func (*callbackWait) abandon() {}
