package forward

import (
	"time"

	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/internal/rules"
)

// A rule's maxTime goes to the server as maxTimeMS, unless that could replace a lower defaultMaxTimeMS. An ordinary
// account cannot read that setting, and some users are exempt from it. So the proxy then sends no limit, which leaves
// the default to the server, and this file keeps the rule's time.

// keepsTime is for a request that has a server. A connection with no login is exempt from the default, or may not read.
func (g *ruling) keepsTime() bool {
	r := g.r
	return g.maxTime != 0 && (r.cmd.Kind == command.GetMore || r.cmd.BadMaxTime ||
		r.cmd.TakesDefaultMaxTime(r.server.MaxWireVersion) && r.member.Deployment.CredentialOf(r.user) != nil)
}

func (g *ruling) adapt(edits *command.Edits) {
	if g.maxTime != 0 && !g.keepsTime() {
		edits.MaxTime = earliest(edits.MaxTime, g.r.cmd.MaxTime, g.maxTime)
	}
}

// serverWorks reports whether the proxy's clock runs: the next reply has not begun, and its client is ready for it.
func (g *ruling) serverWorks() bool { return g.keepsTime() && g.r.askedAt != 0 && g.r.pieces == nil }

// overdue reports whether the server must be stopped. Closing the connection would not be enough: a $function and a dbHash go on.
func (g *ruling) overdue(now time.Duration) bool {
	return g.serverWorks() && rules.TimeLeft(g.maxTime, now-g.r.askedAt, g.r.server.RTT) < 0
}

// chargeTime is for the moment at which a reply begins to arrive.
func (g *ruling) chargeTime() {
	if r := g.r; g.serverWorks() {
		g.maxTime = rules.TimeLeft(g.maxTime, r.router.loop.Now()-r.askedAt, r.server.RTT)
	}
}

// cursorTime returns what the proxy must keep for the next batch, or 0.
func (g *ruling) cursorTime() time.Duration {
	if g.keepsTime() {
		return g.maxTime
	}
	return 0
}

// overdueError is like a server's, with no label that would have a driver try again.
func overdueError() *command.Error {
	return command.Errorf(command.MaxTimeMSExpired, "operation exceeded time limit, which is a rule's maxTime")
}
