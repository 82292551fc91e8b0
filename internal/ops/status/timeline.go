package status

import (
	"sync"
	"time"

	"github.com/mongoroute/mongoroute/sdam"
)

const (
	keptFailovers = 50
	// failoverTail is how long after a new primary is known that requests still
	// count toward the failover: those on the old one learn of it only then.
	failoverTail = 2 * time.Second
)

// Timeline records a cluster's failovers. The zero value is ready, and any
// goroutine may use it. It is off the steady path.
type Timeline struct {
	mu        sync.Mutex
	primary   *sdam.Server // the latest known
	past      []*failover
	holding   int64     // requests, now
	planned   time.Time // when the switchover that is under way began to hold
	count     uint64
	unplanned uint64
	duration  time.Duration
}

type failover struct {
	Failover
	replays   Tally
	ended     time.Time // zero while it goes on
	tailStart time.Time // when its failoverTail starts
}

func (t *Timeline) latest() *failover {
	if len(t.past) == 0 {
		return nil
	}
	return t.past[len(t.past)-1]
}

// Observe follows the primary through a deployment's descriptions.
func (t *Timeline) Observe(d *sdam.Description, now time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	primary, known := d.Primary()
	same := known && t.primary != nil && primary.Address == t.primary.Address && primary.ElectionID == t.primary.ElectionID
	f := t.latest()
	open := f != nil && f.ended.IsZero()
	if t.primary != nil && !same && !open {
		f, open = &failover{Failover: Failover{From: t.primary.Address, Began: now, Held: t.holding}}, true
		f.Planned = !t.planned.IsZero()
		if f.Planned {
			f.Began = t.planned
		}
		t.past = append(t.past[max(len(t.past)+1-keptFailovers, 0):], f)
	}
	switch {
	case !known:
		return
	case open && same: // it was only out of sight
		t.past = t.past[:len(t.past)-1]
	case open:
		f.To, f.ended, f.tailStart = primary.Address, now, now
		t.count, t.duration = t.count+1, t.duration+now.Sub(f.Began)
		if !f.Planned {
			t.unplanned++
		}
	}
	t.primary = primary
}

// Plan says since when a switchover has been holding requests. The zero time ends that.
func (t *Timeline) Plan(since time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.planned = since
}

// Restart forgets the primary, for a cluster that now has another deployment.
func (t *Timeline) Restart() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if f := t.latest(); f != nil && f.ended.IsZero() {
		t.past = t.past[:len(t.past)-1]
	}
	t.primary = nil
}

// Hold notes that a request is held until Release. It counts toward a failover
// that begins meanwhile, as a switchover's does, and the first time toward the current one.
func (t *Timeline) Hold(now time.Time, first bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.holding++
	if first {
		t.note(now, func(f *Failover) { f.Held++ })
	}
}

// Release ends a Hold.
func (t *Timeline) Release() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.holding--
}

// Evict notes that requests are being taken off a replaced primary. They count
// toward its failover, however long it took to be sure of the silence.
func (t *Timeline) Evict(address string, now time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if f := t.latest(); f != nil && f.From == address {
		f.tailStart = now
	}
}

// Note changes the current failover, if there is one.
func (t *Timeline) Note(now time.Time, change func(*Failover)) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.note(now, change)
}

func (t *Timeline) note(now time.Time, change func(*Failover)) {
	f := t.latest()
	if f == nil || !f.ended.IsZero() && now.Sub(f.tailStart) > failoverTail {
		return
	}
	began := f.Began
	change(&f.Failover)
	if !f.ended.IsZero() {
		t.duration += began.Sub(f.Began)
	}
}

// replayTail is how long after a failover a replay counts toward it. An idle transaction or cursor has its replay at its next request.
const replayTail = time.Minute

// NoteReplay counts a replay toward the latest failover, if that is recent.
func (t *Timeline) NoteReplay(now time.Time, kind, result string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if f := t.latest(); f != nil && (f.ended.IsZero() || now.Sub(f.tailStart) <= replayTail) {
		f.replays.Add(kind, result, 1)
	}
}

// Fill writes the failovers into a snapshot.
func (t *Timeline) Fill(s *Cluster, now time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	s.UnplannedFailovers = t.unplanned
	s.FailoverCount, s.FailoverSeconds, s.Failovers = t.count, t.duration.Seconds(), []Failover{}
	for _, f := range t.past {
		shown, end := f.Failover, f.ended
		if end.IsZero() {
			end = now
		}
		shown.Replays = f.replays.list()
		shown.Seconds = end.Sub(f.Began).Seconds()
		s.Failovers = append(s.Failovers, shown)
	}
}
