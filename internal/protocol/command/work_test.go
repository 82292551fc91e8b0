package command

import (
	"fmt"
	"testing"
	"time"
)

func TestOnlyWhatIsSurelyTheRequestsIsKilledOnAShard(t *testing.T) {
	const (
		ours, other, none = ConnectionPrefix + "a", ConnectionPrefix + "b", ""
		newer, older      = 10, 2000 // milliseconds, for a request that was sent a second ago
	)
	sessions := []string{"", "AQAAAAAAAAAAAAAAAAAAAA==", "AgAAAAAAAAAAAAAAAAAAAA=="}
	plain, inSession := Work{}, Work{Session: [16]byte{1}}
	numbered, getMore := Work{Session: [16]byte{1}, OwnSession: true}, Work{Session: [16]byte{1}, Kind: GetMore}
	for behaviour, c := range map[string]struct {
		work         Work
		op, name     string
		session, age int
		command      string
		want         Claim
	}{
		"its write":                              {plain, "update", ours, 0, newer, "q", Sure},
		"its write in a session":                 {inSession, "update", ours, 1, newer, "q", Sure},
		"another connection's write":             {plain, "update", other, 0, newer, "q", Foreign},
		"an earlier request's write":             {plain, "update", ours, 0, older, "q", Foreign},
		"another session's write":                {inSession, "update", ours, 2, newer, "q", Foreign},
		"the session's next request":             {inSession, "update", other, 1, newer, "q", Foreign},
		"a lost attempt in the proxy's session":  {numbered, "update", other, 1, older, "q", Sure},
		"a transaction that the mongos has made": {inSession, "update", none, 1, newer, "q", Possible},
		"a shard's own work":                     {plain, "update", none, 0, newer, "q", Foreign},
		"the abort that follows it":              {inSession, "command", ours, 1, newer, "abortTransaction", Possible},
		"its commit":                             {Work{Session: [16]byte{1}, Kind: Commit}, "command", ours, 1, newer, "commitTransaction", Possible},
		"its getMore":                            {getMore, "getmore", ours, 1, newer, "getMore", Possible},
		"a batch fetched ahead for it":           {getMore, "getmore", other, 1, older, "getMore", Possible},
		"a batch fetched ahead for another":      {plain, "getmore", ours, 0, older, "getMore", Foreign},
		"another session's cursor":               {plain, "getmore", ours, 2, newer, "getMore", Foreign},
		"a direct client's cursor":               {Work{Kind: GetMore}, "getmore", "node", 0, older, "getMore", Foreign},
	} {
		lsid := ""
		if c.session != 0 {
			lsid = fmt.Sprintf(`, "lsid": {"id": {"$binary": {"base64": %q, "subType": "04"}}}`, sessions[c.session])
		}
		operation := doc(t, fmt.Sprintf(`{"op": %q, "clientMetadata": {"platform": %q}, "microsecs_running": %d, "command": {%q: 1}%s}`,
			c.op, c.name, c.age*1000, c.command, lsid))
		c.work.Connection.Name = ours
		if got := c.work.Claim(operation, time.Second); got != c.want {
			t.Errorf("%s: got claim %d, want %d", behaviour, got, c.want)
		}
	}
}

func TestATransactionOfTheMongosIsTheRequestsOnlyUnderItsNumber(t *testing.T) {
	const id = `{"$binary": {"base64": "AQAAAAAAAAAAAAAAAAAAAA==", "subType": "04"}}`
	operation := doc(t, `{"op": "command", "microsecs_running": 5, "lsid": {"id": `+id+`, "txnNumber": 3, "txnUUID": `+id+`}}`)
	for behaviour, c := range map[string]struct {
		work Work
		want Claim
	}{
		"its number":      {Work{Kind: Write, Session: [16]byte{1}, Number: 3}, Sure},
		"another number":  {Work{Kind: Write, Session: [16]byte{1}, Number: 2}, Possible},
		"another session": {Work{Kind: Write, Session: [16]byte{2}, Number: 3}, Foreign},
		"no session":      {Work{Kind: Write}, Possible},
		"a read":          {Work{Kind: Read}, Foreign},
	} {
		c.work.Connection.Name = ConnectionPrefix
		if got := c.work.Claim(operation, time.Second); got != c.want {
			t.Errorf("%s: got claim %d, want %d", behaviour, got, c.want)
		}
	}
}

func TestAConnectionsIDAloneKillsNothing(t *testing.T) {
	c := Connection{Name: "a", ID: 7}
	for operation, want := range map[string]string{
		`{"opid": 1, "clientMetadata": {"platform": "a"}}`: "true 1",
		`{"clientMetadata": {"platform": "a"}}`:            "true 0",
		`{"opid": 1}`:                                      "true 0",
		`{"opid": 1, "clientMetadata": {"platform": "b"}}`: "false 0",
	} {
		found, err := Sift(doc(t, `{"cursor": {"id": {"$numberLong": "0"}, "firstBatch": [`+operation+`]}, "ok": 1}`), c.Claim)
		if got := fmt.Sprint(found.Any, len(found.Kills)); err != nil || got != want {
			t.Errorf("%s: got %s and %v, want %s", operation, got, err, want)
		}
	}
	if _, err := Sift(doc(t, `{"cursor": {"id": {"$numberLong": "5"}, "firstBatch": []}, "ok": 1}`), c.Claim); err == nil {
		t.Error("part of a list has passed for all of it")
	}
}
