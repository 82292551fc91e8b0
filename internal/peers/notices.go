package peers

import (
	"context"
	"slices"
	"time"

	"github.com/hashicorp/yamux"
)

// This file tells every peer something again and again, until it has heard.

const (
	// maxWeight bounds the notices that are kept for peers out of reach.
	maxWeight = 1 << 16
	maxBatch  = 1024
)

// Notices is what a peer is told in one call.
type Notices struct {
	// Items are of types that gob.Register has been given.
	Items []any
	// Missed says that some before these were dropped while the peer was out of reach.
	Missed bool
}

// Hear is the method by which they arrive. The same one may arrive twice.
const Hear Method[Notices, bool] = "hear"

type outbox struct {
	kept      []notice
	before    uint64 // how many have been let go
	weight    int
	droppedAt time.Time // when one last was that a peer may have lacked
}

type notice struct {
	item   any
	weight int
}

func (o *outbox) end() uint64 { return o.before + uint64(len(o.kept)) }

func (o *outbox) letGo() {
	o.weight -= o.kept[0].weight
	o.kept[0] = notice{}
	o.kept, o.before = o.kept[1:], o.before+1
}

// Tell queues a notice that names so many things, and returns its number. It does not wait.
func (g *Group) Tell(item any, weight int) (number uint64) {
	g.update(func() {
		o := &g.outbox
		o.kept, o.weight = append(o.kept, notice{item, weight}), o.weight+weight
		for o.weight > maxWeight {
			o.letGo()
			o.droppedAt = time.Now()
		}
		number = o.end()
	})
	return number
}

// heardByAll returns the number up to which every instance that may be running has had the notices. It is called under the lock.
func (g *Group) heardByAll() uint64 {
	least := g.outbox.end()
	for _, m := range g.members() {
		switch {
		case m.peer != nil:
			least = min(least, m.peer.heard)
		case m.Silent():
			return 0
		}
	}
	return least
}

// AwaitHeard reports whether every instance that may be running has had a notice. It does not wait for one that has been silent for that long.
func (g *Group) AwaitHeard(ctx context.Context, number uint64, patience time.Duration) (heard bool) {
	g.await(ctx, func() bool {
		heard = g.heardByAll() >= number
		return heard || !slices.ContainsFunc(g.members(), func(m Member) bool {
			return m.Err == nil && m.peer.heard < number || m.Silent() && time.Since(m.Since) < patience
		})
	})
	return heard
}

// Flush waits until the peers that have links have had every notice.
func (g *Group) Flush(ctx context.Context) { g.AwaitHeard(ctx, g.lastNotice(), 0) }

func (g *Group) lastNotice() uint64 {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.outbox.end()
}

// deliver runs for as long as the session is of use.
func (g *Group) deliver(ctx context.Context, p *Peer, session *yamux.Session) {
	for {
		var batch Notices
		var end uint64
		due := g.await(ctx, func() bool {
			o := &g.outbox
			if len(p.sessions) == 0 || p.sessions[0] != session || p.heard == o.end() {
				return false
			}
			from := max(p.heard, o.before)
			end, batch.Missed = min(from+maxBatch, o.end()), p.heard < o.before && o.droppedAt.After(p.started)
			for _, n := range o.kept[from-o.before : end-o.before] {
				batch.Items = append(batch.Items, n.item)
			}
			return true
		})
		if !due {
			return
		}
		if _, err := Hear.callOn(ctx, session, batch); err == nil {
			g.update(func() { g.noteHeard(p, end) })
		} else if !pause(ctx, retryPause) {
			return
		}
	}
}

// noteHeard is called under the lock.
func (g *Group) noteHeard(p *Peer, number uint64) {
	p.heard = max(p.heard, number)
	someStopped := slices.ContainsFunc(g.members(), func(m Member) bool { return m.Stopped }) // or a firewall makes it seem so
	for all := g.heardByAll(); g.outbox.before < all; {
		g.outbox.letGo()
		if someStopped {
			g.outbox.droppedAt = time.Now()
		}
	}
}
