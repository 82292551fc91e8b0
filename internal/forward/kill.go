package forward

import (
	"github.com/mongoroute/mongoroute/internal/netio/buffer"
	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/internal/replay"
	"github.com/mongoroute/mongoroute/internal/route"
	"github.com/mongoroute/mongoroute/opmsg"
)

// This file has clients' commands that end cursors and sessions reach the work that they are meant for.

// killCursors splits the request by server.
func (rt *Router) killCursors(r *request) {
	tables := rt.sessions.Tables
	if r.cmd.Is("killCursors") {
		tables.KillingCursors(r.cmd.CursorIDs(), r.user.Owner)
	}
	by := r.user.Owner
	s, first := route.KillCursors(&r.cmd, tables.PlaceOf, rt.view.Description, func(id, serverID int64, fate command.Fate) {
		rt.tellLater(tables.CursorKilled(id, serverID, by, fate))
	})
	if s != nil {
		(&scriptRun{r: r, script: s}).follow(first)
		return
	}
	r.obey(r.work.WithTransaction())
	r.plan()
}

// sessionKill is the delegate of a kill, which each loop hears of in turn before it is sent. A session's requests
// may be waiting in the proxy, and its writes may be running in the proxy's own sessions, which the kill must name too.
type sessionKill struct {
	*command.Kill
	r        *request
	home     *Router
	by       uint64
	standIns map[[16]byte][][16]byte
}

func (rt *Router) kill(r *request) {
	k := &sessionKill{Kill: r.cmd.Kill(), r: r, home: rt, by: r.user.Owner, standIns: map[[16]byte][][16]byte{}}
	r.delegate = k
	k.visit(0)
}

func (k *sessionKill) visit(loop int) {
	routers := k.home.cluster.Routers
	if loop == len(routers) {
		k.home.loop.Post(k.send)
		return
	}
	rt := routers[loop].(*Router)
	rt.loop.Post(func() {
		rt.listed.Each(k.note)
		k.visit(loop + 1)
	})
}

func (k *sessionKill) note(r *request) {
	session, step, mine := r.cmd.Session, r.current(), r.user.Owner == k.by
	r.mayBeKilled(k.Kill, k.by)
	if k.Names(session) {
		k.noteStandIns(r, step)
	}
	if k.SurelyEnds(session, mine) && step.stage.waitsInProxy() && !r.cmd.EndsWork() && !r.cmd.Kills() {
		r.contain(func() { r.router.cancelWhole(r, bySessionKill, func(error) {}) })
	}
}

// mayBeKilled keeps a failover from bringing back a request that a kill may have been meant for.
func (r *request) mayBeKilled(k *command.Kill, by uint64) {
	step, mine := r.current(), r.user.Owner == by
	running := k.Operation && step.stage == sent
	if running {
		r.obey(r.work.Unprotect(replay.Over))
	}
	r.wrap.killed = r.wrap.killed || running || k.MayEnd(r.cmd.Session, mine) || k.MayEnd(step.cmd.Session, mine)
}

// noteStandIns also sees to it that they serve no other write, which the kill might meet.
func (k *sessionKill) noteStandIns(r, step *request) {
	session := r.cmd.Session
	r.number.retired = true
	if shared, isMerged := r.merge.killing(); isMerged {
		k.standIns[session] = append(k.standIns[session], shared)
	} else if r.history.OwnNumber {
		k.standIns[session] = append(k.standIns[session], r.number.number.Session)
	}
	if step.cmd.InTransaction && step.cmd.Session != session {
		k.standIns[session] = append(k.standIns[session], step.cmd.Session)
	}
}

func (k *sessionKill) send() {
	r := k.r
	if r.delegate != k { // it has ended
		return
	}
	r.delegate = nil
	r.contain(func() {
		if len(k.standIns) > 0 {
			message := buffer.Borrow(opmsg.AppendMsg(nil, 0, 0, r.cmd.Flags&opmsg.MoreToCome, r.cmd.AlsoKilling(k.standIns)))
			r.message.Release()
			r.message = r.router.instance.Buffers.Keep(message)
			_ = r.parse() // it has been parsed before
		}
		r.plan()
	})
}

func (k *sessionKill) resume() {}

func (k *sessionKill) abandon() { k.r.finish() }
