package route

import (
	"time"

	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/sdam"
)

// maxCommitRepeats bounds those that follow an answer which has settled nothing.
const maxCommitRepeats = 3

// hopelessWait is what a majority gets to answer in a set that seems to have none. Members that hello does not list may make one.
const hopelessWait = 500 * time.Millisecond

// CommitConcern follows the write concern of a commit's attempts. A repeat asks for a
// majority, since only that can say whether an earlier commit has happened.
type CommitConcern struct {
	protected  bool // replay answers for it, so the proxy goes on until the client's own concern is met too
	repeated   bool // an earlier request has sent one
	atMajority bool // the latest attempt was
	asAsked    bool // the next one goes with the client's concern
	hopeless   bool // the set seemed to have no majority at the latest attempt
	repeats    int
}

// Protect is called before an attempt at a commit that replay answers for.
func (c *CommitConcern) Protect(repeated bool) { c.protected, c.repeated = true, repeated }

// AdaptCommit is called for each attempt at any request.
func (h *History) AdaptCommit(d *sdam.Description, edits *command.Edits) {
	c := &h.Commit
	c.atMajority, c.asAsked = (h.NeedsMajority() || c.repeated) && !c.asAsked, false
	edits.Majority, c.hopeless = c.atMajority, c.atMajority && c.protected && LacksMajority(d)
	if c.hopeless {
		edits.WTimeout = hopelessWait
	}
}

// LacksMajority reports whether too few members have data for a majority write, though with its arbiters the set has a primary.
func LacksMajority(d *sdam.Description) bool {
	primary, known := d.Primary()
	if !known || len(primary.Arbiters) == 0 {
		return false
	}
	withData, up := len(primary.Hosts)+len(primary.Passives), 0
	for _, s := range d.Servers {
		if s.Type.DataBearing() {
			up++
		}
	}
	return up < min((withData+len(primary.Arbiters))/2+1, withData)
}

// AtMajority reports whether the proxy has raised the latest attempt's concern.
func (c *CommitConcern) AtMajority() bool { return c.atMajority }

// Repeated reports whether it has done that for any attempt.
func (c *CommitConcern) Repeated() bool { return c.atMajority || c.repeats > 0 }

// Unsettled reports whether a reply is not yet the one to give.
func (c *CommitConcern) Unsettled(r *command.Request, reply *command.Reply) bool {
	if reply.Clean() { // the next attempt is as the client asks, so this cannot go on
		return c.protected && c.atMajority && r.AsksBeyondMajority()
	}
	return c.protected && c.atMajority && c.repeats < maxCommitRepeats && reply.ConcernTimedOut() && !r.HasWTimeout() && !c.hopeless
}

// Repeat follows such a reply.
func (c *CommitConcern) Repeat(reply *command.Reply) {
	c.repeats++
	c.asAsked = reply.Clean()
}
