package forward

import (
	"github.com/mongoroute/mongoroute/internal/netio/buffer"
	"github.com/mongoroute/mongoroute/internal/replay"
	"github.com/mongoroute/mongoroute/opmsg"
)

// This file has a kill of a client's session reach its writes, which may be running in the proxy's own sessions.

// standIns has the proxy's sessions that are in use for each of its clients' sessions.
type standIns map[[16]byte][][16]byte

// killWithStandIns asks each loop in turn, and then sends the kill on its way.
func (r *request) killWithStandIns(killed map[[16]byte]bool) {
	home, serial, found := r.router, r.serial, standIns{}
	var visit func(loop int)
	visit = func(loop int) {
		if loop < len(home.cluster.Routers) {
			rt := home.cluster.Routers[loop].(*Router)
			rt.loop.Post(func() {
				rt.retireStandIns(killed, found)
				visit(loop + 1)
			})
			return
		}
		home.loop.Post(func() {
			if r.serial == serial && r.stage == local { // or it has ended
				r.contain(func() { r.sendKill(found) })
			}
		})
	}
	visit(0)
}

// retireStandIns also sees to it that they serve no other write, which the kill might meet.
func (rt *Router) retireStandIns(killed map[[16]byte]bool, found standIns) {
	for r := range rt.listed.All() {
		if id, has := r.standIn(); has && killed[r.cmd.Session] {
			r.user.Sessions[rt.index].Retire(id)
			found[r.cmd.Session] = append(found[r.cmd.Session], id)
		}
	}
}

func (r *request) standIn() (session [16]byte, has bool) {
	if write, wrapped := r.script.(*replay.Write); wrapped {
		return write.Session(), true
	}
	return r.number.Session, r.history.OwnNumber
}

func (r *request) sendKill(found standIns) {
	if len(found) > 0 {
		message := buffer.Borrow(opmsg.AppendMsg(nil, 0, 0, r.cmd.Flags&opmsg.MoreToCome, r.cmd.AlsoKilling(found)))
		r.message.Release()
		r.message = r.router.instance.Buffers.Keep(message)
		_ = r.parse() // it has been parsed before
	}
	r.plan()
}
