package command

import (
	"errors"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/mongoroute/mongoroute/internal/protocol/bsonwalk"
	"github.com/mongoroute/mongoroute/opmsg"
)

// maxSequences is the most document sequences that a server takes; at one
// more it hangs up, which would look like a failure of the server.
const maxSequences = 2

// DefaultAwait is how long a server lets a getMore wait for data if it has no maxTimeMS.
const DefaultAwait = time.Second

// Request is what one walk over an OP_MSG finds. A field that the server will
// reject is passed over: the server says best what is wrong with it.
type Request struct {
	opmsg.Msg
	Info *Info
	Kind Kind // Info's, refined by the arguments

	Name     []byte // as the client spelled it
	DB       []byte
	argument bsonwalk.Value // of the command's name: often a collection

	ReadConcern    []byte
	ReadPreference bsonwalk.Value
	// DefaultPreference is ReadPreference if that is not in the message yet.
	DefaultPreference []byte
	MaxTime           time.Duration // 0 if none; not set for getMore, where it is Await
	Await             time.Duration // how long a getMore waits, if its cursor awaits data
	BadMaxTime        bool          // a server may refuse its maxTimeMS, so no other may take its place
	CursorID          int64         // of a getMore

	Session           [16]byte // zero if none
	TxnNumber         int64
	HasTxnNumber      bool
	InTransaction     bool
	StartsTransaction bool

	Linearizable bool
	Tailable     bool // its cursor stays open at the end of the data
	AwaitsData   bool // and the server waits for more
	ChangeStream bool
	NoTimeout    bool // the server keeps its cursor however long that is idle
	Controls     bool // it shows why work is stuck, or ends it

	hasSession, hasMaxTime, hasComment, hasMemberStage bool
	write                                              writeFacts
}

// Parse fills r from a whole OP_MSG.
func (r *Request) Parse(message []byte) *Error {
	msg, err := opmsg.ParseMsg(message)
	*r = Request{Msg: msg, Info: other}
	if errors.Is(err, opmsg.ErrBadDocument) {
		return &Error{Code: InvalidBSON, Message: err.Error()}
	} else if err != nil {
		return &Error{Code: ProtocolError, Message: err.Error()}
	}
	w := bsonwalk.Fields(msg.Body)
	if w.Next() {
		r.Name, r.argument, r.Info = w.Key, w.Value, lookUp(w.Key)
		r.Kind, r.Controls = r.Info.kind, r.Info.controls
	}
	if r.Kind == GetMore {
		r.Await = DefaultAwait
	}
	for fields := 1; w.Next(); fields++ {
		if fields == maxFields {
			return overLimit("the command", maxFields, "top-level fields")
		}
		r.note(&w)
	}
	if err := w.Err(); err != nil {
		return &Error{Code: InvalidBSON, Message: err.Error()}
	}
	if r.Kind == GetMore {
		r.CursorID, _ = r.argument.Int()
	}
	return r.noteSequences()
}

func (r *Request) note(w *bsonwalk.Walker) {
	switch string(w.Key) {
	case "$db":
		r.DB = w.Text()
	case "$readPreference":
		r.ReadPreference = w.Value
	case "lsid":
		r.noteSession(w.Document())
	case "txnNumber":
		r.TxnNumber, _ = w.Int()
		r.HasTxnNumber = true
	case "autocommit":
		r.InTransaction = true
	case "startTransaction":
		r.StartsTransaction = true
	case "maxTimeMS":
		r.noteMaxTime(w.Value)
	case "readConcern":
		r.ReadConcern = w.Document()
		r.Linearizable = string(bsonwalk.Lookup(r.ReadConcern, "level").Text()) == "linearizable"
	case "comment":
		r.hasComment = true
	case "tailable":
		r.Tailable = w.True()
	case "noCursorTimeout":
		r.NoTimeout = w.True()
	case "awaitData":
		r.AwaitsData = w.True()
	case "pipeline":
		if r.Is("aggregate") {
			for stages := bsonwalk.Fields(w.Array()); stages.Next(); {
				r.noteStage(stages.Document())
			}
		}
	case "out":
		if r.Is("mapReduce") && !onlyInline(w.Document()) {
			r.Kind = Write
		}
	default:
		if r.Kind == Write {
			r.write.note(w)
		}
	}
}

// noteSession lets the proxy's session replace only a plain one: replacing any
// other would hide what is wrong or special about it.
func (r *Request) noteSession(lsid []byte) {
	const plain = "\x1e\x00\x00\x00\x05id\x00\x10\x00\x00\x00\x04" // {id: UUID}, up to the UUID's bytes
	if len(lsid) == len(plain)+len(r.Session)+1 && string(lsid[:len(plain)]) == plain && !r.hasSession {
		copy(r.Session[:], lsid[len(plain):])
	} else {
		copy(r.Session[:], bsonwalk.Lookup(lsid, "id").Binary())
		r.write.unnumberable = true
	}
	r.hasSession = true
}

