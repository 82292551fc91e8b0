package legacy

import (
	"cmp"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/mongoroute/mongoroute/internal/protocol/bsonwalk"
	"github.com/mongoroute/mongoroute/internal/protocol/command"
)

// concern is what a getLastError asks for.
type concern struct {
	fields   []byte // of a writeConcern
	waits    bool   // for more than the primary's memory
	majority bool   // for a majority and nothing else
}

func concernOf(body []byte) concern {
	w := bsonwalk.Lookup(body, "w")
	count, isNumber := w.Int()
	unset := !w.Present() || w.Type == bsoncore.TypeNull || w.Type == bsoncore.TypeUndefined || w.Type == bsoncore.TypeString && len(w.Text()) == 0
	replicated := !unset && (!isNumber || count > 1 || count < 0) // a server says best what is wrong with any other
	journal := bsonwalk.Lookup(body, "j").True() || bsonwalk.Lookup(body, "fsync").True()
	fields := number("w", 1) // never the server's default, which may be more
	if replicated {
		fields = field("w", w)
	}
	return concern{
		fields:   fieldsOf(document(fields, when(journal, boolean("j", true)), only(body, "wtimeout"))),
		waits:    replicated || journal,
		majority: string(w.Text()) == "majority" && !journal,
	}
}

func (s *Session) getLastError(c call, then continuation) Step {
	w, asked := s.last, concernOf(c.body)
	switch {
	case w == nil:
		return then(s.confirmed())
	case w.wroteInMsg:
		return then(failure(command.CommandNotFound, "getLastError cannot report on a write that was sent in OP_MSG; use a write concern"))
	case w.failed() && (w.fresh || w.unknown && !w.reported):
		w.reported, w.unverified = true, w.unverified && !w.unknown
		return then(s.lastError(w.fault, w.counts))
	case !asked.waits && (w.sharded || w.reported && !w.fresh):
		return then(s.confirmed())
	case asked.waits && (w.maybeLost || w.unknown):
		return then(s.unconfirmed("the primary changed, or could not be reached, during this connection's writes"))
	case w.sharded && !w.durable:
		return then(s.unconfirmed("a mongos does not say whether a write has outlived an election; put the write concern on the write"))
	case w.sharded && asked.majority:
		return then(s.confirmed())
	case w.sharded && w.target == nil:
		return then(s.unconfirmed(`a majority has the write, but the proxy cannot tell which shards to ask for more; use w: "majority"`))
	}
	return s.check(asked, w.probe, then)
}

// check asks the primary, with the probe at index or a later one.
func (s *Session) check(asked concern, index int, then continuation) Step {
	w := s.last
	if index == len(probes) || asked.waits && !probes[index].waits {
		return then(s.unconfirmed("getLastError needs the right to remove from, or to update, the collection that was written"))
	}
	step := s.send(probes[index].call(w, asked), func(reply []byte) Step {
		if failedWith(reply, command.Unauthorized) {
			return s.check(asked, index+1, then)
		}
		w.probe = index
		return then(s.answerFromProbe(asked, reply))
	})
	step.Commands[0].AsClient = false
	return step
}

// answerFromProbe answers getLastError from the reply to a probe.
func (s *Session) answerFromProbe(asked concern, reply []byte) []byte {
	w := s.last
	var parsed command.Reply
	_ = parsed.ParseBody(reply) // the proxy has parsed it before
	unmet := bsonwalk.Lookup(reply, "writeConcernError").Document()
	switch {
	case parsed.Interrupted():
		return s.unconfirmed("the primary was lost before it confirmed the write")
	case !parsed.OK:
		return s.refused(reply)
	case !w.sharded && cmp.Or(electionOf(reply), s.writer()) != w.writer:
		return s.unconfirmed("the primary has changed or restarted since the write, which may have been rolled back")
	case timedOut(unmet):
		return s.lastError(w.reportedCounts(), boolean("wtimeout", true), text("err", "timeout"), only(unmet, "errmsg", "code", "codeName"))
	case unmet != nil:
		return s.refused(unmet)
	case asked.waits && !parsed.Clean():
		return s.unconfirmed("the server could not be made to wait: " +
			stringAt(bsonwalk.Lookup(bsonwalk.Lookup(reply, "writeErrors").Array(), "0").Document(), "errmsg"))
	}
	w.reported, w.unverified = true, w.unverified && !asked.waits
	return s.confirmed()
}

func timedOut(concernError []byte) bool {
	return bsonwalk.Lookup(bsonwalk.Lookup(concernError, "errInfo").Document(), "wtimeout").True()
}

// reportedCounts returns the counts that getLastError reports: none once another request has come between.
func (w *lastWrite) reportedCounts() []byte {
	if w == nil || !w.fresh {
		return noCounts
	}
	return w.counts
}

func (s *Session) lastError(fields ...[]byte) []byte {
	return command.Success(append(fields, number("connectionId", int64(s.ConnectionID)))...)
}

func (s *Session) confirmed() []byte { return s.lastError(s.last.reportedCounts(), null("err")) }

// refused reports a write concern that cannot be met. Some drivers look only at ok and some only at err.
func (s *Session) refused(fault []byte) []byte {
	return document(s.last.reportedCounts(), text("err", stringAt(fault, "errmsg")), only(fault, "errmsg", "code", "codeName"),
		number("connectionId", int64(s.ConnectionID)), bsoncore.AppendDoubleElement(nil, "ok", 0))
}

func (s *Session) unconfirmed(cause string) []byte {
	w := s.last
	w.reported, w.unverified, w.maybeLost = true, false, false
	fault := document(unknownOutcome(cause).fault)
	return s.refused(document(text("errmsg", stringAt(fault, "err")), fieldsOf(fault)))
}
