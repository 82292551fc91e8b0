package command

import (
	"fmt"
	"strconv"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/mongoroute/mongoroute/internal/protocol/bsonwalk"
	"github.com/mongoroute/mongoroute/opmsg"
)

// Code is a server's error code.
type Code int32

// The codes that the proxy makes or looks for.
const (
	InternalError                 Code = 1
	BadValue                      Code = 2
	HostUnreachable               Code = 6
	Unauthorized                  Code = 13
	TypeMismatch                  Code = 14
	ProtocolError                 Code = 17
	AuthenticationFailed          Code = 18
	IllegalOperation              Code = 20
	InvalidBSON                   Code = 22
	NamespaceNotFound             Code = 26
	CursorNotFound                Code = 43
	MaxTimeMSExpired              Code = 50
	CommandNotFound               Code = 59
	WriteConcernFailed            Code = 64
	InvalidOptions                Code = 72
	InvalidNamespace              Code = 73
	ShutdownInProgress            Code = 91
	WriteConflict                 Code = 112
	ConflictingOperation          Code = 117
	FailedToSatisfyReadPreference Code = 133
	IncompatibleServerVersion     Code = 188
	KeyNotFound                   Code = 211
	TransactionTooOld             Code = 225
	CursorKilled                  Code = 237
	NoSuchTransaction             Code = 251
	TransactionCommitted          Code = 256
	ExceededTimeLimit             Code = 262
	ChangeStreamHistoryLost       Code = 286
	MechanismUnavailable          Code = 334
	Interrupted                   Code = 11601

	overflow                        Code = 15
	indexNotFound                   Code = 27
	noQueryExecutionPlans           Code = 291
	noRecoveryToken                 Code = 50940
	hostNotFound                    Code = 7
	networkTimeout                  Code = 89
	commandNotSupported             Code = 115
	majorityNotAvailableYet         Code = 134
	snapshotTooOld                  Code = 239
	snapshotUnavailable             Code = 246
	primarySteppedDown              Code = 189
	tooManyLogicalSessions          Code = 261
	notSupportedInTransaction       Code = 263
	tooManyDocumentSequences        Code = 233
	socketException                 Code = 9001
	legacyNotPrimary                Code = 10058
	notWritablePrimary              Code = 10107
	interruptedAtShutdown           Code = 11600
	interruptedDueToReplStateChange Code = 11602
	notPrimaryNoSecondaryOk         Code = 13435
	notPrimaryOrSecondary           Code = 13436
	retryableTimeSeriesUnsupported  Code = 7308305
	retryableTimeSeriesOnShard      Code = 6638800
	retryableTimeSeriesModify       Code = 7314600
)

// codeNames are for the errors that the proxy makes.
var codeNames = map[Code]string{
	InternalError: "InternalError", BadValue: "BadValue", HostUnreachable: "HostUnreachable", Unauthorized: "Unauthorized", TypeMismatch: "TypeMismatch",
	ProtocolError: "ProtocolError", AuthenticationFailed: "AuthenticationFailed", IllegalOperation: "IllegalOperation",
	InvalidBSON: "InvalidBSON", CursorNotFound: "CursorNotFound", MaxTimeMSExpired: "MaxTimeMSExpired",
	CommandNotFound: "CommandNotFound", InvalidNamespace: "InvalidNamespace", ShutdownInProgress: "ShutdownInProgress",
	FailedToSatisfyReadPreference: "FailedToSatisfyReadPreference", IncompatibleServerVersion: "IncompatibleServerVersion",
	tooManyDocumentSequences: "TooManyDocumentSequences", ExceededTimeLimit: "ExceededTimeLimit",
	MechanismUnavailable: "MechanismUnavailable", Interrupted: "Interrupted", InvalidOptions: "InvalidOptions",
	NoSuchTransaction: "NoSuchTransaction", WriteConcernFailed: "WriteConcernFailed", ChangeStreamHistoryLost: "ChangeStreamHistoryLost",
}

func (c Code) String() string {
	if name, ok := codeNames[c]; ok {
		return name
	}
	return "Location" + strconv.Itoa(int(c))
}

