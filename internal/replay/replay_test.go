package replay

import (
	"strings"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/internal/protocol/script"
	"github.com/mongoroute/mongoroute/opmsg"
)

var (
	first, second = Primary{"a", bson.ObjectID{11: 1}}, Primary{"b", bson.ObjectID{11: 2}}
)

// body reads a document in extended JSON, with single quotes.
func body(text string) []byte {
	var document bson.Raw
	if err := bson.UnmarshalExtJSON([]byte(strings.ReplaceAll(text, "'", `"`)), false, &document); err != nil {
		panic(err)
	}
	return document
}

func request(text string) (*command.Request, []byte) {
	r, message := new(command.Request), opmsg.AppendMsg(nil, 0, 0, 0, body(text))
	if err := r.Parse(message); err != nil {
		panic(err)
	}
	return r, message
}

// sent names a step's command, or says how the step ends its script.
func sent(step script.Step) string {
	switch {
	case step.Pass:
		return "pass"
	case step.Error != nil:
		return "error"
	case len(step.Commands) == 0:
		return "end"
	}
	msg, _ := opmsg.ParseMsg(step.Commands[0].Message)
	name := strings.TrimSuffix(msg.Body.Index(0).Key(), "Transaction")
	if w, _ := msg.Body.Lookup("writeConcern", "w").StringValueOK(); w != "" {
		name += "@" + w
	}
	if step.Commands[0].Majority {
		name += "@majority"
	}
	return name
}

// play answers a script's commands in turn, and returns all that it has sent.
func play(s script.Script, step script.Step, results ...script.Result) string {
	all := []string{sent(step)}
	for _, result := range results {
		all = append(all, sent(s.Continue(result)))
	}
	return strings.Join(all, " ")
}

func from(p Primary, text string) script.Result {
	return script.Result{Body: body(text), Server: p.Address, Election: p.Election}
}

func atMajority(r script.Result) script.Result {
	r.Majority = true
	return r
}

const (
	done      = "{'ok': 1, 'n': 1, 'nModified': 1}"
	noSuch    = "{'ok': 0, 'code': 251}"
	cutOff    = "{'ok': 0, 'code': 11602}"
	concernKO = "'writeConcernError': {'code': 64}"
)

func protected() Result { return "" }

func recorded(replies ...string) (statements []Statement) {
	for _, reply := range replies {
		r, message := request("{'find': 'c'}")
		statements = append(statements, NewStatement(r, message, command.ReplyOf(body(reply))))
	}
	return statements
}

func TestARerunGoesOnOnlyIfTheClientCouldNotTell(t *testing.T) {
	const told = "{'cursor': {'firstBatch': [{'a': 1}, {'a': 2}], 'id': 5}, 'ok': 1, 'operationTime': 1}"
	for reply, want := range map[string]Result{
		told: Replayed,
		"{'cursor': {'firstBatch': [{'a': 1}, {'a': 2}], 'id': 6}, 'ok': 1, 'operationTime': 2, 'electionId': 2}": Replayed,
		"{'cursor': {'firstBatch': [{'a': 2}, {'a': 1}], 'id': 6}, 'ok': 1}":                                      Changed,
		"{'cursor': {'firstBatch': [{'a': 1}, {'a': 2.0}], 'id': 6}, 'ok': 1}":                                    Changed,
		"{'cursor': {'firstBatch': [{'a': 1}, {'a': 2}], 'id': 0}, 'ok': 1}":                                      Changed,
		"{'cursor': {'firstBatch': [{'a': 1}, {'a': 2}], 'id': 6}, 'ok': 1, 'writeErrors': [{'code': 11000}]}":    Changed,
		"{'ok': 0, 'code': 112}": Changed,
		"{'ok': 0, 'code': 117}": Refused,
		"{'ok': 0, 'code': 239}": NoSnapshot,
		cutOff:                   Interrupted,
	} {
		rerun, step := NewRerun(Record{Statements: recorded(done, told)}, second, protected)
		got := play(rerun, step, from(second, done), from(second, reply))
		if got != "find find end" || rerun.Result != want || rerun.Taken != (want == Refused) {
			t.Errorf("%s: sent %s, and ended as %+v", reply, got, rerun)
		}
	}
}

