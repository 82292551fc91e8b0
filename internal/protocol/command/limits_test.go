package command

import (
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/mongoroute/mongoroute/opmsg"
)

func TestARequestPassesAtEachLimitAndIsRefusedBeyondIt(t *testing.T) {
	list := func(n int, item any) bson.A { return slices.Repeat(bson.A{item}, n) }
	of := func(name string, argument any, key string, value any) bson.D {
		return bson.D{{Key: name, Value: argument}, {Key: key, Value: value}}
	}
	text := func(key string, n int) bson.D { return bson.D{{Key: key, Value: strings.Repeat("x", n)}} }
	const aroundText = 13 // the bytes of {x: ""}
	for _, c := range []struct {
		names string
		limit int
		body  func(n int) bson.D
	}{
		{"$readPreference", 16_384, func(n int) bson.D { return of("find", "c", "$readPreference", text("x", n-aroundText)) }},
		{"killCursors", 30_000, func(n int) bson.D { return of("killCursors", "c", "cursors", list(n, int64(1))) }},
		{"releaseMemory", 30_000, func(n int) bson.D { return of("releaseMemory", list(n, int64(1)), "$db", "d") }},
		{"killSessions", 10_000, func(n int) bson.D { return of("killSessions", list(n, bson.D{}), "$db", "d") }},
		{"killAllSessionsByPattern", 10_000, func(n int) bson.D { return of("killAllSessionsByPattern", list(n, bson.D{}), "$db", "d") }},
		{"compression", 64, func(n int) bson.D { return of("isMaster", 1, "compression", list(n, "zlib")) }},
		{"ops", 200_000, func(n int) bson.D { return of("bulkWrite", 1, "ops", list(n, bson.D{})) }},
		{"nsInfo", 200_000, func(n int) bson.D { return of("bulkWrite", 1, "nsInfo", list(n, bson.D{})) }},
		{"namespace", 1024, func(n int) bson.D { return of("bulkWrite", 1, "nsInfo", list(1, text("ns", n))) }},
		{"database", 1024, func(n int) bson.D { return of("find", "c", "$db", strings.Repeat("x", n)) }},
		{"collection", 1024, func(n int) bson.D { return of("getMore", int64(1), "collection", strings.Repeat("x", n)) }},
		{"fields", 10_000, func(n int) bson.D { return slices.Repeat(text("ping", 0), n) }},
	} {
		for _, n := range []int{c.limit, c.limit + 1} {
			body, _ := bson.Marshal(c.body(n))
			var r Request
			err := r.Parse(opmsg.AppendMsg(nil, 0, 0, 0, body))
			if err == nil {
				err = r.Excess()
			}
			if (err != nil) != (n > c.limit) || err != nil && !strings.Contains(err.Message, c.names) {
				t.Errorf("%s, with %d: %v", c.names, n, err)
			}
		}
	}
}

func TestAnErrorThatQuotesALongTextKeepsItsStartAndItsEnd(t *testing.T) {
	long := "start " + strings.Repeat("é", 1<<20)
	for _, e := range []*Error{Errorf(BadValue, "%s; %s", long, NotRun), Failed(BadValue, long, NotRun), {Message: long + NotRun}} {
		said := bsoncore.Document(e.Document()).Lookup("errmsg").StringValue()
		if len(said) > 8<<10 || len(e.Cause) > 8<<10 || !utf8.ValidString(said) || !strings.Contains(said, "start") || !strings.HasSuffix(said, NotRun) {
			t.Errorf("%d bytes, and a cause of %d: %.40s", len(said), len(e.Cause), said)
		}
		if old := e.ReplyTo(opmsg.Header{OpCode: opmsg.OpQuery}); len(old) > 17<<10 {
			t.Errorf("an OP_REPLY of %d bytes", len(old))
		}
	}
}
