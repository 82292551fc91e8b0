// Package compare runs a sample of a cluster's reads again on another cluster, and keeps what differs by query shape.
// It sees finished requests and nothing else, never writes, and keeps no value of a document beyond one comparison.
//
// Any goroutine may use a Comparison, whose work runs on goroutines of its own. A Sampler belongs to one loop.
package compare

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/mongoroute/mongoroute/internal/config/uri"
	"github.com/mongoroute/mongoroute/internal/ops/status"
	"github.com/mongoroute/mongoroute/internal/protocol/shape"
)

const (
	// workers each have one connection to the other cluster. They take turns, so that no two keep a core from a loop at once.
	workers, samplePace = 4, 5 * time.Millisecond
	// lookPace is for one more worker, which looks at differences again.
	lookPace = 20 * time.Millisecond
	// These bound what waits for a worker.
	maxQueued, maxQueuedBytes = 256, 16 << 20
	// maxCopied is the largest request that is compared, and the largest reply that is kept instead of being asked for again.
	maxCopied = 256 << 10
	// timeLimit is for one run of a request, with all its batches.
	timeLimit = 10 * time.Second
)

// Runner sends a command to one server, and returns its reply and the time that the server took.
type Runner func(ctx context.Context, body []byte) (reply []byte, took time.Duration, err error)

// Sample is a request that has succeeded.
type Sample struct {
	Shape   *shape.Shape
	AppName string
	Message []byte
	Reply   []byte // its body, or nil
	Took    time.Duration
	Rare    bool
	// First reaches the server that has answered it, as its user.
	First Runner
}

// Comparison is one with one other cluster.
type Comparison struct {
	other  *other
	ctx    context.Context
	cancel context.CancelFunc

	rare, common chan *Sample
	queuedBytes  atomic.Int64

	looks    secondLooks
	suspects suspects
	table    table
}

// Start begins to look for the other cluster, and does not wait for it.
func Start(ctx context.Context, cluster string, options *uri.Options, log *zap.Logger) *Comparison {
	c := &Comparison{other: &other{options: options}, rare: make(chan *Sample, maxQueued), common: make(chan *Sample, maxQueued)}
	c.ctx, c.cancel = context.WithCancel(ctx)
	c.table.cluster, c.table.began = cluster, time.Now()
	c.looks.turn = make(places, 1)
	c.suspects = suspects{room: make(places, maxSuspects), due: make(chan *check, maxSuspects), byShape: map[string]int{}}
	go c.other.watch(c.ctx)
	turns := time.Tick(samplePace)
	for range workers {
		go c.work(log, c.next, turns)
	}
	go c.work(log, c.suspects.next, time.Tick(lookPace))
	return c
}

// Close ends it. c may be nil.
func (c *Comparison) Close() {
	if c != nil {
		c.cancel()
	}
}

// Offer copies what it keeps of s, and never waits.
func (c *Comparison) Offer(s Sample) {
	if len(s.Reply) > maxCopied {
		s.Reply = nil
	}
	if len(s.Message) > maxCopied {
		c.table.record(&s, &outcome{notChecked: tooLarge})
		return
	}
	queue, room := c.common, int64(maxQueuedBytes/2) // the rest is kept for rare ones
	if s.Rare {
		queue, room = c.rare, maxQueuedBytes
	}
	if c.queuedBytes.Add(s.size()) <= room {
		s.Message, s.Reply = slices.Clone(s.Message), slices.Clone(s.Reply)
		select {
		case queue <- &s:
			return
		default:
		}
	}
	c.queuedBytes.Add(-s.size())
	c.table.drop()
}

func (s *Sample) size() int64 { return int64(len(s.Message) + len(s.Reply)) }

// next returns nil once ctx has ended.
func (c *Comparison) next(ctx context.Context) *check {
	var s *Sample
	select {
	case s = <-c.rare:
	default:
		select {
		case s = <-c.rare:
		case s = <-c.common:
		case <-ctx.Done():
			return nil
		}
	}
	c.queuedBytes.Add(-s.size())
	return &check{Sample: s, comparison: c}
}

func (c *Comparison) work(log *zap.Logger, next func(context.Context) *check, turns <-chan time.Time) {
	conn := connection{other: c.other}
	defer conn.close()
	for k := next(c.ctx); k != nil && c.ctx.Err() == nil; k = next(c.ctx) {
		<-turns
		if err := k.step(c.ctx, &conn); err != nil {
			log.Error("a comparison has failed", zap.Error(err))
			conn.close()
		}
	}
}

// Totals returns the counts of all shapes together.
func (c *Comparison) Totals() status.Comparison {
	totals := c.table.sum()
	totals.Problem = c.other.problem()
	return totals
}

// Shapes returns what has been found for each, in no order.
func (c *Comparison) Shapes() []status.ComparedShape { return c.table.shapes() }