func TestACommitFromAnotherInstanceCommitsNothing(t *testing.T) {
	const committed = "{'ok': 0, 'code': 256}"
	for _, c := range []struct {
		w, want string
		replies []string
	}{
		{"1", "abort error", []string{done}},
		{"1", "abort error", []string{noSuch}},
		{"1", "abort commit@majority pass", []string{committed, done}},
		{"1", "abort commit@majority error", []string{committed, noSuch}},
		{"1", "abort commit@majority error", []string{committed, "{'ok': 1, " + concernKO + "}"}},
		{"'everywhere'", "abort commit@majority commit@everywhere pass", []string{committed, done, done}},
	} {
		r, message := request("{'commitTransaction': 1, 'writeConcern': {'w': " + c.w + "}}")
		s, step := ForeignCommit(r, message, "")
		var results []script.Result
		for _, reply := range c.replies {
			results = append(results, from(first, reply))
		}
		if got := play(s, step, results...); got != c.want {
			t.Errorf("%v: sent %s, want %s", c.replies, got, c.want)
		}
	}
}

func TestSuchACommitGoesOnlyToThePrimaryThatHasCommitted(t *testing.T) {
	r, message := request("{'commitTransaction': 1}")
	s, _ := ForeignCommit(r, message, "")
	if c := s.Continue(from(first, "{'ok': 0, 'code': 256}")).Commands[0]; (Primary{c.Server, c.Election}) != first {
		t.Errorf("got %+v", c)
	}
}

func TestAWrappedWriteEndsOneWay(t *testing.T) {
	type results = []script.Result
	ok, lost := from(first, done), from(first, "{'ok': 0, 'code': 6}")
	lost.MayHaveRun = true
	unchanged := from(first, "{'ok': 1, 'n': 3, 'nModified': 0}")
	for name, c := range map[string]struct {
		timeLeft   time.Duration
		results    results
		sent, ends string
	}{
		"no fault":                     {0, results{ok, ok}, "update commit end", "answer"},
		"no change":                    {0, results{unchanged, ok, ok}, "update abort update end", "answer"},
		"no change, on a lost primary": {0, results{unchanged, ok, from(second, done)}, "update abort update end", "again"},
		"no change, and an election":   {0, results{unchanged, from(second, noSuch), ok}, "update abort abort end", "again"},
		"no change, and a kill":        {0, results{unchanged, from(first, noSuch), ok}, "update abort abort end", command.NotRun},
		"a write error":                {0, results{from(first, "{'ok': 1, 'writeErrors': [{'code': 11000}]}"), ok}, "update abort end", "refused"},
		"a conflict":                   {0, results{from(first, "{'ok': 0, 'code': 112}"), ok}, "update abort end", "refused"},
		"its own time bound":           {0, results{from(first, "{'ok': 0, 'code': 50}"), ok}, "update abort end", "too_slow"},
		"the client's":                 {time.Millisecond, results{from(first, "{'ok': 0, 'code': 50}"), ok}, "update abort end", command.NotRun},
		"a kill":                       {0, results{from(first, "{'ok': 0, 'code': 11601}"), ok}, "update abort end", command.NotRun},
		"results that do not fit":      {0, results{from(first, "{'ok': 1, 'cursor': {'id': 4}}"), ok}, "update abort end", "too_large"},
		"a lost statement":             {0, results{lost, ok}, "update abort end", "again"},
		"a lost primary":               {0, results{ok, from(second, noSuch), from(second, noSuch)}, "update commit commit@majority end", "again"},
		"a repeated commit":            {0, results{ok, atMajority(from(second, noSuch))}, "update commit end", "again"},
		"a killed session":             {0, results{ok, atMajority(from(first, noSuch))}, "update commit end", command.NotRun},
		"a commit in doubt":            {0, results{ok, lost, ok}, "update commit abort end", command.OutcomeUnknown},
		"a denial in doubt":            {0, results{ok, from(second, noSuch), lost, ok}, "update commit commit@majority abort end", command.OutcomeUnknown},
		"a wrong write concern":        {0, results{ok, from(first, "{'ok': 0, 'code': 9}"), ok, from(first, noSuch)}, "update commit abort commit@majority end", "refused"},
	} {
		r, message := request("{'update': 'c', 'updates': [{'multi': true}]}")
		w, step := Wrap(r, message, command.Number{Transaction: 1}, time.Second, func() time.Duration { return c.timeLeft })
		got, ends := play(w, step, c.results...), string(w.Plain)
		if w.Answer != nil {
			ends += "answer"
		}
		if w.Again {
			ends += "again"
		}
		if w.Error != nil {
			_, consequence, _ := strings.Cut(w.Error.Message, "; ")
			ends += consequence
		}
		if got != c.sent || ends != c.ends {
			t.Errorf("%s: sent %s, and ended with %q", name, got, ends)
		}
	}
}

