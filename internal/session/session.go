// Package session owns clients' transactions and cursors. Each is a state machine with a method for each
// event, which returns a Verdict for the request path to carry out. It has no I/O, and no clock of its own.
//
// Any loop may use Tables, a Transaction or a Cursor, each of which has its own lock. A table's lock is
// taken before a machine's. A Work belongs to its request's loop.
package session

import (
	"net/netip"
	"time"
	"unique"

	"github.com/mongoroute/mongoroute/internal/config"
	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/internal/protocol/hello"
	"github.com/mongoroute/mongoroute/internal/protocol/script"
	"github.com/mongoroute/mongoroute/internal/replay"
	"github.com/mongoroute/mongoroute/internal/route"
	"github.com/mongoroute/mongoroute/internal/rules"
	"github.com/mongoroute/mongoroute/sdam"
)

// Action is what becomes of a request.
type Action uint8

// The actions.
const (
	Proceed Action = iota // along the path, and only to the verdict's Server if it has one
	Queue                 // for the Turn, and then ask Admit again
	Wait                  // Until then or until the topology changes, and then plan again
	Retry                 // plan another attempt, with a new time for finding its server
	Restart               // ask Admit again, as if the request had just come
	Run                   // the Script, and then ask ScriptEnded unless it has answered
	Refuse                // with the Error
	Answer                // with the Reply
	Tell                  // the other instances the News, and only then give the error. Only Work.Failed says so
)

func (a Action) String() string {
	return [...]string{"proceed", "queue", "wait", "retry", "restart", "run", "refuse", "answer", "tell"}[a]
}

// Verdict is the result of an event. The zero value lets the request go on.
type Verdict struct {
	Action Action
	Server string
	Turn   *rules.Limiter
	Until  time.Duration
	Script script.Script
	First  *script.Step
	Error  *command.Error
	Reply  []byte
	News   *News

	// These hold whatever the action is.
	Chores []Chore
	Tally  replay.Tally
	// HangUp is why the client must be closed with no reply, or nil. Only Work.Failed sets it.
	HangUp error
}

func refuse(err *command.Error) Verdict { return Verdict{Action: Refuse, Error: err} }

func run(s script.Script, first script.Step) Verdict {
	return Verdict{Action: Run, Script: s, First: &first}
}

// and returns the verdict with the chores and the tally of one that only lets its request go on.
func (v Verdict) and(other Verdict) Verdict {
	v.Chores = append(v.Chores, other.Chores...)
	if v.Tally == (replay.Tally{}) {
		v.Tally = other.Tally
	}
	return v
}

// Later turns a verdict of Tell into a chore, for a request whose client gets no error.
func (v Verdict) Later() Verdict {
	if v.Action == Tell {
		v.Action, v.Chores = Proceed, append(v.Chores, v.News)
	}
	return v
}

// Abort returns the one among the chores, or nil.
func (v Verdict) Abort() *Abort {
	for _, chore := range v.Chores {
		if abort, ok := chore.(*Abort); ok {
			return abort
		}
	}
	return nil
}

// Chore is work that no request waits for: an *Abort, a *Kill or an *Identify for a server, or *News for the other instances.
type Chore interface{ chore() }

// Abort ends a transaction on its server.
type Abort struct {
	User    User
	Server  string // empty for the primary
	Mongos  bool
	Command []byte
}

// Kill ends a cursor that no client can use any more. Tables.CursorGone takes the server's word that it has.
type Kill struct {
	ID      int64 // that its client knows
	Place   route.CursorPlace
	Command []byte
}

// Identify finds out which collections some protected work has read.
type Identify struct {
	Server string
	LookUp *replay.LookUp
	// Found takes the result, or 0 if there is none to be had. It may be called again with a newer one.
	Found func(replay.Collections) replay.Tally
}

func (*Abort) chore()    {}
func (*Kill) chore()     {}
func (*Identify) chore() {}
func (*News) chore()     {}

// User is whom requests run as.
type User interface{ ID() uint64 }

// Client is who has sent a request.
type Client struct {
	User     User
	Owner    uint64 // stands for the user, and outlasts a User value
	Metadata unique.Handle[hello.Client]
	Peer     netip.AddrPort
}

// Cluster is what one loop knows of its cluster now.
type Cluster struct {
	Tables        *Tables
	Servers       *sdam.Description
	Settings      *config.Replay
	Terms         *replay.Terms
	FormerStreams *route.FormerStreams
	Excludes      func(server string) bool
	HasPeers      func() bool
	Now           func() time.Duration // is called only where a time is needed
}

var noReplay config.Replay

// Replaying returns the settings, which are all off unless the cluster is a replica set.
func (c *Cluster) Replaying() *config.Replay {
	if c.Servers.Type == sdam.ReplicaSetWithPrimary || c.Servers.Type == sdam.ReplicaSetNoPrimary {
		return c.Settings
	}
	return &noReplay
}

// replayingElsewhere is Replaying for other instances, which may know what the cluster is before this one does.
func (c *Cluster) replayingElsewhere() *config.Replay {
	if c.Servers.Type == sdam.TopologyUnknown {
		return c.Settings
	}
	return c.Replaying()
}
