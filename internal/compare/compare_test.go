package compare

import (
	"context"
	"fmt"
	"slices"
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
		if Covers(requestOf(t, fields)) != want {
			t.Errorf("%s: covered: %v", fields, !want)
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
	pipeline := func(stages string) string { return `"aggregate": "c", "pipeline": [` + stages + `]` }
	for _, test := range []struct{ query, has, is string }{
		{`"find": "c", "sort": {"a": -1}`, `"sort":{"a":-1,"_id":1}`, "sorted"},
		{`"find": "c", "limit": 1`, `"sort":{"_id":1}`, ""},
		{`"find": "c", "sort": {"$natural": -1}, "limit": 1`, `"sort":{"$natural":-1}`, "sorted tied arbitrary"},
		{`"find": "c", "filter": {"p": {"$near": [0, 0]}}, "limit": 1`, `"limit":1,"batchSize"`, "sorted tied arbitrary"},
		{`"distinct": "c", "key": "a", "collation": {}`, `"key":"a"`, "arbitrary"},
		{pipeline(`{"$limit": 2}`), `[{"$sort":{"_id":1}},{"$limit":2}]`, ""},
		{pipeline(`{"$group": {"_id": "$a"}}, {"$sort": {"n": 1}}, {"$limit": 2}`), `{"$sort":{"n":1,"_id":1}}`, "sorted"},
		{pipeline(`{"$unwind": "$a"}, {"$sort": {"n": 1}}, {"$limit": 2}`), `{"$sort":{"n":1,"_id":1}}`, "sorted tied arbitrary"},
		{pipeline(`{"$project": {"_id": 0}}, {"$sort": {"n": 1}}`), `{"$sort":{"n":1,"_id":1}}`, "sorted tied"},
		{pipeline(`{"$sortByCount": "$a"}, {"$limit": 1}`), `{"$sort":{"count":-1,"_id":1}},{"$limit":1}`, "sorted"},
		{pipeline(`{"$geoNear": {}}, {"$limit": 1}`), `[{"$geoNear":{}},{"$limit":1}]`, "sorted tied arbitrary"},
		{pipeline(`{"$group": {"l": {"$push": "$a"}}}`), `[{"$group"`, ""},
		{pipeline(`{"$group": {"l": {"$push": "$a"}}}, {"$set": {"l": {"$slice": []}}}`), `[{"$sort":{"_id":1}},{"$group"`, ""},
		{pipeline(`{"$group": {"l": {"$addToSet": "$a"}}}, {"$set": {"l": {"$slice": []}}}`), `[{"$group"`, "arbitrary"},
		{pipeline(`{"$bucket": {"output": {"a": {"$first": "$a"}}}}`), `[{"$sort":{"_id":1}},{"$bucket"`, ""},
		{pipeline(`{"$group": {"a": {"$top": {}}}}`), `[{"$group"`, "arbitrary"},
	} {
		q, is := newQuery(sampleOf(t, test.query)).withoutTies(), ""
		for i, set := range []bool{q.sorted, q.sorted && q.tied, q.arbitrary} {
			if set {
				is += []string{"sorted ", "tied ", "arbitrary "}[i]
			}
		}
		if !strings.Contains(plain(q.read()), test.has) || strings.TrimSpace(is) != test.is {
			t.Errorf("%s becomes %s, which is %q", test.query, plain(q.read()), is)
		}
	}
}

func TestANameThatWasMadeFromAValueIsHidden(t *testing.T) {
	q := newQuery(sampleOf(t, `"aggregate": "c", "pipeline": [{"$project": {"m": {"$arrayToObject": "$pairs"}}}]`))
	got := q.describe(resultFor(t, q, `{"m": {"SECRET": 1}}`), resultFor(t, q, `{"m": {"SECRET": null}}`))
	if want := "[{m.* 32-bit integer null}]"; fmt.Sprint(got.Fields) != want {
		t.Errorf("got %v", got.Fields)
	}
}

func TestAFetchThatIsStoppedKillsItsCursor(t *testing.T) {
	ctx, stop := context.WithCancel(t.Context())
	var sent []string
	run := func(ctx context.Context, body []byte) ([]byte, time.Duration, error) {
		stop()
		sent = append(sent, bson.Raw(body).Index(0).Key())
		return parse(t, `{"cursor": {"id": {"$numberLong": "7"}, "ns": "d.c", "firstBatch": []}, "ok": 1}`), 0, ctx.Err()
	}
	if _, err := newQuery(sampleOf(t, `"find": "c"`)).fetch(ctx, run, nil); err == nil || fmt.Sprint(sent) != "[find killCursors]" {
		t.Errorf("it has sent %v, and returned %v", sent, err)
	}
}

func requestOf(t *testing.T, fields string) *command.Request {
	r := new(command.Request)
	if err := r.Parse(sampleOf(t, fields).Message); err != nil {
		t.Fatal(err)
	}
	return r
}

func TestAValueOfAnotherTypeMakesARequestRare(t *testing.T) {
	for _, form := range []string{`"find": "c", "filter": {"a": %s, "b": %s}`, `"delete": "c", "deletes": [{"q": {"a": {"$in": [1, %s]}, "b": %s}}]`} {
		var s Sampler
		c, got := new(Comparison), ""
		for i, values := range append(slices.Repeat([][]any{{"1", "2"}}, rareCount), []any{"3", "4"}, []any{"null", "4"}, []any{"3", "null"}, []any{"null", "5"}) {
			if _, rare := s.Takes(c, requestOf(t, fmt.Sprintf(form, values...)), "id", 0, 0); i >= rareCount {
				got += fmt.Sprint(rare, " ")
			}
		}
		if got != "false true true false " {
			t.Errorf("%s: rare: %s", form, got)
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
	c, r, taken := new(Comparison), requestOf(t, `"find": "c"`), 0
	for i := range 10_000 {
		if takes, _ := s.Takes(c, r, "common", 0.1, time.Duration(i)*50*time.Millisecond); takes {
			taken++
		}
	}
	if takes, rare := s.Takes(c, r, "nightly", 0, 500*time.Second); !takes || !rare || taken < 800 || taken > 1200 {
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
