package legacy

import (
	"encoding/binary"
	"slices"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/mongoroute/mongoroute/internal/protocol/script"
	"github.com/mongoroute/mongoroute/opmsg"
	"github.com/mongoroute/mongoroute/sdam"
)

const (
	firstElection  = `"electionId": {"$oid": "7fffffff0000000000000001"}`
	secondElection = `"electionId": {"$oid": "7fffffff0000000000000002"}`
	written        = `{"n": 1, ` + firstElection + `, "ok": 1}`
)

// fixture plays the proxy and the server for one Session. Documents are written in extended JSON.
type fixture struct {
	*testing.T
	Session
	step     Step
	topology sdam.Description
	cursors  map[int64]cursor
	primary  bool // the proxy presents itself as one
}

func newFixture(t *testing.T, server sdam.ServerType) *fixture {
	r := &fixture{T: t, cursors: map[int64]cursor{}}
	r.Host, r.topology.Servers = r, []sdam.Server{{Type: server}}
	if server == sdam.RSPrimary {
		r.topology.SetName = "rs"
		r.topology.Servers[0].ElectionID = electionOf(r.doc(written))
	}
	return r
}

func (r *fixture) Topology() *sdam.Description { return &r.topology }

func (r *fixture) PresentsAsPrimary() bool { return r.primary }

func (r *fixture) Cursor(id int64) (string, int32) {
	return r.cursors[id].namespace, r.cursors[id].position
}

func (r *fixture) NoteCursor(id int64, namespace string, position int32) {
	r.cursors[id] = cursor{namespace: namespace, position: position}
}

func (r *fixture) doc(json string) []byte {
	r.Helper()
	var raw bson.Raw
	if err := bson.UnmarshalExtJSON([]byte(json), false, &raw); err != nil {
		r.Fatalf("%s: %v", json, err)
	}
	return raw
}

func word(n int) []byte { return binary.LittleEndian.AppendUint32(nil, uint32(n)) }

func id(n int64) []byte { return binary.LittleEndian.AppendUint64(nil, uint64(n)) }

func frame(op opmsg.OpCode, parts ...[]byte) []byte {
	payload := slices.Concat(parts...)
	return slices.Concat(word(opmsg.HeaderSize+len(payload)), word(7), word(0), word(int(op)), payload)
}

var namespace = []byte("db.c\x00")

// begin wipes the message afterwards, as the proxy's reuse of its buffer would.
func (r *fixture) begin(message []byte) *fixture {
	r.step = r.Begin(message)
	clear(message)
	return r
}

func (r *fixture) answer(json string) *fixture {
	body := r.doc(json)
	r.step = r.Continue(script.Result{Body: body})
	clear(body)
	return r
}

func (r *fixture) ask(q opmsg.Query, json string) *fixture {
	if q.Query = r.doc(json); q.Namespace == nil {
		q.Namespace = []byte("db.c")
	}
	return r.begin(opmsg.AppendQuery(nil, 7, q))
}

func (r *fixture) run(json string) *fixture {
	return r.ask(opmsg.Query{Namespace: []byte("db.$cmd"), NumberToReturn: -1}, json)
}

func (r *fixture) insertOne() *fixture {
	return r.begin(frame(opmsg.OpInsert, word(0), namespace, r.doc(`{"_id": 1}`)))
}

// sent returns the step's command, with its document sequence as a last field.
func (r *fixture) sent() []byte {
	r.Helper()
	if len(r.step.Commands) != 1 {
		r.Fatalf("%d commands; the reply is %q", len(r.step.Commands), r.step.Reply)
	}
	m, err := opmsg.ParseMsg(r.step.Commands[0].Message)
	if err != nil {
		r.Fatal(err)
	}
	fields := slices.Clone(fieldsOf(m.Body))
	for s := range m.Sequences() {
		var docs [][]byte
		for doc := range s.Documents.All() {
			docs = append(docs, doc)
		}
		fields = append(fields, array(string(s.Name), docs...)...)
	}
	return document(fields)
}

func (r *fixture) same(got []byte, json string) {
	r.Helper()
	relaxed := func(doc []byte) string {
		text, err := bson.MarshalExtJSON(bson.Raw(doc), false, false)
		if err != nil {
			r.Fatal(err)
		}
		return string(text)
	}
	if got, want := relaxed(got), relaxed(r.doc(json)); got != want {
		r.Fatalf("\n got %s\nwant %s", got, want)
	}
}

func (r *fixture) sends(json string) *fixture {
	r.Helper()
	r.same(r.sent(), json)
	return r
}

func (r *fixture) replied() opmsg.Reply {
	r.Helper()
	reply, err := opmsg.ParseReply(r.step.Reply)
	if err != nil {
		r.Fatalf("no reply: %v", err)
	}
	return reply
}

// result returns the one document of a last reply.
func (r *fixture) result() []byte {
	r.Helper()
	if r.step.Commands != nil {
		r.Fatalf("it goes on with %s", bson.Raw(r.sent()))
	}
	return r.replied().Documents
}

func want[T comparable](r *fixture, what string, got, want T) {
	r.Helper()
	if got != want {
		r.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func (*fixture) WithTimes(reply []byte) []byte { return reply }

func (*fixture) Note(string) {}
