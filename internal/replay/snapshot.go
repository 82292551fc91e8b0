package replay

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"github.com/mongoroute/mongoroute/internal/protocol/bsonwalk"
	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/internal/reads"
	"github.com/mongoroute/mongoroute/sdam"
)

// Snapshot is the time at which a transaction reads. A replay at that time reads what its
// client has read, and meets a write conflict if anyone has since written what it had locked.
type Snapshot struct {
	At command.Timestamp
	// Term is the last one that may have writes at or before At.
	Term int64
}

// SnapshotOf takes a first statement's reply. At the level majority, which may be the
// set's default, the reply's operationTime is older than what the transaction reads.
func SnapshotOf(r *command.Request, reply *command.Reply, by Primary) Snapshot {
	s := Snapshot{reply.OperationTime, command.TermOf(by.Election)}
	if level := string(bsonwalk.Lookup(r.ReadConcern, "level").Text()); level == "majority" || level == "" {
		s.At = max(s.At, command.TimestampOf(bsonwalk.Lookup(reply.ClusterTime, "clusterTime")))
	}
	s.At = cmp.Or(command.TimestampOf(bsonwalk.Lookup(r.ReadConcern, "atClusterTime")), s.At)
	return s
}

const (
	// keptTerms is far more than a transaction lives through.
	keptTerms = 16
	// keptMembers is more than a set can have at once.
	keptMembers = 128
	// clockMargin allows for the time between a hello's look at its last write and at its clock.
	clockMargin = 100 * time.Millisecond
)

// floors has, for each of the latest terms, a time that later terms' writes are known to be after.
type floors []Snapshot

func (f floors) raised(term int64, at command.Timestamp) floors {
	i, found := slices.BinarySearchFunc(f, term, func(s Snapshot, term int64) int { return cmp.Compare(s.Term, term) })
	if found {
		f[i].At = max(f[i].At, at)
		return f
	}
	f = slices.Insert(f, i, Snapshot{at, term})
	return f[max(len(f)-keptTerms, 0):]
}

func (f floors) clear(s Snapshot) bool {
	return slices.ContainsFunc(f, func(floor Snapshot) bool { return floor.Term <= s.Term && floor.At >= s.At })
}

// Terms is what has been seen of where each of a replica set's terms has ended. Any loop may use it. The zero value is ready.
type Terms struct {
	mu        sync.Mutex
	committed floors            // which every later primary has
	members   map[string]floors // for the writes that each would make as a primary
}

// Observe takes a member's hello, with the time on its clock if that is known.
func (t *Terms) Observe(s *sdam.Server, clock time.Time) {
	last := reads.PositionOf(s)
	if last.Term <= 0 {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.members == nil || len(t.members) > keptMembers {
		t.members = map[string]floors{}
	}
	if !clock.IsZero() { // a primary gives no write a time from an earlier second
		last.At = max(last.At, command.Timestamp(clock.Add(-clockMargin).Unix())<<32)
	}
	t.members[s.Address] = t.members[s.Address].raised(last.Term, last.At)
	if majority := s.MajorityOpTime; majority.Term > 0 {
		t.committed = t.committed.raised(majority.Term, command.TimestampFrom(majority.Timestamp))
	}
}

// Clear reports whether primary is known to have no write of a later term at or before the snapshot, which was
// last read on former. Such a write would hide a conflict, and a server does not check for one.
func (t *Terms) Clear(s Snapshot, former string, primary *sdam.Server) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if s.At == 0 || t.committed.clear(s) {
		return s.At != 0
	}
	writers := []string{primary.Address}
	if command.TermOf(primary.ElectionID) > s.Term+1 { // any member may have been the primary in between
		writers = primary.Hosts
	}
	return !slices.ContainsFunc(writers, func(member string) bool {
		return !t.members[member].clear(s) && (member != former || member == primary.Address)
	})
}
