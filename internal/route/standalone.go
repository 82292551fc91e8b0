package route

import (
	"math"

	"github.com/mongoroute/mongoroute/internal/protocol/command"
)

// Numbers has each session's latest txnNumber, in place of a standalone server, which keeps none. Any loop may use it.
type Numbers struct{ latest recent[SessionKey] }

// Claim is called before a write leaves without its number. It returns the answer to one that may have left before.
func (n *Numbers) Claim(key SessionKey, number int64) *command.Error {
	if n.latest.raise(key, min(max(number, 0), math.MaxInt64-1)+1) {
		return nil
	}
	return command.Errorf(final, "this write's txnNumber has been used, and a standalone server would apply its repeat; %s", command.OutcomeUnknown)
}
