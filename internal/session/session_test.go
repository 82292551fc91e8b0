package session

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/mongoroute/mongoroute/internal/config"
	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/internal/replay"
	"github.com/mongoroute/mongoroute/internal/route"
	"github.com/mongoroute/mongoroute/opmsg"
	"github.com/mongoroute/mongoroute/sdam"
)

const (
	owner, stranger = 1, 2
	lsid            = "{'id': {'$binary': {'base64': 'AAAAAAAAAAAAAAAAAAAAAQ==', 'subType': '04'}}}"
	early           = "'$clusterTime': {'clusterTime': {'$timestamp': {'t': 1, 'i': 1}}}"
	done            = "{'ok': 1, " + early + "}"
)

// body reads a document in extended JSON, with single quotes.
func body(text string) []byte {
	var document bson.Raw
	if err := bson.UnmarshalExtJSON([]byte(strings.ReplaceAll(text, "'", `"`)), false, &document); err != nil {
		panic(err)
	}
	return document
}

// world is a replica set whose members a and b are the primary in the first term and in the second.
type world struct {
	Cluster
	a, b *sdam.Server
}

func newWorld(replays bool) *world {
	member := func(address string, term byte) sdam.Server {
		return sdam.Server{Address: address, Type: sdam.RSSecondary, ElectionID: bson.ObjectID{11: term}, MaxWireVersion: 25,
			OpTime: sdam.OpTime{Term: 1, Timestamp: bson.Timestamp{T: 9}}, Pool: sdam.PoolState{Ready: true}}
	}
	servers := []sdam.Server{member("a", 1), member("b", 2)}
	w := &world{a: &servers[0], b: &servers[1], Cluster: Cluster{
		Tables: NewTables(), Servers: &sdam.Description{Type: sdam.ReplicaSetWithPrimary, Servers: servers},
		Settings: &config.Replay{Transactions: replays, Cursors: replays, MaxTransactionBytes: 1 << 10, MaxBytes: 1 << 20, MaxTransactionAge: time.Hour},
		Terms:    new(replay.Terms), FormerStreams: new(route.FormerStreams),
		Excludes: func(string) bool { return false }, HasPeers: func() bool { return true }, Now: func() time.Duration { return time.Minute },
	}}
	w.Terms.Observe(w.b, time.Time{})
	return w
}

func (w *world) request(by uint64, fields string) *Work {
	cmd, message := new(command.Request), opmsg.AppendMsg(nil, 0, 0, 0, body("{"+fields+", '$db': 'd', 'lsid': "+lsid+"}"))
	if err := cmd.Parse(message); err != nil {
		panic(err)
	}
	work := new(Work)
	work.Begin(&w.Cluster, Request{Client: Client{Owner: by}, Arrived: w.Now(), Command: cmd, Message: &message,
		History: &route.History{Class: route.Classify(cmd)}, FromClient: true})
	return work
}

// admit takes the request's turn if it must.
func admit(work *Work) Verdict {
	v := work.Admit()
	if v.Action != Queue {
		return v
	}
	work.TookTurn()
	return work.Admit()
}

func replyFrom(server *sdam.Server, text string) Reply {
	return Reply{Reply: command.ReplyOf(body(text)), From: server, Outcome: route.Answered}
}

func (w *world) expire() {
	for range Sweeps {
		w.Tables.Expire(w.Now()+48*time.Hour, time.Minute, time.Minute)
	}
}

// effect names all that an event has done: the new state, the action, the chores, and whether the protection has ended.
func effect(before, after fmt.Stringer, v Verdict, unprotected bool) string {
	var words []string
	if after != before {
		words = append(words, after.String())
	}
	if v.Action != Proceed {
		words = append(words, v.Action.String())
	}
	for _, chore := range v.Chores {
		words = append(words, strings.ToLower(strings.TrimPrefix(fmt.Sprintf("%T", chore), "*session.")))
	}
	if unprotected {
		words = append(words, "unprotect")
	}
	return strings.Join(words, " + ")
}

// expected reads a table's row, such as "open, lost: ended + unprotect; *: refuse". An event does nothing in a state that is not there.
func expected(row string, state fmt.Stringer) string {
	for cell := range strings.SplitSeq(row, "; ") {
		states, effect, _ := strings.Cut(cell, ":")
		if states == "*" || strings.Contains(", "+states+",", ", "+state.String()+",") {
			return strings.TrimSpace(effect)
		}
	}
	return ""
}

func (w *world) keepsNothingOnceExpired(t *testing.T, after string) {
	t.Helper()
	w.expire()
	if kept := w.Tables.LoggedBytes(); kept != 0 {
		t.Errorf("%s: %d bytes are still counted", after, kept)
	}
}
