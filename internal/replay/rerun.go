package replay

import (
	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/internal/protocol/script"
)

// Rerun is the script that runs a transaction's statements on a new primary, under the client's own session and number.
type Rerun struct {
	Result Result
	// Cursors has the new primary's id for each that the client knows.
	Cursors map[int64]int64
	// Taken is set if the server refuses the number, as it does one that has committed.
	Taken bool

	t       *Transaction
	primary Primary
	left    []statement // the first is running
}

// Replay starts the transaction again. Decide must have said so.
func (t *Transaction) Replay(primary Primary) (*Rerun, script.Step) {
	t.mu.Lock()
	r := &Rerun{t: t, primary: primary, left: t.statements, Cursors: map[int64]int64{}}
	t.mu.Unlock()
	t.home, t.partial = primary.Election, true
	return r, r.next()
}

func (r *Rerun) next() script.Step {
	if r.Result = r.t.Ended(); r.Result != "" {
		return script.Step{}
	}
	if len(r.left) == 0 {
		r.Result, r.t.partial = Replayed, false
		return script.Step{}
	}
	s := &r.left[0]
	message := s.message
	if id := r.Cursors[s.cursor]; id != 0 {
		var getMore command.Request
		_ = getMore.Parse(message) // it has been parsed before
		message = edited(&getMore, message, &command.Edits{CursorID: id})
	}
	return script.Run(script.Command{Message: message, Server: r.primary.Address, Own: true})
}

// Continue goes on only if the client would have been told the same.
func (r *Rerun) Continue(result script.Result) script.Step {
	s := &r.left[0]
	if result.Election != r.primary.Election && !result.Election.IsZero() { // the same member, elected again meanwhile
		r.t.home = result.Election
	}
	switch reply := result.Reply(); {
	case reply.Interrupted() && !result.Spent:
		r.Result = Interrupted
	case !reply.OK:
		r.Result, r.Taken = Refused, reply.Code == command.ConflictingOperation
		if reply.Code == command.WriteConflict {
			r.Result = Changed
		}
	case digestOf(reply) != s.reply:
		r.Result = Changed
	default:
		if r.left = r.left[1:]; reply.CursorID != 0 {
			r.Cursors[s.cursor] = reply.CursorID
		}
		return r.next()
	}
	return script.Step{}
}

// Abandon leaves the transaction partial, for its request to abort.
func (r *Rerun) Abandon() script.Step {
	r.Result = Interrupted
	return script.Step{}
}