func TestABatchCommitsOnlyIfEachStatementHasChangedItsDocument(t *testing.T) {
	for changed, want := range map[string]string{"2": "update commit end", "1": "update abort end"} {
		r, message := request("{'update': 'c', 'updates': [{'q': {'_id': 1}}, {'q': {'_id': 2}}]}")
		w, step := Wrap(r, message, command.Number{Transaction: 1}, time.Second, func() time.Duration { return 0 })
		got := play(w, step, from(first, "{'ok': 1, 'n': 2, 'nModified': "+changed+"}"), from(first, done))
		if got != want || (w.Plain == Unsuitable) != (changed == "1") {
			t.Errorf("%s changed: sent %s, and ended as %+v", changed, got, w)
		}
	}
}

func TestWhichWritesAreWrapped(t *testing.T) {
	const (
		many = "'update': 'c', '$db': 'd', 'updates': [{'multi': true}]"
		two  = "'update': 'c', '$db': 'd', 'updates': [{'q': {'_id': 1}}, "
		bulk = "'bulkWrite': 1, '$db': 'admin', 'ops': [{'insert': 0}, {'update': 0, 'filter': {'_id': 1}}]"
	)
	for fields, want := range map[string]bool{
		many: true,
		two + "{'q': {'_id': {'a': 1}, 'b': 2}}]":                                        true,
		two + "{'q': {'a': 1}}]":                                                         false,
		two + "{'q': {'_id': {'$gt': 1}}}]":                                              false,
		two + "{'q': {'_id': 'a'}, 'collation': {}}]":                                    false,
		two + "{'q': {'_id': {'$regularExpression': {'pattern': 'a', 'options': ''}}}}]": false,
		bulk:                                                           true,
		bulk + ", 'cursor': {'batchSize': 2}":                          true,
		bulk + ", 'cursor': {'batchSize': -1}":                         false,
		bulk + ", 'cursor': {'batchSize': 'x'}":                        false,
		bulk + ", 'cursor': 1":                                         false,
		many + ", 'cursor': {}":                                        false,
		many + ", 'maxTimeMS': 5000.0":                                 true,
		many + ", 'maxTimeMS': 5000.5":                                 false,
		many + ", 'maxTimeMS': -1":                                     false,
		many + ", 'maxTimeMS': 1e10":                                   false,
		many + ", 'maxTimeMS': '5'":                                    false,
		"'delete': 'c', '$db': 'd', 'deletes': [{'limit': 0}]":         true,
		"'update': 'c', '$db': 'd', 'updates': [{}]":                   false,
		"'update': 'c', '$db': 'd', 'updates': [{}, {'upsert': true}]": false,
		"'update': 'c', '$db': 'local', 'updates': [{'multi': true}]":  false,
		"'bulkWrite': 1, '$db': 'admin', 'ops': [{'upsert': true}]":    false,
		many + ", 'txnNumber': 1":                                      false,
		many + ", 'writeConcern': {'w': 0}":                            false,
		many + ", 'readConcern': {'level': 'snapshot'}":                false,
	} {
		if r, _ := request("{" + fields + "}"); (r.WritesMany() && r.Wrappable()) != want {
			t.Errorf("%s: want %v", fields, want)
		}
	}
}

func TestACursorGoesOnOnlyAfterTheSameDocumentsOfTheSameCollection(t *testing.T) {
	listed := func(uuid string) script.Result {
		return from(second, "{'ok': 1, 'cursor': {'id': 0, 'firstBatch': [{'info': {'uuid': {'$binary': {'base64': '"+uuid+"', 'subType': '00'}}}}]}}")
	}
	batch := func(id, documents string) script.Result {
		return from(second, "{'ok': 1, 'cursor': {'id': "+id+", 'nextBatch': ["+documents+"]}}")
	}
	opened, same := batch("7", ""), listed("AAAA")
	for name, c := range map[string]struct {
		results []script.Result
		sent    string
		want    Result
	}{
		"the same":           {[]script.Result{opened, same, batch("7", "{'a': 1}"), batch("7", "{'a': 2}")}, "find listCollections getMore getMore end", Replayed},
		"another order":      {[]script.Result{opened, same, batch("7", "{'a': 2}, {'a': 1}")}, "find listCollections getMore killCursors", Changed},
		"fewer":              {[]script.Result{opened, same, batch("0", "{'a': 1}")}, "find listCollections getMore end", Changed},
		"another collection": {[]script.Result{opened, listed("BBBB")}, "find listCollections killCursors", Changed},
		"a second failover":  {[]script.Result{opened, same, from(second, cutOff)}, "find listCollections getMore end", Interrupted},
		"out of time":        {[]script.Result{opened, same, {TimedOut: true, Body: body(cutOff)}}, "find listCollections getMore killCursors", TooSlow},
		"no right any more":  {[]script.Result{from(second, "{'ok': 0, 'code': 13}")}, "find end", Refused},
	} {
		query, _ := request("{'find': 'c', '$db': 'd'}")
		told := NewQuery(query, command.ReplyOf(batch("5", "{'a': 1}, {'a': 2}").Body))
		told.Collections, _ = NewLookUp(query, true).Take(same.Body)
		reopen, step := NewReopen(told, time.Second, protected)
		if got := play(reopen, step, c.results...); got != c.sent || reopen.Result != c.want {
			t.Errorf("%s: sent %s, and ended as %s", name, got, reopen.Result)
		}
	}
}

