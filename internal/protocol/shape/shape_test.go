package shape

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"strings"
	"testing"
	"unicode/utf8"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/opmsg"
)

func encode(t testing.TB, json string) []byte {
	t.Helper()
	var doc bson.Raw
	if err := bson.UnmarshalExtJSON([]byte(json), false, &doc); err != nil {
		t.Fatal(json, err)
	}
	return doc
}

func of(t *testing.T, c *Cache, fields string, sequences ...opmsg.Sequence) *Shape {
	t.Helper()
	var r command.Request
	if err := r.Parse(opmsg.AppendMsg(nil, 0, 0, 0, encode(t, "{"+fields+`, "$db": "d"}`), sequences...)); err != nil {
		t.Fatal(err)
	}
	return c.Of(&r)
}

func TestAShapeHasStructureAndNoValue(t *testing.T) {
	for fields, want := range map[string]string{
		`"find": "c", "filter": {"a": "SECRET", "b": {"$in": [1, "SECRET"]}}, "sort": {"a": -1.0, "b": 1}, "limit": 5`:                                                 "find d.c filter {a: ?, b: {$in: ?}} sort {a: -1, b: 1}",
		`"find": "c", "filter": {"$or": [{"a": 1}, {"a": 2}, {"b": {"SECRET": 1}}]}, "comment": "SECRET"`:                                                              "find d.c filter {$or: [{a: ?}, {b: ?}]}",
		`"count": "c", "query": {"a": {"$elemMatch": {"b": {"$not": {"$gt": 1}}}}, "c": [{"SECRET": 1}]}`:                                                              "count d.c query {a: {$elemMatch: {b: {$not: {$gt: ?}}}}, c: ?}",
		`"find": "c", "filter": {"$where": "SECRET", "$expr": {"$eq": ["$a", "$SECRET"]}}`:                                                                             "find d.c filter {$where: ?, $expr: {$eq: [?]}}",
		`"update": "c", "updates": [{"q": {"a": 1}, "u": {"$set": {"b": {"SECRET": 1}}}, "multi": true}]`:                                                              "update d.c updates [{q: {a: ?}, u: {$set: {b: ?}}}]",
		`"findandmodify": "c", "query": {}, "update": {"SECRET": 1}`:                                                                                                   "findAndModify d.c query {} update ?",
		`"findAndModify": "c", "update": [{"$set": {"a": {"$literal": {"SECRET": 1}}}}]`:                                                                               "findAndModify d.c update [{$set: {a: {$literal: ?}}}]",
		`"aggregate": "c", "pipeline": [{"$match": {"a": {"SECRET": 1}}}, {"$group": {"_id": "$a"}}, {"$limit": 3}]`:                                                   "aggregate d.c pipeline [{$match: {a: ?}}, {$group: {_id: ?}}, {$limit: ?}]",
		`"aggregate": 1, "pipeline": [{"$documents": [{"SECRET": 1}]}]`:                                                                                                "aggregate d pipeline [{$documents: ?}]",
		`"explain": {"find": "c", "filter": {"a": 1}}`:                                                                                                                 "explain d.c explain {filter: {a: ?}}",
		`"insert": "c", "documents": [{"SECRET": 1}]`:                                                                                                                  "insert d.c",
		`"createUser": "SECRET", "pwd": "SECRET"`:                                                                                                                      "createUser d",
		`"unheardOf": "SECRET", "filter": {"SECRET": 1}`:                                                                                                               "unheardOf d",
		`"bulkWrite": 1, "ops": [{"update": 0, "filter": {"a": 1}, "updateMods": {"SECRET": 1}}, {"insert": 0, "document": {"SECRET": 1}}], "nsInfo": [{"ns": "e.f"}]`: "bulkWrite e.f ops [{update: ?, filter: {a: ?}, updateMods: ?}, {}]",
	} {
		if got := of(t, new(Cache), fields).Text; got != want {
			t.Errorf("%s:\ngot  %s\nwant %s", fields, got, want)
		}
	}
}

func TestAnIDStaysWhatRulesHaveNamed(t *testing.T) {
	sum := sha256.Sum256([]byte("find d.c filter {a: ?}"))
	if got := of(t, new(Cache), `"find": "c", "filter": {"a": 1}`); got.ID != hex.EncodeToString(sum[:6]) || got.Namespace != "d.c" {
		t.Errorf("got %+v", got)
	}
}

func TestARequestKeepsItsNamespaceBesideAnotherWithItsText(t *testing.T) {
	var c Cache
	odd, plain := of(t, &c, `"find": "c filter {}"`), of(t, &c, `"find": "c", "filter": {}`)
	if odd.Text != plain.Text || odd.Namespace != "d.c filter {}" || plain.Namespace != "d.c" {
		t.Errorf("got %+v and %+v", odd, plain)
	}
}

func TestABatchHasOneShapeInEitherFormAndAtAnyLength(t *testing.T) {
	var c Cache
	const statement = `{"q": {"a": 1}, "limit": 1}`
	inBody := of(t, &c, `"delete": "c", "deletes": [`+statement+`]`)
	if long := of(t, &c, `"delete": "c"`, opmsg.Sequence{Name: []byte("deletes"), Documents: bytes.Repeat(encode(t, statement), 500)}); long != inBody {
		t.Errorf("got %+v and %+v", inBody, long)
	}
}

func TestShapesAndTheirCacheAreBounded(t *testing.T) {
	var c Cache
	for i := range 2 * maxCached {
		s := of(t, &c, fmt.Sprintf(`"find": "c", "filter": {"%d%s": 1}`, i, strings.Repeat("é", 2000)))
		if len(s.Text) > maxText+4 || !utf8.ValidString(s.Text) || len(c.shapes) > maxCached {
			t.Fatalf("%d shapes, and a text of %d bytes", len(c.shapes), len(s.Text))
		}
	}
}
