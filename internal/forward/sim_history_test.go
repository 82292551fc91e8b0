package forward

import (
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/mongoroute/mongoroute/internal/protocol/command"
)

// history is what a run's clients and operator have done, for the checks on both sides of the proxy.
type history struct {
	requests map[int]*simRequest // by the number in their comment
	reached  map[milestone]int

	// These are by session. A client uses each for one write or one transaction.
	killed map[[16]byte]bool      // a killSessions has been sent
	doomed map[[16]byte]milestone // why its transaction must never commit
	tokens map[[16]byte]bool      // a reply has brought its client a recoveryToken
}

func newHistory() history {
	return history{requests: map[int]*simRequest{}, reached: map[milestone]int{},
		killed: map[[16]byte]bool{}, doomed: map[[16]byte]milestone{}, tokens: map[[16]byte]bool{}}
}

// simRequest is one that a client has sent.
type simRequest struct {
	op                    int
	command               string
	session               [16]byte
	inTransaction, starts bool
	timed                 bool // it has a maxTimeMS
	sentAt                time.Duration

	arrived       bool // at a server
	mayWait       bool // it is for a cursor that the proxy had to seek, which could be a change stream
	answered      bool
	denied        bool
	cancelled     bool
	stopped       bool // a cancel has said that no server runs it any more
	appliedAtStop int
}

func (w *world) record(op int, body bson.Raw) *simRequest {
	w.requests[op] = &simRequest{op: op, command: body.Index(0).Key(), session: command.SessionOf(body), sentAt: w.now, timed: number(body, "maxTimeMS") != 0,
		inTransaction: !body.Lookup("autocommit").IsZero(), starts: !body.Lookup("startTransaction").IsZero()}
	return w.requests[op]
}

// takesTurns reports whether the limits of a rule that matches the request hold it up.
func (r *simRequest) takesTurns() bool {
	return r.command != "killSessions" && !r.mayWait && (r.starts || !r.inTransaction)
}

// milestone is something rare that a check needs in order to mean anything.
type milestone string

const (
	denied      milestone = "a denial"
	turnRefused milestone = "a turn that did not come"
	spareTurn   milestone = "a request that passes blocked writes"
	fullRate    milestone = "a rule's full rate"
	timeSent    milestone = "a rule's time limit at a server"
	timeKept    milestone = "a rule's time limit that the proxy enforces"
	ruleChanged milestone = "a reload that changes a rule with a queue"
	ruleRemoved milestone = "a reload that removes a rule with a queue"

	confirmed            milestone = "a cancel that is confirmed"
	unconfirmed          milestone = "a cancel that is not confirmed"
	cancelledTransaction milestone = "a cancel of a transaction"
	cancelledLeftover    milestone = "a cancel of a write whose client has left"
	killedByID           milestone = "a killOp of a running operation"
	killedOnShard        milestone = "a killOp on a shard"
	killedStandIn        milestone = "a killSessions of a write in the proxy's session"
	killedTransaction    milestone = "a killSessions of an open transaction"
	electedAfterKill     milestone = "an election just after that"

	routerDied      milestone = "a router that dies with work"
	routerFroze     milestone = "a router that freezes with work"
	routerCursor    milestone = "a getMore on a router"
	routerForgot    milestone = "a router that does not know a transaction"
	shardQuoted     milestone = "a router's code 6"
	refusalQuoted   milestone = "a router that quotes a shard's refusal"
	ranLate         milestone = "an attempt that runs after its router was given up"
	commitRecovered milestone = "a commit that is recovered by its token"
)

func cancelledWhile(stage string) milestone {
	return milestone("a cancel of a request that is " + stage)
}

func (h *history) reach(m milestone) { h.reached[m]++ }
