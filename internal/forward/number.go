package forward

import (
	"time"

	"go.uber.org/zap"

	"github.com/mongoroute/mongoroute/internal/cluster"
	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/internal/route"
	"github.com/mongoroute/mongoroute/opmsg"
)

// numbering gives a write a session and a number of the proxy's, under which it can be sent again, and checks what comes of that.
type numbering struct {
	r                 *request
	number            command.Number // zero unless history.OwnNumber
	statement         []byte         // the field that says which of a batch's it was, or nil
	collectionChecked bool           // see timeseries.go
	refused           bool           // it gets none, or no other
	retired           bool           // a kill names its session, which must serve no other write
}

// wanted reports whether the write would get a number from a server that takes them.
func (n *numbering) wanted() bool {
	r, v := n.r, n.r.router.view
	return r.history.Class == route.OtherWrite && v.Config.ExactlyOnce && !n.refused && r.cmd.Numberable() && !v.Deployment.Memory.RefusesNumbers.Load()
}

func (n *numbering) adapt(edits *command.Edits) {
	r := n.r
	if n.wanted() && route.TakesNumber(&r.cmd, r.server) && len(r.message.B)+edits.Growth() <= opmsg.MaxMessageSize {
		n.number = r.router.takeNumber(r.user, r.cmd.Session)
		r.history.Class, r.history.OwnNumber = route.NumberedWrite, true
	}
	edits.Number = n.number
	if n.statement != nil {
		edits.Extra = n.statement
	}
}

// inherit makes the write a repeat of one statement of a batch.
func (n *numbering) inherit(number command.Number, statement []byte) {
	n.number, n.statement = number, statement
	n.r.history.Class, n.r.history.OwnNumber = route.NumberedWrite, true
}

// refusedIn reports whether the write may be failing only because the proxy numbered it.
func (n *numbering) refusedIn(reply *command.Reply) bool {
	r := n.r
	return r.history.OwnNumber && !reply.Clean() && !r.history.MayHaveRun() && r.resendable() && r.cmd.RefusesNumber(reply)
}

// drop follows a reply that refuses the number.
func (n *numbering) drop(reply *command.Reply) {
	if r := n.r; reply.RefusesAllNumbers() && !r.deployment.Memory.RefusesNumbers.Swap(true) {
		r.router.cluster.Log.Warn("the service has no retryable writes, so the proxy stops numbering writes, and cannot repeat one whose reply is lost",
			zap.Int32("code", int32(reply.Code)))
	}
	n.release()
	n.number, n.refused = command.Number{}, true
	n.r.history.Class, n.r.history.OwnNumber = route.OtherWrite, false
}

func (n *numbering) release() {
	if r := n.r; r.history.OwnNumber {
		r.user.Sessions[r.router.index].Return(n.number, r.history.MayHaveRun() || n.retired)
	}
}

// Displaced sessions are refreshed together, after refreshDelay or once a user has maxDisplaced on a loop.
const (
	refreshDelay = 10 * time.Second
	maxDisplaced = 10_000
)

// takeNumber is for a write that runs in the proxy's session in place of its client's.
func (rt *Router) takeNumber(u *cluster.User, displaced [16]byte) command.Number {
	rt.displace(u, displaced)
	return u.Sessions[rt.index].Take()
}

// displace is for a client's session whose request runs outside it. A server would take it for idle, and after half an hour close its cursors.
func (rt *Router) displace(u *cluster.User, session [16]byte) {
	count := u.Sessions[rt.index].Displace(session)
	switch count {
	case 1:
		rt.loop.After(refreshDelay, func() { rt.refreshSessions(u) })
	case maxDisplaced:
		rt.loop.Post(func() { rt.refreshSessions(u) })
	}
}

// refreshSessions does not mind a failure, since each session's next write asks again.
func (rt *Router) refreshSessions(u *cluster.User) {
	body := u.Sessions[rt.index].Refresh()
	if body != nil {
		rt.Call(u, body, "", func([]byte) {})
	}
}
