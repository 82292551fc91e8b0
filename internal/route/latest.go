package route

import (
	"math"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/internal/protocol/hello"
	"github.com/mongoroute/mongoroute/sdam"
)

// Latest keeps the greatest operationTime that a reply has had, and the
// $clusterTime that came with it. Any loop may use it.
type Latest struct {
	operation   atomic.Uint64 // raised under mu
	mu          sync.Mutex
	clusterTime []byte
}

// Learn takes a server's reply.
func (l *Latest) Learn(reply *command.Reply) {
	at := uint64(reply.OperationTime)
	if at <= l.operation.Load() || reply.ClusterTime == nil {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if at > l.operation.Load() {
		l.clusterTime = append(l.clusterTime[:0], reply.ClusterTime...)
		l.operation.Store(at)
	}
}

// Operation returns the greatest operationTime.
func (l *Latest) Operation() command.Timestamp { return command.Timestamp(l.operation.Load()) }

// Get also returns its $clusterTime.
func (l *Latest) Get() (command.Timestamp, []byte) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return command.Timestamp(l.operation.Load()), slices.Clone(l.clusterTime)
}

// Show returns the times for a client's hello: the newest that the monitors or the replies have had.
// A monitor has no login, so it shows what the servers give to anyone.
func (l *Latest) Show(d *sdam.Description, loggedIn bool) (t hello.Times) {
	writer := &sdam.Server{OpTime: sdam.OpTime{Term: -1}} // a mongos tells of no term
	for i := range d.Servers {
		s := &d.Servers[i]
		if at := command.TimestampFrom(s.OperationTime); at > t.Operation && s.ClusterTime != nil {
			t.Operation, t.ClusterTime = at, s.ClusterTime
		}
		if s.Type == sdam.RSPrimary || writer.Type != sdam.RSPrimary && s.OpTime.Timestamp.After(writer.OpTime.Timestamp) {
			writer = s
		}
	}
	if at, clusterTime := l.Get(); at > t.Operation && mayShow(clusterTime, t.ClusterTime, loggedIn) {
		t.Operation, t.ClusterTime = at, clusterTime
	}
	t.LastWrite = hello.OpTime{At: max(t.Operation, command.TimestampFrom(writer.OpTime.Timestamp)), Term: writer.OpTime.Term}
	t.MajorityWrite = hello.OpTime{At: command.TimestampFrom(writer.MajorityOpTime.Timestamp), Term: writer.MajorityOpTime.Term}
	t.MajorityWriteDate = writer.MajorityWrite
	return t
}

// Oldest returns a time that each member that serves reads is known to have reached.
func Oldest(d *sdam.Description) command.Timestamp {
	oldest := command.Timestamp(math.MaxUint64)
	for _, s := range d.Servers {
		if s.Type.DataBearing() && !s.OperationTime.IsZero() {
			oldest = min(oldest, command.TimestampFrom(s.OperationTime))
		}
	}
	return oldest
}

// mayShow reports whether a server would give a client this $clusterTime, to judge by the monitors'.
// An unsigned one, from a privileged user's reply, would fail any other client's next request.
func mayShow(clusterTime, public []byte, loggedIn bool) bool {
	signed := command.SigningKey(clusterTime) != 0
	if public == nil {
		return signed && loggedIn
	}
	return signed == (command.SigningKey(public) != 0)
}
