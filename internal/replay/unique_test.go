package replay

import "testing"

func TestAReplayCommitsOnlyIfItCannotHaveAddedAUniqueKey(t *testing.T) {
	const (
		unique = "{'key': {'_id': 1}}, {'key': {'v': 1}}, {'key': {'a': 1, 'u.x': 1}, 'unique': true}"
		update = "'update': 'c', 'updates': [{'u': {'$inc': {'v': 1}}}, "
	)
	for _, c := range []struct {
		statement, indexes string
		want               Result
	}{
		{"'insert': 'c', 'documents': [{}]", "{'key': {'_id': 1}}, {'key': {'u': 1}}", Replayed},
		{"'insert': 'c', 'documents': [{}]", "{'key': {'_id': 1}, 'unique': true, 'clustered': true}", Replayed},
		{"'insert': 'c', 'documents': [{}]", unique, UniqueIndex},
		{"'insert': 'c', 'documents': [{}]", "{'key': {'u': 1}, 'prepareUnique': true}", UniqueIndex},
		{"'find': 'c'", unique, ""},
		{"'delete': 'c', 'deletes': [{}]", unique, ""},
		{"'findAndModify': 'c', 'remove': true", unique, ""},
		{"'findAndModify': 'c', 'update': {'$set': {'v': 1}}", unique, Replayed},
		{"'findAndModify': 'c', 'update': {'$set': {'v': 1}}, 'upsert': true", unique, UniqueIndex},
		{update + "{'u': {'$set': {'w.u': 1}}}]", unique, Replayed},
		{update + "{'u': {'$set': {'w': 1}}}]", "{'key': {'u': 1}, 'unique': true, 'partialFilterExpression': {'w': 1}}", UniqueIndex},
		{update + "{'u': {'$unset': {'u.x.y': 1}}}]", unique, UniqueIndex},
		{update + "{'u': {'$rename': {'w': 'u'}}}]", unique, UniqueIndex},
		{update + "{'u': {'w': 1}}]", unique, UniqueIndex},
		{update + "{'u': {}}]", unique, UniqueIndex},
		{update + "{'u': [{'$set': {'w': 1}}]}]", unique, UniqueIndex},
		{update + "{'u': {'$set': {'w': 1}}, 'upsert': true}]", unique, UniqueIndex},
		{"'bulkWrite': 1, 'nsInfo': [{'ns': 'd.c'}], 'ops': [{'insert': 0}]", unique, UniqueIndex},
	} {
		var changes Changes
		var got Result
		r, _ := request("{" + c.statement + ", '$db': 'd'}")
		if changes.Add(r); changes.Any() {
			check, _ := CheckIndexes(&changes, second)
			check.Continue(from(second, "{'ok': 1, 'cursor': {'id': 0, 'firstBatch': ["+c.indexes+"]}}"))
			got = check.Result
		}
		if got != c.want {
			t.Errorf("%s with %s: got %q, want %q", c.statement, c.indexes, got, c.want)
		}
	}
}

func TestIndexesThatCannotBeListedStopTheCommit(t *testing.T) {
	for reply, want := range map[string]Result{"{'ok': 0, 'code': 26}": Replayed, "{'ok': 0, 'code': 13}": UnknownCollection, cutOff: Interrupted} {
		_, message := request("{'insert': 'c', '$db': 'd'}")
		check, _ := CheckIndexes(ChangesOf([]Statement{{message: message}}), second)
		if check.Continue(from(second, reply)); check.Result != want {
			t.Errorf("%s: got %q", reply, check.Result)
		}
	}
}
