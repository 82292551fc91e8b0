package route

import (
	"hash/maphash"
	"time"

	"github.com/mongoroute/mongoroute/internal/protocol/bsonwalk"
	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/sdam"
)

// tokenMargin allows for the tokens that the old cluster gives out while the move takes effect.
const tokenMargin = 5 << 32 // seconds

// FormerStreams keeps the change streams of one cluster from the cluster that replaced it. That would take
// their tokens for times of its own, and give an event for every document that was copied. Any loop may use it.
type FormerStreams struct {
	cursors map[int64]bool
	// A token up to lastToken is the old cluster's, unless the new one has been seen to issue it.
	lastToken command.Timestamp
	issued    recent[uint64]
	seed      maphash.Seed
	firstTime command.Timestamp // the new cluster's at the move
}

// NewFormerStreams takes what is known of the two clusters at the time of the move.
func NewFormerStreams(cursors map[int64]bool, old *Latest, oldServers, newServers *sdam.Description, moved time.Time) *FormerStreams {
	s := &FormerStreams{cursors: cursors, seed: maphash.MakeSeed()}
	now := command.Timestamp(moved.Unix()) << 32
	oldTime := bsonwalk.Lookup(old.Show(oldServers, true).ClusterTime, "clusterTime")
	s.lastToken = max(now, old.Operation(), command.TimestampOf(oldTime)) + tokenMargin
	s.firstTime = now
	if at := new(Latest).Show(newServers, true).LastWrite.At; at != 0 {
		s.firstTime = at
	}
	return s
}

// Has reports whether the id was a change stream's in the old cluster. s may be nil.
func (s *FormerStreams) Has(cursor int64) bool { return s != nil && s.cursors[cursor] }

// Refuses reports whether a request would open a change stream at a place from before the move. s may be nil.
func (s *FormerStreams) Refuses(r *command.Request) bool {
	if s == nil || !r.ChangeStream {
		return false
	}
	token, at := r.StreamStart()
	if token.Time() != 0 {
		return token.Time() <= s.lastToken && !s.issued.has(maphash.Bytes(s.seed, token.Data))
	}
	return at != 0 && at < s.firstTime
}

// Learn takes a batch of one of the new cluster's change streams. s may be nil.
func (s *FormerStreams) Learn(reply *command.Reply) {
	if s == nil {
		return
	}
	for token := range reply.ResumeTokens() {
		if token.Time() == 0 || token.Time() > s.lastToken {
			break
		}
		s.issued.raise(maphash.Bytes(s.seed, token.Data), 1)
	}
}

// StreamMoved returns the error for a change stream of a cluster that has been replaced. No driver resumes after it.
func StreamMoved() *command.Error {
	e := command.Errorf(command.ChangeStreamHistoryLost, "the cluster's URI was changed, or its set was initiated anew, "+
		"and a change stream cannot go on from a place in the old cluster's history: open a new one")
	e.Labels = []string{command.NonResumableChangeStreamError}
	return e
}