func TestACursorNeverGoesOnInOlderData(t *testing.T) {
	at := func(p Primary, seconds, id string) script.Result {
		return from(p, "{'ok': 1, 'cursor': {'id': "+id+", 'firstBatch': []}, 'operationTime': {'$timestamp': {'t': "+seconds+", 'i': 1}}}")
	}
	query, _ := request("{'find': 'c', '$db': 'd'}")
	told := NewQuery(query, command.ReplyOf(at(first, "5", "5").Body))
	told.Record(command.ReplyOf(at(first, "7", "5").Body))

	reopen, _ := NewReopen(told, time.Second, protected)
	kill, next := reopen.Continue(at(second, "6", "8")), reopen.Continue(from(second, done))
	if c := next.Commands[0]; sent(kill) != "killCursors" || sent(next) != "find" || len(c.Avoid) != 1 || c.Avoid[0] != second.Address {
		t.Errorf("a member that is behind the last batch: sent %s, and then %s as %+v", sent(kill), sent(next), c)
	}
	if got := sent(reopen.Continue(at(first, "7", "9"))); got != "listCollections" {
		t.Errorf("a member that has got as far: sent %s", got)
	}
	if got := sent(reopen.Continue(at(first, "6", "0"))); got != "killCursors" {
		t.Errorf("a member that has only heard of that time: sent %s", got)
	}

	reopen, step := NewReopen(told, time.Second, protected)
	var waited time.Duration
	for sent(step) == "find" {
		waited += step.Commands[0].Delay
		step = reopen.Continue(at(second, "6", "0"))
	}
	if reopen.Result != Behind || waited < time.Second {
		t.Errorf("no member gets as far: ended as %q after %v", reopen.Result, waited)
	}
}

func TestALookUpCoversAllThatAQueryReads(t *testing.T) {
	const collection = "{'info': {'uuid': {'$binary': {'base64': 'AAAA', 'subType': '00'}}}}"
	catalog := map[string]string{"c": collection, "joined": collection, "added": collection, "base": collection, "deep": collection,
		"view": "{'options': {'viewOn': 'base', 'pipeline': [{'$graphLookup': {'from': 'deep'}}]}}"}
	query, _ := request(`{'aggregate': 'c', '$db': 'd', 'pipeline': [{'$lookup': {'from': 'joined', 'pipeline': [{'$unionWith': 'view'}]}},
		{'$facet': {'a': [{'$unionWith': {'coll': 'added'}}]}}]}`)
	look := func(changed, to string) Collections {
		for l := NewLookUp(query, true); ; {
			name := bson.Raw(l.Command()).Lookup("filter", "name").StringValue()
			entry := catalog[name]
			if name == changed {
				entry = to
			}
			if found, done := l.Take(body("{'ok': 1, 'cursor': {'id': 0, 'firstBatch': [" + entry + "]}}")); done {
				return found
			}
		}
	}
	before := look("", "")
	if before == 0 || look("", "") != before {
		t.Fatalf("two looks found %d and %d", before, look("", ""))
	}
	for name := range catalog {
		if look(name, strings.Replace(collection, "AAAA", "BBBB", 1)) == before || look(name, "") == before {
			t.Errorf("%s can be replaced or dropped unnoticed", name)
		}
	}
}

func TestWhichCursorsAreKept(t *testing.T) {
	for fields, want := range map[string]bool{
		"'find': 'c'": true,
		"'aggregate': 'c', 'pipeline': [{'$match': {}}]":        true,
		"'find': 'c', 'tailable': true":                         false,
		"'find': 'c', 'autocommit': false":                      false,
		"'aggregate': 'c', 'pipeline': [{'$changeStream': {}}]": false,
		"'aggregate': 'c', 'pipeline': [{'$merge': 'd'}]":       false,
		"'aggregate': 1, 'pipeline': [{'$currentOp': {}}]":      false,
		"'listIndexes': 'c'":                                    false,
	} {
		if r, _ := request("{" + fields + "}"); SuitsCursor(r) != want {
			t.Errorf("%s: want %v", fields, want)
		}
	}
}
