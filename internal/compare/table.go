package compare

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mongoroute/mongoroute/internal/ops/status"
	"github.com/mongoroute/mongoroute/internal/protocol/command"
)

// The reasons for which a request is not checked.
const (
	noRights     = "no rights"
	tooLarge     = "too large"
	tooSlow      = "too slow"
	noCollection = "no collection"
	inAnyOrder   = "no fixed order"
	noSecondLook = "no second look"
)

// outcome is what has come of a sample. With none of its first fields set, the results were the same.
type outcome struct {
	dropped    bool
	notChecked string
	failed     command.Code
	unstable   bool
	difference *status.Difference

	timed                bool
	firstTook, otherTook time.Duration
	lostIndex            *bool // nil unless the plans were compared
}

// blameOther takes the other cluster's error, which may be nil.
func (o *outcome) blameOther(err error) {
	const cursorNotFound, planKilled, interrupted, serviceRefusal, outOfDisk = 43, 175, 11601, 8000, 14031
	r, refused := errors.AsType[refusal](err)
	switch {
	case err == nil:
	case !refused || r.passing || slices.Contains([]command.Code{cursorNotFound, planKilled, command.CursorKilled, interrupted, outOfDisk}, r.code):
		o.dropped = true
	case r.code == command.Unauthorized || r.code == serviceRefusal:
		o.notChecked = noRights
	case r.code == command.MaxTimeMSExpired:
		o.notChecked = tooSlow
	default:
		o.failed = cmp.Or(r.code, -1)
	}
}

func (o *outcome) counts() (n status.Compared) {
	n.Compared = 1
	switch {
	case o.notChecked != "":
		n.NotChecked = 1
	case o.failed != 0:
		n.Failed = 1
	case o.unstable:
		n.Unstable = 1
	case o.difference != nil:
		n.Different = 1
	default:
		n.Same = 1
	}
	return n
}

const (
	maxShapes    = 2000
	planInterval = time.Minute
)

// table keeps the outcomes by shape. Once it is full, a shape that has shown nothing makes room for a new one.
type table struct {
	cluster string
	began   time.Time
	dropped atomic.Uint64

	mu     sync.Mutex
	totals status.Compared
	rows   map[string]*row
}

type row struct {
	status.ComparedShape
	planned time.Time
}

func (t *table) drop() { t.dropped.Add(1) }

func (t *table) planIsDue(shape string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.rows[shape] == nil || time.Since(t.rows[shape].planned) >= planInterval
}

func (t *table) record(s *Sample, o *outcome) {
	one := status.ComparedShape{Cluster: t.cluster, Shape: s.Shape.ID, Query: s.Shape.Text, Compared: o.counts(), Difference: o.difference, AppNames: []string{s.AppName}}
	if o.timed {
		one.Timed, one.FirstSeconds, one.OtherSeconds = 1, o.firstTook.Seconds(), o.otherTook.Seconds()
	}
	if o.notChecked != "" {
		one.Reasons = []string{o.notChecked}
	} else if o.failed != 0 {
		one.Codes = []int{int(o.failed)}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.totals.Add(one.Compared)
	r := t.rowFor(s.Shape.ID)
	r.Add(&one)
	if o.lostIndex != nil {
		r.LostIndex, r.planned = *o.lostIndex, time.Now()
	}
}

func (t *table) rowFor(shape string) *row {
	if t.rows == nil {
		t.rows = map[string]*row{}
	}
	if t.rows[shape] != nil {
		return t.rows[shape]
	}
	if len(t.rows) == maxShapes {
		mildest := slices.MaxFunc(slices.Collect(maps.Values(t.rows)), func(a, b *row) int { return status.WorstFirst(a.ComparedShape, b.ComparedShape) })
		delete(t.rows, mildest.Shape)
	}
	t.rows[shape] = new(row)
	return t.rows[shape]
}

func (t *table) sum() status.Comparison {
	t.mu.Lock()
	defer t.mu.Unlock()
	return status.Comparison{Cluster: t.cluster, Began: t.began, Compared: t.totals, Dropped: t.dropped.Load()}
}

// shapes shares the rows' lists, which are replaced and never changed.
func (t *table) shapes() (rows []status.ComparedShape) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, r := range t.rows {
		rows = append(rows, r.ComparedShape)
	}
	return rows
}
