package cluster

import (
	"unique"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/internal/protocol/hello"
	"github.com/mongoroute/mongoroute/internal/route"
	"github.com/mongoroute/mongoroute/internal/session"
	"github.com/mongoroute/mongoroute/opmsg"
)

// This file gives a rig transactions and cursors, by the events that the request path would report.

// serve takes a client's command to a member, and its reply back.
func (r *rig) serve(server string, request bson.D, reply bson.M) *session.Work {
	r.Helper()
	v, message := r.View(), opmsg.AppendMsg(nil, 1, 0, 0, marshal(append(request, bson.E{Key: "$db", Value: "db"})))
	var cmd command.Request
	if err := cmd.Parse(message); err != nil {
		r.Fatal(err)
	}
	w, history := new(session.Work), route.History{Class: route.Classify(&cmd)}
	w.Begin(&session.Cluster{Tables: v.Deployment.Memory.Sessions, Servers: v.Description, Settings: &v.Config.Replay, Now: r.now},
		session.Request{Client: session.Client{User: r.Anonymous, Metadata: unique.Make(hello.Client{})}, Serial: uint64(cmd.Session[0]),
			Arrived: r.now(), Command: &cmd, Message: &message, History: &history, FromClient: true})
	member, _ := v.Description.Server(server)
	w.Admit()
	w.Sending(member, r.now(), new(command.Edits))
	w.Replied(session.Reply{Reply: command.ReplyOf(marshal(reply)), From: member})
	w.Left(false)
	return w
}

func lsid(id byte) bson.M {
	return bson.M{"id": bson.Binary{Subtype: bson.TypeBinaryUUID, Data: []byte{0: id, 15: 0}}}
}

// inTransaction runs a command on a:1, in the one transaction of a session. That has the session's id as its own.
func (r *rig) inTransaction(id byte, name string, more ...bson.E) *session.Transaction {
	request := bson.D{{Key: name, Value: "c"}, {Key: "lsid", Value: lsid(id)}, {Key: "txnNumber", Value: int64(1)}, {Key: "autocommit", Value: false}}
	return r.serve("a:1", append(request, more...), bson.M{"ok": 1}).Transaction()
}

func (r *rig) beginTransaction(id byte) *session.Transaction {
	return r.inTransaction(id, "insert", bson.E{Key: "startTransaction", Value: true})
}

func cursorReply(id int64, batch ...any) bson.M {
	return bson.M{"ok": 1, "cursor": bson.M{"id": id, "ns": "db.c", "firstBatch": append(bson.A{}, batch...)}}
}

// openCursor returns what closes it.
func (r *rig) openCursor(server string) (closeIt func()) {
	r.serve(server, bson.D{{Key: "find", Value: "c"}}, cursorReply(7))
	return func() { r.View().Deployment.Memory.Sessions.CursorGone(7, 7) }
}
