package command

import (
	"bytes"
	"regexp"
	"time"

	"github.com/mongoroute/mongoroute/internal/protocol/bsonwalk"
	"github.com/mongoroute/mongoroute/opmsg"
)

// Fault is an error inside a reply.
type Fault struct {
	Code    Code
	Message []byte
}

func faultOf(doc []byte) Fault {
	code, _ := bsonwalk.Lookup(doc, "code").Int()
	return Fault{Code(code), bsonwalk.Lookup(doc, "errmsg").Text()}
}

// IsStateChange reports whether the fault is what the specification calls a "not
// writable primary" or "node is recovering" error, at which a driver marks its server Unknown.
func (f Fault) IsStateChange() bool {
	switch f.Code {
	case notWritablePrimary, notPrimaryNoSecondaryOk, notPrimaryOrSecondary, legacyNotPrimary,
		primarySteppedDown, interruptedDueToReplStateChange:
		return true
	case 0:
		return bytes.Contains(f.Message, []byte("not master")) || bytes.Contains(f.Message, []byte("node is recovering"))
	}
	return f.IsShutdown()
}

// IsShutdown reports whether the fault is a state change that also clears the pool.
func (f Fault) IsShutdown() bool {
	return f.Code == interruptedAtShutdown || f.Code == ShutdownInProgress
}

// interrupts reports whether the fault comes from a failover or a lost connection further on.
func (f Fault) interrupts() bool {
	switch f.Code {
	case HostUnreachable, hostNotFound, networkTimeout, socketException, majorityNotAvailableYet:
		return true
	}
	return f.IsStateChange()
}

// Reply is what one walk over a server's OP_MSG finds.
type Reply struct {
	opmsg.Msg
	OK       bool
	Fault          // at the top level, unless OK
	Repeated bool  // it says that some of the write had run already, under the same number
	CursorID int64 // of the cursor that stays open, or 0

	OperationTime Timestamp
	ClusterTime   []byte // the whole $clusterTime

	cursor, writeErrors, writeConcernError, labels, recoveryToken []byte
	hasBatchErrors                                                bool
}

// Parse fills r from a whole OP_MSG.
func (r *Reply) Parse(message []byte) error {
	msg, err := opmsg.ParseMsg(message)
	if err != nil {
		return err
	}
	err = r.ParseBody(msg.Body)
	r.Msg = msg
	return err
}

// ParseBody fills r from a reply's body.
func (r *Reply) ParseBody(body []byte) error {
	*r = Reply{Msg: opmsg.Msg{Body: body}}
	w := bsonwalk.Fields(body)
	for w.Next() {
		switch string(w.Key) {
		case "ok":
			r.OK = w.True()
		case "cursor":
			r.cursor = w.Document()
			r.CursorID, _ = bsonwalk.Lookup(r.cursor, "id").Int()
		case "writeErrors":
			r.writeErrors = w.Array()
		case "writeConcernError":
			r.writeConcernError = w.Document()
		case "retriedStmtId", "retriedStmtIds":
			r.Repeated = true
		case "nErrors":
			r.hasBatchErrors = w.True()
		case "operationTime":
			r.OperationTime = TimestampOf(w.Value)
		case "$clusterTime":
			r.ClusterTime = w.Document()
		case "recoveryToken":
			r.recoveryToken = w.Document()
		case "errorLabels":
			r.labels = w.Array()
		}
	}
	if !r.OK {
		r.Fault = faultOf(body)
	}
	return w.Err()
}

// ReplyOf returns a body that the proxy has made or parsed before.
func ReplyOf(body []byte) *Reply {
	r := new(Reply)
	_ = r.ParseBody(body)
	return r
}

// Streams reports whether another reply follows.
func (r *Reply) Streams() bool { return r.Flags&opmsg.MoreToCome != 0 }

// Clean reports whether the reply has no error of any kind.
func (r *Reply) Clean() bool {
	return r.OK && r.writeErrors == nil && r.writeConcernError == nil && !r.hasBatchErrors
}

// batchErrors returns bulkWrite's first results, which hold its write errors, if there are any.
// Later batches pass as they are: no driver acts on the code of one operation's error.
func (r *Reply) batchErrors() []byte {
	if !r.hasBatchErrors {
		return nil
	}
	return bsonwalk.Lookup(r.cursor, "firstBatch").Array()
}

// ChangesState reports whether discovery must hear of the reply.
func (r *Reply) ChangesState() bool {
	return r.IsStateChange() || faultOf(r.writeConcernError).IsStateChange()
}

