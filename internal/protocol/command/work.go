package command

import (
	"cmp"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/mongoroute/mongoroute/internal/protocol/bsonwalk"
)

// This file decides which of the operations that a server lists are a request's.

const (
	// ConnectionPrefix begins the name of each pooled connection.
	ConnectionPrefix = "mongoroute connection "
	nameField        = "clientMetadata.platform"
)

var noSession [16]byte

// Connection identifies one to a server. A restarted server uses its ids again, and
// clients share addresses, so only the name is sure.
type Connection struct {
	Name    string
	ID      int64
	process string // empty on MongoDB 4.2
}

// Learn takes what the reply to the connection's handshake says.
func (c *Connection) Learn(hello []byte) {
	c.ID, _ = bsonwalk.Lookup(hello, "connectionId").Int()
	c.process = processOf(hello)
}

// SameProcess reports whether a hello is from the connection's own server, as far as that says.
func (c *Connection) SameProcess(hello []byte) bool { return processOf(hello) == c.process }

func processOf(hello []byte) string {
	return string(bsonwalk.Lookup(bsonwalk.Lookup(hello, "topologyVersion").Document(), "processId").Data)
}

func connectionNameOf(operation []byte) string {
	return string(bsonwalk.Lookup(bsonwalk.Lookup(operation, "clientMetadata").Document(), "platform").Text())
}

// Claim says whether an operation is a request's.
type Claim uint8

// The claims.
const (
	Foreign  Claim = iota
	Possible       // it is waited for, and never killed
	Sure
)

// Found is what a list of operations has of a request.
type Found struct {
	Any   bool     // something is, or may be, the request's
	Kills [][]byte // the commands that end what surely is
}

// Sift reads such a list.
func Sift(reply []byte, claim func(operation []byte) Claim) (found Found, err error) {
	operations, complete := Listed(reply)
	if !complete {
		return found, cmp.Or(ErrorOf(reply), errLongList)
	}
	for _, operation := range operations {
		c, kill := claim(operation), KillOp(operation)
		found.Any = found.Any || c != Foreign
		if c == Sure && kill != nil {
			found.Kills = append(found.Kills, kill)
		}
	}
	return found, nil
}

var errLongList = errors.New("the list of operations does not fit one reply")

// Claim judges an operation from OperationsOn.
func (c *Connection) Claim(operation []byte) Claim {
	switch connectionNameOf(operation) {
	case c.Name:
		return Sure
	case "":
		return Possible
	}
	return Foreign
}

// Work is what identifies a request at its server, after its connection has been closed.
type Work struct {
	Connection Connection
	Session    [16]byte // zero if none
	OwnSession bool     // it is the proxy's, and serves no other request
	Number     int64    // of a retryable write, or 0
	Kind       Kind
}

// Claim judges an operation from ShardOperationsOf, for a request that was sent this long ago.
//
// The connection's name alone is not enough. A mongos fetches a cursor's next batches in the
// background, under the name of whichever pooled connection last used that cursor.
func (w *Work) Claim(operation []byte, age time.Duration) Claim {
	name, session := connectionNameOf(operation), SessionOf(operation)
	micros, _ := bsonwalk.Lookup(operation, "microsecs_running").Int()
	older, sameSession := micros > age.Microseconds(), session == w.Session
	ours := name == w.Connection.Name && !older
	switch {
	case string(bsonwalk.Lookup(operation, "op").Text()) == "getmore": // the mongos ends it with its cursor
		prefetch := w.Kind == GetMore && older && strings.HasPrefix(name, ConnectionPrefix)
		return possibleIf(sameSession && (ours || prefetch || w.OwnSession))
	case w.OwnSession && sameSession:
		return Sure
	case ours && sameSession && w.Kind != Commit && !cleansUp(operation):
		return Sure
	case ours:
		return possibleIf(sameSession || session == noSession || w.Session == noSession)
	case name == "" && !older:
		return w.claimInternal(operation, sameSession)
	}
	return Foreign
}

// claimInternal is for an operation with no name. A mongos runs a write that lacks the shard key as a transaction of its own, in a child
// of the request's session. If the request has none, nothing ties the two together.
func (w *Work) claimInternal(operation []byte, sameSession bool) Claim {
	lsid := bsonwalk.Lookup(operation, "lsid").Document()
	number, _ := bsonwalk.Lookup(lsid, "txnNumber").Int()
	switch {
	case w.Session == noSession:
		return possibleIf(w.Kind == Write && bsonwalk.Lookup(lsid, "txnUUID").Present())
	case sameSession && number != 0 && number == w.Number && !cleansUp(operation):
		return Sure
	}
	return possibleIf(sameSession)
}

func possibleIf(holds bool) Claim {
	if holds {
		return Possible
	}
	return Foreign
}

func cleansUp(operation []byte) bool {
	body := bsonwalk.Lookup(operation, "command").Document()
	return bsonwalk.Lookup(body, "abortTransaction").Present() || bsonwalk.Lookup(body, "killCursors").Present()
}

// Traceable reports whether all that the shards do for the command shows as its operations.
// A commit or a change of schema may go on in a coordinator.
func (r *Request) Traceable() bool {
	return r.Kind == Read || r.Kind == GetMore || r.Kind == Output ||
		slices.ContainsFunc([]string{"insert", "update", "delete", "findAndModify", "bulkWrite"}, r.Is)
}
