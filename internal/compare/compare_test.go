package compare

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/internal/protocol/shape"
	"github.com/mongoroute/mongoroute/opmsg"
)

func parse(t *testing.T, text string) []byte {
	t.Helper()
	var d bson.Raw
	if err := bson.UnmarshalExtJSON([]byte(text), false, &d); err != nil {
		t.Fatal(text, err)
	}
	return d
}

func sampleOf(t *testing.T, fields string) *Sample {
	return &Sample{Shape: &shape.Shape{ID: "id"}, Message: opmsg.AppendMsg(nil, 0, 0, 0, parse(t, `{`+fields+`, "$db": "d"}`))}
}

func plain(document []byte) string {
	text, _ := bson.MarshalExtJSON(bson.Raw(document), false, false)
	return string(text)
}

func resultFor(t *testing.T, q *query, documents string) *result {
	r := &result{unlike: map[uint64]bool{}}
	r.take(q, command.ReplyOf(parse(t, `{"cursor": {"firstBatch": [`+documents+`]}, "ok": 1}`)))
	return r
}

func TestOnlyQueriesOnAnApplicationsCollectionsAreCovered(t *testing.T) {
	for fields, want := range map[string]bool{
		`"find": "c"`: true, `"count": "c"`: true, `"distinct": "c"`: true, `"aggregate": "c", "pipeline": []`: true, `"delete": "c"`: true,
		`"insert": "c"`: false, `"drop": "c"`: false, `"mapReduce": "c"`: false, `"find": "system.profile"`: false, `"find": "c", "tailable": true`: false,
		`"aggregate": "c", "pipeline": [{"$out": "x"}]`: false, `"aggregate": "c", "pipeline": [{"$match": {}}, {"$merge": "x"}]`: false,
		`"aggregate": "c", "pipeline": [{"$changeStream": {}}]`: false, `"aggregate": "c", "pipeline": [{"$indexStats": {}}]`: false,
	} {
		var r command.Request
		if err := r.Parse(sampleOf(t, fields).Message); err != nil || Covers(&r) != want {
			t.Errorf("%s: covered: %v, %v", fields, !want, err)
		}
	}
}

func TestACopyHasNothingOfItsClientAndCarriesItsShape(t *testing.T) {
	read := newQuery(sampleOf(t, `"find": "c", "filter": {"a": 1}, "lsid": {}, "txnNumber": 1, "autocommit": false, "comment": "own", "batchSize": 2`)).read()
	want := `{"find":"c","filter":{"a":1},"batchSize":1000,"comment":"id","maxTimeMS":10000,"$readPreference":{"mode":"primaryPreferred"},"$db":"d"}`
	if plain(read) != want {
		t.Errorf("a read is sent as %s", plain(read))
	}
	explain := plain(newQuery(sampleOf(t, `"delete": "c", "deletes": [{"q": {"a": 1}}, {"q": {"b": 1}}], "writeConcern": {}`)).explain())
	if !strings.HasPrefix(explain, `{"explain":{"delete":"c","deletes":[{"q":{"a":1}}]},"verbosity":"queryPlanner"`) {
		t.Errorf("a write is sent as %s", explain)
	}
}

func TestResultsAreTheSameUpToWhatAServerMayVary(t *testing.T) {
	const unsorted, sorted = `"find": "c"`, `"find": "c", "sort": {"a": 1}`
	for name, test := range map[string]struct {
		query, first, other string
		same                bool
	}{
		"another order":            {unsorted, `{"a": 1}, {"a": 2}`, `{"a": 2}, {"a": 1}`, true},
		"that, sorted":             {sorted, `{"a": 1}, {"a": 2}`, `{"a": 2}, {"a": 1}`, false},
		"one twice":                {unsorted, `{"a": 1}, {"a": 1}, {"a": 2}`, `{"a": 1}, {"a": 2}, {"a": 2}`, false},
		"fields in another order":  {unsorted, `{"a": 1, "b": 2}`, `{"b": 2, "a": 1}`, true},
		"values swapped":           {unsorted, `{"a": 1, "b": 2}`, `{"a": 2, "b": 1}`, false},
		"another type":             {unsorted, `{"a": 1}`, `{"a": 1.0}`, false},
		"a stored array's order":   {unsorted, `{"a": [1, 2]}`, `{"a": [2, 1]}`, false},
		"a set's order":            {`"aggregate": "c", "pipeline": [{"$group": {"a": {"$addToSet": "$a"}}}]`, `{"a": [1, 2]}`, `{"a": [2, 1]}`, true},
		"a sum's last digits":      {`"aggregate": "c", "pipeline": []`, `{"a": 0.6}`, `{"a": 0.6000000000000001}`, true},
		"another sum":              {`"aggregate": "c", "pipeline": []`, `{"a": 0.6}`, `{"a": 0.600001}`, false},
		"a group after the sort":   {`"aggregate": "c", "pipeline": [{"$sort": {"a": 1}}, {"$group": {}}]`, `{"a": 1}, {"a": 2}`, `{"a": 2}, {"a": 1}`, true},
		"a project after the sort": {`"aggregate": "c", "pipeline": [{"$sort": {"a": 1}}, {"$project": {}}]`, `{"a": 1}, {"a": 2}`, `{"a": 2}, {"a": 1}`, false},
		"too many":                 {unsorted, strings.Repeat(`{}, `, maxDocuments) + `{}`, strings.Repeat(`{}, `, maxDocuments) + `{}`, false},
	} {
		if q := newQuery(sampleOf(t, test.query)); q.same(resultFor(t, q, test.first), resultFor(t, q, test.other)) != test.same {
			t.Errorf("%s: the same: %v", name, !test.same)
		}
	}
}