// noteMaxTime leaves a repeated field, like a wrong one, for the server to refuse.
func (r *Request) noteMaxTime(limit bsonwalk.Value) {
	field := &r.MaxTime
	if r.Kind == GetMore {
		field = &r.Await
	}
	*field = 0
	ms, whole := limit.Whole()
	r.BadMaxTime = !whole || ms < 0 || ms >= 1<<31 || r.hasMaxTime
	if !r.BadMaxTime {
		*field = time.Duration(ms) * time.Millisecond
	}
	r.hasMaxTime = true
}

func onlyInline(out []byte) bool {
	w := bsonwalk.Fields(out)
	return w.Next() && w.Is("inline") && !w.Next()
}

func (r *Request) noteStage(stage []byte) {
	for w := bsonwalk.Fields(stage); w.Next(); {
		r.hasMemberStage = r.hasMemberStage || isMemberStage(w.Key)
		switch string(w.Key) {
		case "$out", "$merge":
			r.Kind = Output
		case "$changeStream":
			r.ChangeStream, r.Tailable, r.AwaitsData = true, true, true
		case "$currentOp", "$listLocalSessions":
			r.Controls = true
		}
	}
}

func (r *Request) noteSequences() *Error {
	count := 0
	for s := range r.Sequences() {
		count++
		switch {
		case r.Kind == Write:
			r.write.noteSequence(s)
		case r.Is("aggregate") && string(s.Name) == "pipeline":
			for stage := range s.Documents.All() {
				r.noteStage(stage)
			}
		}
	}
	if count > maxSequences {
		return &Error{Code: tooManyDocumentSequences, Message: "a message may have at most two document sequences"}
	}
	return nil
}

// Is reports whether the command has this name, or an alias of it.
func (r *Request) Is(name string) bool { return r.Info.Name == name }

// OnlyReads reports whether the command is known to change no data.
func (r *Request) OnlyReads() bool {
	return r.Kind == Read || r.Kind == GetMore || r.Kind == KillCursors || r.Kind == Commit || r.Kind == Abort || r.asksForProfilingLevel()
}

// MayWrite reports whether the command may change data or metadata.
func (r *Request) MayWrite() bool { return r.Kind == Write || r.Kind == Output || r.Kind == Unknown }

// asksForProfilingLevel knows that a server takes the settings beside a level of -1 too.
func (r *Request) asksForProfilingLevel() bool {
	level, _ := r.argument.Int()
	return r.Is("profile") && level < 0 && !slices.ContainsFunc([]string{"slowms", "slowinprogms", "sampleRate", "filter"},
		func(setting string) bool { return bsonwalk.Lookup(r.Body, setting).Present() })
}

// PreferByDefault gives a read that names no read preference this one, unless it is nil. What one member says
// of itself is not left to chance: the next command may act on it, or be compared with it.
func (r *Request) PreferByDefault(preference []byte) {
	if preference != nil && r.Kind == Read && !r.ReadPreference.Present() && !r.AboutMember() {
		r.DefaultPreference = preference
		r.ReadPreference = bsonwalk.Value{Type: bsoncore.TypeEmbeddedDocument, Data: preference}
	}
}

// commentAnywhere is the wire version (MongoDB 4.4) from which every command takes a comment.
const commentAnywhere = 9

// TakesComment reports whether a comment can be added. One on a getMore would replace its query's,
// and one on an explain that of the command inside it.
func (r *Request) TakesComment(wireVersion int) bool {
	hasComment := r.hasComment || r.Is("explain") && bsonwalk.Lookup(r.argument.Document(), "comment").Present()
	return !hasComment && r.Kind != GetMore && len(r.Body) <= maxNumberedBody && (wireVersion >= commentAnywhere || r.Is("find") || r.Is("aggregate"))
}

// RepeatsComment reports whether the request is a getMore with a comment, which drivers send only to servers that take one.
func (r *Request) RepeatsComment() bool { return r.Kind == GetMore && r.hasComment }

// EndsWork reports whether the command only finishes or gives up what has been begun.
func (r *Request) EndsWork() bool {
	return r.Kind == KillCursors || r.Kind == Commit || r.Kind == Abort || r.Is("endSessions")
}

// Unacknowledged reports whether the sender wants no reply.
func (r *Request) Unacknowledged() bool { return r.Flags&opmsg.MoreToCome != 0 }

// MayStream reports whether the sender accepts several replies.
func (r *Request) MayStream() bool { return r.Flags&opmsg.ExhaustAllowed != 0 }

// Collection returns the collection that the command names, if it names one.
func (r *Request) Collection() []byte {
	if r.Kind == GetMore {
		return bsonwalk.Lookup(r.Body, "collection").Text()
	}
	return r.argument.Text()
}

// Normalize readies a parsed message for a shared connection, in place, and
// returns it. It gets the proxy's request id and no checksum, and it asks for
// a reply: only a reply keeps a w:0 write in order with the client's next
// request, and shows that a server refused it.
func (r *Request) Normalize(message []byte, requestID int32) []byte {
	message = opmsg.StripChecksum(message)
	opmsg.SetFlags(message, r.upstreamFlags())
	opmsg.SetIDs(message, requestID, 0)
	return message
}

func (r *Request) upstreamFlags() opmsg.Flags {
	if r.Unacknowledged() {
		return 0
	}
	return r.Flags & opmsg.ExhaustAllowed
}
