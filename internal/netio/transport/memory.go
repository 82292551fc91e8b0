package transport

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/mongoroute/mongoroute/internal/netio/buffer"
)

// This file finds the memory for a large message, and takes it from clients that have stopped.

const (
	// StallLimit is how long a client may make no progress with memory that another needs.
	StallLimit = 10 * time.Second
	// stallChecks is how often it is looked at in that time.
	stallChecks = 20
)

// makeRoom grows the block of a large message before the next read fills it, while
// memory is plenty. A client's grows in steps, so that it follows the bytes that really come.
func (c *conn) makeRoom() bool {
	have := len(c.in.B)
	length := have + c.missing()
	need := min(length, have+2*readChunk)
	if have < LargeMessage || need <= cap(c.in.B) {
		return true
	}
	size, share := length, buffer.Half
	for !c.server && size/4 >= need {
		size /= 4
	}
	if length <= buffer.Small {
		share = buffer.All
	}
	return !c.throttled(length) && c.adopt(c.loop.engine.buffers.Try(size, share))
}

// split starts to deliver the stored message in pieces, if its handler agrees.
func (c *conn) split() bool {
	if s, ok := c.handler.(Splitter); !ok || !c.server || !s.Splits(c.in.B) {
		return false
	}
	c.stopTimer()
	c.unsplit = int32(len(c.in.B) + c.missing())
	c.deliverStored()
	return true
}

// makeRoomAnyway asks for all of the message's room at once, so that it never has to wait again.
func (c *conn) makeRoomAnyway() bool {
	e, length := c.loop.engine, len(c.in.B)+c.missing()
	overdraft := &e.requestOverdraft
	if c.server {
		overdraft = &e.replyOverdraft
	}
	return !c.throttled(length) && c.adopt(e.buffers.Admit(length, overdraft, c.loop.Now()))
}

func (c *conn) throttled(length int) bool {
	t, ok := c.handler.(Throttler)
	return ok && length > buffer.Small && !t.Admits(length)
}

func (c *conn) adopt(larger buffer.Ref, granted bool) bool {
	if granted {
		c.moveTo(larger)
	}
	return granted
}

func (c *conn) awaitMemory() {
	c.stopTimer()
	c.timer, c.needsMemory = c.after(retryDelay+rand.N(retryDelay), c.regulate), true
	c.stopReading()
}

func (c *conn) awaitRest() {
	if c.needsMemory {
		c.stopTimer()
	}
	c.keepReading()
	if timeout := c.messageTimeout(); c.timer == nil && timeout > 0 {
		now := c.loop.Now()
		c.watchSender(now+timeout, now)
	}
}

// stallLimit is 0 for a peer that may take its time.
func (c *conn) stallLimit() time.Duration { return min(c.messageTimeout(), c.loop.engine.stallLimit) }

// watchSender ends a client whose message is not whole at deadline, or has stopped coming while another needs its memory.
func (c *conn) watchSender(deadline, moved time.Duration) {
	had, began := len(c.in.B), c.loop.Now()
	wait := min(deadline-began, c.loop.engine.stallLimit/stallChecks)
	c.timer = c.after(wait, func() {
		now := c.loop.Now()
		lost := lostSince(began, now)
		deadline, moved := deadline+lost, moved+lost
		switch {
		case now >= deadline:
			c.refuse(c.in.B, ErrHalfSent)
		case len(c.in.B) != had:
			c.watchSender(deadline, now)
		case now-moved >= c.stallLimit() && c.in.Needed(now):
			c.refuse(c.in.B, errSenderStalled)
		default:
			c.watchSender(deadline, moved)
		}
	})
}

// lostSince returns the time since a check was set, if that is so long that the loop cannot have run meanwhile, and else 0.
func lostSince(set, now time.Duration) time.Duration {
	if now-set < 2*StallLimit/stallChecks {
		return 0
	}
	return now - set
}

// watchReader has checkReader called within wait.
func (c *conn) watchReader(wait time.Duration) {
	out, began := c.out, c.loop.Now()
	out.timer = c.after(min(wait, StallLimit/stallChecks), func() {
		now := c.loop.Now()
		out.moved = min(out.moved+lostSince(began, now), now)
		c.checkReader()
	})
}

// checkReader lets a client that has stopped reading be, unless another needs the memory.
func (c *conn) checkReader() {
	out, limit, now := c.out, c.stallLimit(), c.loop.Now()
	switch wait := out.moved + limit - now; {
	case limit == 0:
	case wait > 0:
		c.watchReader(wait)
	case slices.ContainsFunc(out.queue, func(r buffer.Ref) bool { return r.Needed(now) }):
		c.end(ErrNotReading)
	default:
		c.watchReader(max(limit/stallChecks, retryDelay))
	}
}
