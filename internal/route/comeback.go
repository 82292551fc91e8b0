package route

import (
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/mongoroute/mongoroute/sdam"
)

// ComebackPause is how long a primary whose step-down has failed gets no writes.
// One that is shutting down tries to step down first. If no secondary catches up,
// it says that it is the primary again, and then interrupts all work. MongoDB 8.0
// does that at once, but 5.0 first waits for a thread that wakes once a second.
const ComebackPause = 1500 * time.Millisecond

// Comeback follows one member's descriptions.
type Comeback struct {
	election bson.ObjectID // its last as the primary
	yielded  bool          // it has since said that it is not
}

// Observe reports whether s shows the member as the primary again, with no election in between.
func (c *Comeback) Observe(s *sdam.Server) (back bool) {
	switch {
	case s.Type == sdam.RSPrimary:
		back = c.yielded && c.election == s.ElectionID && !c.election.IsZero()
		*c = Comeback{election: s.ElectionID}
	case s.Type.Known():
		c.yielded = true
	}
	return back
}

// WaitsOutComeback reports whether an interruption would fail the request or cost it a repeat.
func WaitsOutComeback(h *History) bool {
	return h.Class != Read && h.Class != GetMore && h.Class != OneMember || h.MayHaveRun()
}