// The error labels that drivers act on.
const (
	RetryableWriteError           = "RetryableWriteError"
	TransientTransactionError     = "TransientTransactionError"
	ResumableChangeStreamError    = "ResumableChangeStreamError"
	NonResumableChangeStreamError = "NonResumableChangeStreamError"
	UnknownCommitResult           = "UnknownTransactionCommitResult"
	NoWritesPerformed             = "NoWritesPerformed"
	RetryableError                = "RetryableError"
	SystemOverloadedError         = "SystemOverloadedError"
)

// The manual tells users to look for these in the proxy's errors.
const (
	NotRun         = "the request was not run"
	OutcomeUnknown = "the outcome is unknown: the request may have been applied, in whole or in part"
)

// Error is a failure that the proxy itself reports to a client.
type Error struct {
	Code     Code
	CodeName string // Code's own if empty
	Message  string
	Labels   []string
	Cause    string // of one that the proxy has made: Message, without its sender and what follows for the request
}

// Errorf returns an Error whose message says that it comes from the proxy.
func Errorf(code Code, format string, args ...any) *Error {
	cause := Shorten(fmt.Sprintf(format, args...), MaxErrorText)
	return &Error{Code: code, Message: "mongoroute: " + cause, Cause: cause}
}

// Failed returns an Error that also says what has become of the request.
func Failed(code Code, cause, consequence string) *Error {
	e := Errorf(code, "%s; %s", cause, consequence)
	e.Cause = Shorten(cause, MaxErrorText)
	return e
}

func (e *Error) Error() string { return e.Message }

// Document returns the reply's body. The message may quote a server, so it is
// reworded like one that is passed on.
func (e *Error) Document() []byte {
	name := e.CodeName
	if name == "" {
		name = e.Code.String()
	}
	start, doc := bsoncore.AppendDocumentStart(nil)
	doc = bsoncore.AppendDoubleElement(doc, "ok", 0)
	doc = bsoncore.AppendStringElement(doc, "errmsg", reword(Shorten(e.Message, MaxErrorText)))
	doc = bsoncore.AppendInt32Element(doc, "code", int32(e.Code))
	doc = bsoncore.AppendStringElement(doc, "codeName", name)
	return endDocument(bsonwalk.AppendStrings(doc, "errorLabels", e.Labels), start)
}

// ReplyTo returns a whole message that answers a request of which only the header can be trusted.
func (e *Error) ReplyTo(request opmsg.Header) []byte {
	if request.OpCode != opmsg.OpQuery && request.OpCode != opmsg.OpGetMore {
		return opmsg.AppendMsg(nil, 0, request.RequestID, 0, e.Document())
	}
	doc := e.Document()
	doc = endDocument(bsoncore.AppendStringElement(doc[:len(doc)-1], "$err", Shorten(e.Message, MaxErrorText)), 0)
	return opmsg.AppendReply(nil, 0, request.RequestID, opmsg.Reply{Flags: opmsg.ReplyQueryFailure, NumberReturned: 1, Documents: doc})
}

// LoginRequired returns a server's error for a command that came before login.
func LoginRequired(name []byte) *Error {
	return &Error{Code: Unauthorized, Message: fmt.Sprintf("Command %.64s requires authentication", name)}
}

// Success returns the body of a reply that has the given fields and ok: 1.
func Success(fields ...[]byte) []byte {
	return bsoncore.BuildDocument(nil, append(fields, bsoncore.AppendDoubleElement(nil, "ok", 1))...)
}

// InPlaceOfRouter answers a command that only a mongos has, where the proxy at address only looks like one.
func InPlaceOfRouter(info *Info, address string) []byte {
	if info.Name == "isdbgrid" {
		return Success(bsoncore.AppendInt32Element(nil, "isdbgrid", 1), bsoncore.AppendStringElement(nil, "hostname", address))
	}
	return Errorf(CommandNotFound, "no such command: it needs a sharded cluster, and this port only looks like a mongos; "+
		"for a tool that asks for it unbidden, use a listener with present: replicaSet").Document()
}

// WhatsMyURIReply returns the answer to whatsmyuri.
func WhatsMyURIReply(address string) []byte {
	return Success(bsoncore.AppendStringElement(nil, "you", address))
}
