// Package cluster holds what the event loops share: each cluster's view of its
// deployment, its members and its users, and the steering of a cluster as a whole.
//
// Any goroutine may use it. What it hands out is immutable, atomic or locked. A request
// takes a few of those locks briefly: its pool's, unless it is merged, and
// for a write, a cursor or a transaction one of its cluster's Memory. It reaches a loop only by posting a task that calls
// that loop's Router.
package cluster

import (
	"context"
	"errors"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.uber.org/zap"

	"github.com/mongoroute/mongoroute/internal/config"
	"github.com/mongoroute/mongoroute/internal/netio/buffer"
	"github.com/mongoroute/mongoroute/internal/netio/transport"
	"github.com/mongoroute/mongoroute/internal/peers"
	"github.com/mongoroute/mongoroute/sdam"
)

// ErrStopped ends a wait on an instance that has stopped.
var ErrStopped = errors.New("the proxy has stopped")

// Instance is what all the clusters and loops of one proxy share.
type Instance struct {
	Log     *zap.Logger
	Buffers *buffer.Pool
	Loops   []transport.Loop
	Config  atomic.Pointer[config.Config]
	Clients ClientCounts
	Peers   *peers.Group // a simulation has none
	// FileLimit reads the open-file limit. A simulation has none.
	FileLimit func() int
	// A reply that is inflated has an overdraft of its own, since its request may hold the other.
	InflateRequest, InflateReply buffer.Overdraft
	// SentShutdown has the sessions that were sent to another instance, at most one for each client.
	SentShutdown sync.Map

	Ctx        context.Context // ends when the proxy stops
	Cancel     context.CancelFunc
	Background sync.WaitGroup
	Reloading  sync.Mutex // held while any cluster's deployment is replaced

	processID   bson.ObjectID // of the proxy's own topologyVersion
	subscribers sync.Map      // keyed by *Subscriber
	descriptors descriptors
	lastUserID  atomic.Uint64
	lastTurns   []atomic.Int64 // by loop: see NoteTurn
}

// NewInstance returns an Instance whose Config is still to be stored.
func NewInstance(loops []transport.Loop, buffers *buffer.Pool, log *zap.Logger) *Instance {
	in := &Instance{Log: log, Buffers: buffers, Loops: loops, processID: bson.NewObjectID(), lastTurns: make([]atomic.Int64, len(loops))}
	in.FileLimit = func() int { return math.MaxInt32 }
	for loop := range loops {
		in.NoteTurn(loop)
	}
	in.Ctx, in.Cancel = context.WithCancel(context.Background())
	return in
}

const pollInterval = 2 * time.Millisecond

func (in *Instance) poll(ctx context.Context, done func() bool) error {
	for !done() {
		select {
		case <-time.After(pollInterval):
		case <-ctx.Done():
			return ctx.Err()
		case <-in.Ctx.Done():
			return ErrStopped
		}
	}
	return nil
}

// Subscriber follows the clusters' discovery events.
type Subscriber func(cluster string, event sdam.Event)

// Subscribe adds a subscriber until cancel is called.
func (in *Instance) Subscribe(s Subscriber) (cancel func()) {
	in.subscribers.Store(&s, nil)
	return func() { in.subscribers.Delete(&s) }
}