func TestTiesAreBrokenByIDWhereThatGivesOneResult(t *testing.T) {
	for _, test := range []struct {
		query, has        string
		sorted, arbitrary bool
	}{
		{`"find": "c", "sort": {"a": -1}`, `"sort":{"a":-1,"_id":1}`, true, false},
		{`"find": "c", "limit": 1`, `"sort":{"_id":1}`, false, false},
		{`"aggregate": "c", "pipeline": [{"$limit": 2}]`, `[{"$sort":{"_id":1}},{"$limit":2}]`, false, false},
		{`"aggregate": "c", "pipeline": [{"$group": {"_id": "$a"}}, {"$sort": {"n": 1}}, {"$limit": 2}]`, `{"$sort":{"n":1,"_id":1}}`, true, false},
		{`"aggregate": "c", "pipeline": [{"$unwind": "$a"}, {"$sort": {"n": 1}}, {"$limit": 2}]`, `{"$sort":{"n":1,"_id":1}}`, false, true},
	} {
		q := newQuery(sampleOf(t, test.query)).withoutTies()
		if !strings.Contains(plain(q.read()), test.has) || q.sorted != test.sorted || q.arbitrary != test.arbitrary {
			t.Errorf("%s becomes %s, with %+v", test.query, plain(q.read()), q.rules)
		}
	}
}

func TestADifferenceHasPathsAndTypesAndNoValue(t *testing.T) {
	q := newQuery(sampleOf(t, `"find": "c"`))
	got := q.describe(resultFor(t, q, `{"_id": 1, "in": {"a": "SECRET", "b": 1}, "gone": 1}, {"_id": 2}`), resultFor(t, q, `{"_id": 1, "in": {"a": null, "b": 1}}`))
	if want := "&{2 1 false [{in.a string null} {gone 32-bit integer missing}]}"; fmt.Sprint(got) != want {
		t.Errorf("got %v", got)
	}
}

func TestARareShapeIsAlwaysTakenAndACommonOneAtItsShare(t *testing.T) {
	var s Sampler
	c, taken := new(Comparison), 0
	for i := range 10_000 {
		if takes, _ := s.Takes(c, "common", 0.1, time.Duration(i)*50*time.Millisecond); takes {
			taken++
		}
	}
	if takes, rare := s.Takes(c, "nightly", 0, 500*time.Second); !takes || !rare || taken < 800 || taken > 1200 {
		t.Errorf("%d common ones were taken; the rare one: %v", taken, takes)
	}
}

func TestWhatFindsNoRoomIsCountedAndRareOnesHaveTheirOwn(t *testing.T) {
	c := &Comparison{rare: make(chan *Sample, maxQueued), common: make(chan *Sample, maxQueued)}
	s := *sampleOf(t, `"find": "c"`)
	s.Reply = make([]byte, maxCopied)
	for range 1000 {
		c.Offer(s)
	}
	s.Rare = true
	c.Offer(s)
	if kept := len(c.common); c.queuedBytes.Load() > maxQueuedBytes || int(c.table.sum().Dropped) != 1000-kept || !c.next(t.Context()).Rare {
		t.Errorf("%d are kept, in %d bytes, and %d dropped", kept, c.queuedBytes.Load(), c.table.sum().Dropped)
	}
}

func TestAFullTableKeepsItsFindings(t *testing.T) {
	var shapes table
	shapes.record(&Sample{Shape: &shape.Shape{ID: "z"}}, &outcome{failed: 2})
	for i := range maxShapes + 10 {
		shapes.record(&Sample{Shape: &shape.Shape{ID: fmt.Sprint(i)}}, new(outcome))
	}
	if len(shapes.rows) != maxShapes || shapes.rows["z"] == nil || shapes.sum().Same != maxShapes+10 {
		t.Errorf("it has %d rows, and the totals %+v", len(shapes.rows), shapes.sum())
	}
}