// Interrupted reports whether a failover cut the command off, at any level of
// the reply. That proves nothing about how much of it was done.
func (r *Reply) Interrupted() bool {
	if r.interrupts() || faultOf(r.writeConcernError).interrupts() {
		return true
	}
	for _, errors := range [...][]byte{r.writeErrors, r.batchErrors()} {
		for w := bsonwalk.Fields(errors); w.Next(); {
			if faultOf(w.Document()).interrupts() {
				return true
			}
		}
	}
	return false
}

// IsRetryable reports whether a driver repeats a numbered write at this reply, where a server sets no labels.
// A mongos has already repeated one whose write concern has failed.
func (r *Reply) IsRetryable(fromMongos bool) bool {
	concern := faultOf(r.writeConcernError)
	return r.interrupts() || r.Code == ExceededTimeLimit || !fromMongos && (concern.interrupts() || concern.Code == ExceededTimeLimit)
}

// IsResumable reports whether a driver resumes a change stream at this reply, where a server sets no labels.
func (r *Reply) IsResumable() bool {
	const staleShardVersion, staleEpoch, retryChangeStream, staleConfig = 63, 150, 234, 13388
	switch r.Code {
	case ExceededTimeLimit, FailedToSatisfyReadPreference, staleShardVersion, staleEpoch, retryChangeStream, staleConfig:
		return true
	}
	return r.interrupts()
}

// RefusedByDispatcher reports whether a mongod turned the command away before
// running it. The same codes, with other messages, can come in mid-command.
func (r *Reply) RefusedByDispatcher() bool {
	switch string(r.Message) {
	case "not primary", "not master":
		return r.Code == notWritablePrimary
	case "not primary and secondaryOk=false", "not master and slaveOk=false":
		return r.Code == notPrimaryNoSecondaryOk
	case "node is recovering", "node is not in primary or recovering state", "node is in drain mode":
		return r.Code == notPrimaryOrSecondary
	}
	return false
}

var loginRequired = regexp.MustCompile(`^[Cc]ommand \w+ requires authentication$`)

// LoggedOut reports whether the dispatcher turned the command away because the connection has no user.
func (r *Reply) LoggedOut() bool { return r.Code == Unauthorized && loginRequired.Match(r.Message) }

// WantsPrimary reports whether the server says that only a primary may run the command.
func (r *Reply) WantsPrimary() bool {
	return r.Code == notWritablePrimary || r.Code == notPrimaryNoSecondaryOk
}

// LacksIndex reports whether a query has failed for want of an index that it names or needs.
func (r *Reply) LacksIndex() bool {
	return r.Code == indexNotFound || r.Code == noQueryExecutionPlans || r.Code == BadValue && bytes.Contains(r.Message, []byte("index"))
}

// EndsCursor reports whether a reply to getMore shows that the cursor is gone.
func (r *Reply) EndsCursor() bool {
	return r.OK && r.CursorID == 0 || r.Code == CursorNotFound || r.Code == CursorKilled
}

// HasLabel reports whether errorLabels has label.
func (r *Reply) HasLabel(label string) bool {
	for w := bsonwalk.Fields(r.labels); w.Next(); {
		if string(w.Text()) == label {
			return true
		}
	}
	return false
}

// Overloaded reports whether the server shed the command and says that it is safe to send again.
func (r *Reply) Overloaded() bool {
	return !r.OK && r.HasLabel(SystemOverloadedError) && r.HasLabel(RetryableError)
}

// BaseBackoff returns the pause that an overloaded server asks for, or 0.
func (r *Reply) BaseBackoff() time.Duration {
	ms, _ := bsonwalk.Lookup(r.Body, "baseBackoffMS").Int()
	return time.Duration(min(max(ms, 0), 1<<31)) * time.Millisecond
}

// CursorNamespace returns the database and collection of the reply's cursor.
func (r *Reply) CursorNamespace() (db, collection []byte) {
	db, collection, _ = bytes.Cut(bsonwalk.Lookup(r.cursor, "ns").Text(), []byte("."))
	return db, collection
}

// Batch returns the array of a cursor's documents, or nil.
func (r *Reply) Batch() []byte {
	for w := bsonwalk.Fields(r.cursor); w.Next(); {
		if w.Is("firstBatch") || w.Is("nextBatch") {
			return w.Array()
		}
	}
	return nil
}

// HasDocuments reports whether the reply is a batch that is not empty.
func (r *Reply) HasDocuments() bool {
	const empty = 5
	return len(r.Batch()) > empty
}
