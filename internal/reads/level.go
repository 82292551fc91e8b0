package reads

import (
	"time"

	"github.com/mongoroute/mongoroute/internal/protocol/bsonwalk"
	"github.com/mongoroute/mongoroute/internal/protocol/command"
)

// Freshness is what a read asks of a secondary, beyond its read preference.
type Freshness struct {
	ReadYourWrites bool
	MaxLag         time.Duration // 0 for any
}

// Level is a read's concern, as far as that decides what it sees.
type Level uint8

// The levels.
const (
	Unnamed Level = iota // the set's default, which an ordinary user cannot see, may be either of the others
	Local
	Majority // or snapshot
	Levels
)

// LevelOf reports false for a read that only the primary may serve.
func LevelOf(r *command.Request) (_ Level, spreads bool) {
	if r.ReadsUnreplicated() {
		return Unnamed, false
	}
	switch string(bsonwalk.Lookup(r.ReadConcern, "level").Text()) {
	case "":
		return Unnamed, true
	case "local":
		return Local, true
	case "majority", "snapshot":
		return Majority, true
	}
	return Unnamed, false
}

// TimeAskedFor returns the time that a read's own concern makes its server wait for, or 0.
func TimeAskedFor(r *command.Request) command.Timestamp {
	return max(command.TimestampOf(bsonwalk.Lookup(r.ReadConcern, "afterClusterTime")), command.TimestampOf(bsonwalk.Lookup(r.ReadConcern, "atClusterTime")))
}

// Needs returns how far a secondary must have got for a read to see all that it would on the primary, and
// to find the time that it asks for there. It reports false if the primary itself has not reached that time.
func (l Level) Needs(primary Points, asked command.Timestamp) (want Points, reached bool) {
	reached = asked <= primary.Last.At
	switch l {
	case Local:
		want.Last = primary.Last
	case Majority:
		want.Majority = primary.Majority
		if reached {
			want.Majority.At = max(want.Majority.At, asked)
		}
	default:
		want = primary
	}
	return want, reached
}
