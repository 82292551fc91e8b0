package merge

import (
	"bytes"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/opmsg"
)

func doc(pairs ...any) []byte {
	var d bson.D
	for i := 0; i < len(pairs); i += 2 {
		value := pairs[i+1]
		if inner, isDocument := value.([]byte); isDocument {
			value = bson.Raw(inner)
		}
		d = append(d, bson.E{Key: pairs[i].(string), Value: value})
	}
	data, err := bson.Marshal(append(bson.D{}, d...))
	if err != nil {
		panic(err)
	}
	return data
}

func examine(t *testing.T, kind Kind, pairs ...any) (template []byte, p Part, ok bool) {
	var r command.Request
	if err := r.Parse(opmsg.AppendMsg(nil, 0, 0, 0, doc(append(pairs, "$db", "d")...))); err != nil {
		t.Fatal(err)
	}
	return Examine(kind, &r, nil)
}

func findOne(id any, more ...any) []any {
	return append([]any{"find", "c", "filter", doc("_id", id), "limit", 1}, more...)
}

func TestOnlyARequestWhoseEveryFieldIsKnownIsMerged(t *testing.T) {
	for _, test := range []struct {
		kind    Kind
		request []any
		merged  bool
	}{
		{Reads, findOne(1, "singleBatch", true, "maxTimeMS", 5), true},
		{Reads, findOne(doc("a", "x"), "projection", doc("v", 1), "readConcern", doc("level", "majority")), true},
		{Reads, []any{"find", "c", "filter", doc("_id", 1)}, false},
		{Reads, []any{"find", "c", "filter", doc("_id", 1, "v", 1), "limit", 1}, false},
		{Reads, []any{"find", "system.views", "filter", doc("_id", 1), "limit", 1}, false},
		{Reads, findOne(nil), false},
		{Reads, findOne(bson.Regex{Pattern: "a"}), false},
		{Reads, findOne(doc("$gt", 1)), false},
		{Reads, findOne(1, "limit", 1), false},
		{Reads, findOne(1, "comment", "x"), false},
		{Reads, findOne(1, "collation", doc("locale", "en")), false},
		{Reads, findOne(1, "projection", doc("_id.a", 0)), false},
		{Reads, findOne(1, "projection", doc("v", "$w")), false},
		{Reads, findOne(1, "readConcern", doc("level", "linearizable")), false},
		{Reads, findOne(1, "readConcern", doc("afterClusterTime", bson.Timestamp{T: 1})), false},
		{Inserts, []any{"insert", "c", "documents", bson.A{bson.D{}}, "ordered", true, "writeConcern", doc("w", "majority")}, true},
		{Inserts, []any{"insert", "c", "documents", bson.A{bson.D{}, bson.D{}}}, false},
		{Inserts, []any{"insert", "c", "documents", bson.A{}}, false},
		{Inserts, []any{"insert", "c", "documents", bson.A{bson.D{}}, "maxTimeMS", 120}, false},
		{Inserts, []any{"insert", "c", "documents", bson.A{bson.D{}}, "txnNumber", int64(1)}, false},
		{Inserts, []any{"insert", "c", "documents", bson.A{bson.M{"pad": make([]int, maxRequest)}}}, false},
	} {
		if _, _, merged := examine(t, test.kind, test.request...); merged != test.merged {
			t.Errorf("%.200v is merged: %v", bson.Raw(doc(test.request...)), merged)
		}
	}
}

func TestRequestsShareATemplateOnlyIfTheirOptionsAreTheSame(t *testing.T) {
	plain, _, _ := examine(t, Reads, findOne(1)...)
	same, _, _ := examine(t, Reads, findOne("a", "maxTimeMS", 5, "singleBatch", true)...)
	projected, _, _ := examine(t, Reads, findOne(1, "projection", doc("v", 1))...)
	if !bytes.Equal(plain, same) || bytes.Equal(plain, projected) {
		t.Errorf("the templates are %q, %q and %q", plain, same, projected)
	}
}

func TestAMissIsSureOnlyIfNoDocumentCouldBeItsOwn(t *testing.T) {
	for name, test := range map[string]struct {
		asked, found []any // the first that is asked for is missing
		cursor       int64
		sure         bool
	}{
		"nothing was found":           {[]any{"a", "b"}, nil, 0, true},
		"others of the same type":     {[]any{1, 2}, []any{2}, 0, true},
		"others of an unrelated type": {[]any{"a", 2}, []any{2}, 0, true},
		"an equal number":             {[]any{1, 1.0}, []any{1.0}, 0, false},
		"a string under a collation":  {[]any{"a", "A"}, []any{"A"}, 0, false},
		"one that nobody asked for":   {[]any{true, 2}, []any{3}, 0, false},
		"some were left out":          {[]any{1, 2}, []any{2}, 7, false},
	} {
		documents := bson.A{}
		for _, id := range test.found {
			documents = append(documents, bson.M{"_id": id})
		}
		var f Found
		if !f.Read(command.ReplyOf(doc("cursor", doc("firstBatch", documents, "id", test.cursor, "ns", "d.c"), "ok", 1)), len(test.asked)) {
			t.Fatalf("%s: the reply is of no use", name)
		}
		var parts []Part
		for _, id := range test.asked {
			_, p, _ := examine(t, Reads, findOne(id)...)
			f.Ask(&p)
			parts = append(parts, p)
		}
		if document, sure := f.Answer(&parts[0]); document != nil || sure != test.sure {
			t.Errorf("%s: got %v; sure: %v", name, document, sure)
		}
	}
}

func TestEachInsertGetsItsOwnErrorAndTheCommonWriteConcernError(t *testing.T) {
	late := doc("code", 64, "errmsg", "timed out")
	failure := func(index, code int, message string) bson.A {
		return bson.A{bson.Raw(doc("index", index, "code", code, "errmsg", message))}
	}
	result, whole := ReadInserted(command.ReplyOf(doc("n", 2, "writeErrors", failure(1, 11000, "twice"), "writeConcernError", late, "ok", 1)), 3)
	stored := doc("n", 1, "writeConcernError", late, "ok", 1)
	for i, want := range [][]byte{stored, doc("n", 0, "writeErrors", failure(0, 11000, "twice"), "writeConcernError", late, "ok", 1), stored} {
		if got := result.Reply(i); !whole || !bytes.Equal(got, want) {
			t.Errorf("insert %d gets %v; the result is whole: %v", i, bson.Raw(got), whole)
		}
	}
	for _, partial := range [][]byte{doc("n", 2, "ok", 1), doc("n", 2, "writeErrors", failure(2, 50, "expired"), "ok", 1), doc("n", 2, "writeErrors", failure(2, 11000, ""), "ok", 1)} {
		if _, whole := ReadInserted(command.ReplyOf(partial), 3); whole {
			t.Errorf("%v is taken for a whole result", bson.Raw(partial))
		}
	}
}
