package route

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mongoroute/mongoroute/internal/protocol/command"
)

const (
	// clockSkew bounds how far ahead of the proxy's the old cluster's clock can be.
	clockSkew = 24 * time.Hour
	maxKeys   = 8
)

// Clock keeps one cluster's $clusterTime from the cluster that replaced it,
// which would refuse the signature. Drivers go on sending the highest time that
// they have seen. Any loop may use it.
type Clock struct {
	horizon time.Time // no later time can be the old cluster's
	mu      sync.Mutex
	keys    atomic.Pointer[[]int64] // that the new cluster has signed with
}

// NewClock returns the Clock of a deployment that took over at the given time.
func NewClock(moved time.Time) *Clock {
	c := &Clock{horizon: moved.Add(clockSkew)}
	c.keys.Store(new([]int64))
	return c
}

// NeedsPrimary reports whether a read is about to lose its afterClusterTime.
// Without that, only the primary is sure to have its session's writes.
func (c *Clock) NeedsPrimary(r *command.Request) bool {
	_, foreign := c.unknownKey(r.Body)
	return foreign && r.ReadPreference.Present() && !r.InTransaction && command.IsCausal(r.Body)
}

// Adapt sets the edits for a request whose $clusterTime may be the old cluster's.
func (c *Clock) Adapt(r *command.Request, edits *command.Edits) {
	_, edits.StripTime = c.unknownKey(r.Body)
	if edits.StripTime && c.NeedsPrimary(r) {
		edits.ReadPreference = primaryPreferred // a mongos chooses for itself
	}
}

func (c *Clock) unknownKey(body []byte) (int64, bool) {
	at, key, ok := command.ClusterTime(body)
	return key, ok && at.Before(c.horizon) && !slices.Contains(*c.keys.Load(), key)
}

// Learn notes the key of a reply's $clusterTime.
func (c *Clock) Learn(reply []byte) {
	key, unknown := c.unknownKey(reply)
	if !unknown {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if keys := *c.keys.Load(); !slices.Contains(keys, key) {
		c.keys.Store(new(append([]int64{key}, keys[:min(len(keys), maxKeys-1)]...)))
	}
}
