package replay

import (
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/sdam"
)

func atSecond(s uint32) command.Timestamp { return command.Timestamp(s)<<32 | 1 }

func TestASnapshotIsNoOlderThanWhatTheTransactionReads(t *testing.T) {
	reply := command.ReplyOf(body(`{'ok': 1, 'operationTime': {'$timestamp': {'t': 5, 'i': 1}},
		'$clusterTime': {'clusterTime': {'$timestamp': {'t': 9, 'i': 1}}}}`))
	for concern, want := range map[string]uint32{
		"{'level': 'local'}":    5,
		"{'level': 'snapshot'}": 5,
		"{'level': 'majority'}": 9,
		"{}":                    9, // the set's default may be majority
		"{'level': 'snapshot', 'atClusterTime': {'$timestamp': {'t': 3, 'i': 1}}}": 3,
	} {
		r, _ := request("{'find': 'c', 'readConcern': " + concern + "}")
		if got := SnapshotOf(r, reply, second); got != (Snapshot{atSecond(want), 2}) {
			t.Errorf("%s: got %+v, want second %d", concern, got, want)
		}
	}
}

func TestASnapshotIsReadOnlyWhereNoLaterTermCanHaveWrittenBeforeIt(t *testing.T) {
	type sighting struct {
		member               string
		term                 int64
		last, majority, time uint32
	}
	for name, c := range map[string]struct {
		seen     []sighting
		election byte
		want     bool
	}{
		"nothing was seen":                  {nil, 2, false},
		"it had the snapshot":               {[]sighting{{"b", 1, 10, 0, 0}}, 2, true},
		"it was behind":                     {[]sighting{{"b", 1, 9, 0, 0}}, 2, false},
		"only its own writes are later":     {[]sighting{{"b", 1, 9, 0, 0}, {"b", 2, 20, 20, 0}}, 2, false},
		"another had the snapshot":          {[]sighting{{"c", 1, 10, 0, 0}}, 2, false},
		"a majority had it":                 {[]sighting{{"a", 1, 10, 10, 0}}, 4, true},
		"its clock had passed the snapshot": {[]sighting{{"b", 1, 9, 0, 12}}, 2, true},
		"its clock was in the same second":  {[]sighting{{"b", 1, 9, 0, 11}}, 2, false},
		"a term in between is unknown":      {[]sighting{{"b", 1, 10, 0, 0}}, 3, false},
		"each of its members had it":        {[]sighting{{"b", 1, 10, 0, 0}, {"c", 1, 10, 0, 0}}, 3, true},
	} {
		var terms Terms
		for _, s := range c.seen {
			member := sdam.Server{Address: s.member, OpTime: sdam.OpTime{Term: s.term, Timestamp: bson.Timestamp{T: s.last, I: 1}}}
			if s.majority != 0 {
				member.MajorityOpTime = sdam.OpTime{Term: s.term, Timestamp: bson.Timestamp{T: s.majority, I: 1}}
			}
			var clock time.Time
			if s.time != 0 {
				clock = time.Unix(int64(s.time), 0)
			}
			terms.Observe(&member, clock)
		}
		primary := sdam.Server{Address: "b", ElectionID: bson.ObjectID{11: c.election}, Hosts: []string{"a", "b", "c"}}
		if got := terms.Clear(Snapshot{atSecond(10), 1}, "a", &primary); got != c.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}
