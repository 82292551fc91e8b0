// Package peers keeps an instance's links to the other instances, and carries calls and notices over them.
// It knows nothing of what those mean. Any goroutine may use a Group.
//
// A link is made to a peer's admin port, and then serves calls both ways for as long as it lasts. So an instance
// stays in reach when its address does not lead to it: in a reusePort upgrade, or once a name has dropped it.
package peers

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/yamux"
	"go.uber.org/zap"
)

// Settings are the part of the config that a Group needs.
type Settings struct {
	Names []string // of admin ports, each as host:port
	Token string
	// SharesPort says that another process may listen on this instance's own admin address.
	SharesPort bool
}

// Group is an instance and its peers.
type Group struct {
	ID string // of this process

	log      *zap.Logger
	describe func() State
	started  time.Time
	ctx      context.Context
	cancel   context.CancelFunc
	running  sync.WaitGroup
	open     chan struct{} // closed once calls are served

	mu       sync.Mutex
	settings Settings
	handlers map[string]handler
	names    map[string]*name
	peers    map[string]*Peer
	past     map[string]pastPeer // by address
	outbox   outbox
	changed  chan struct{} // closed and replaced at each change
}

// Peer is another process. The Group's lock guards its fields.
type Peer struct {
	id       string
	address  string // by which an operator knows it
	sessions []*yamux.Session
	state    State
	started  time.Time
	heard    uint64    // the notices that it has had
	since    time.Time // when it last gained or lost a session
	forgetAt time.Time // until then, it counts as absent without one
}

// New returns a group that has no peers yet. describe says what they are told of this instance.
func New(log *zap.Logger, describe func() State) *Group {
	g := &Group{ID: rand.Text(), log: log, describe: describe, started: time.Now(), open: make(chan struct{}),
		handlers: map[string]handler{}, names: map[string]*name{}, peers: map[string]*Peer{}, past: map[string]pastPeer{}, changed: make(chan struct{})}
	g.ctx, g.cancel = context.WithCancel(context.Background())
	stateMethod.Handle(g, func(context.Context, bool) (State, error) { return g.state(), nil })
	return g
}

// Configure starts to follow new names, and stops following others.
func (g *Group) Configure(s Settings) {
	g.update(func() {
		g.settings = s
		for text, n := range g.names {
			if !slices.Contains(s.Names, text) {
				n.cancel()
				for _, a := range n.addresses {
					g.forget(a.text, "")
				}
				delete(g.names, text)
			}
		}
		for _, text := range s.Names {
			if g.names[text] == nil && g.ctx.Err() == nil {
				g.names[text] = g.follow(text)
			}
		}
	})
}

// Open lets the peers' calls in. Until then they wait.
func (g *Group) Open() { close(g.open) }

// Close ends every link.
func (g *Group) Close() {
	g.update(g.cancel) // under the lock, so that nothing starts behind it
	g.running.Wait()
}

func (g *Group) current() Settings {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.settings
}

// update makes a change, and wakes whoever waits for one.
func (g *Group) update(change func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	change()
	close(g.changed)
	g.changed = make(chan struct{})
}

// await reports whether holds, which runs under the lock, has become true before ctx ended.
func (g *Group) await(ctx context.Context, holds func() bool) bool {
	for {
		g.mu.Lock()
		done, changed := holds(), g.changed
		g.mu.Unlock()
		if done {
			return true
		}
		select {
		case <-changed:
		case <-time.After(retryPause): // a lost peer is forgotten with no event
		case <-ctx.Done():
			return false
		case <-g.ctx.Done():
			return false
		}
	}
}

// Member is a peer at one moment, or an address at which one should be.
type Member struct {
	Address string
	ID      string // empty if none has answered there
	State   State  // the last that it has sent
	// Err says why there is no link, or is nil.
	Err error
	// Stopped says that no instance runs there, where Err alone leaves that open.
	Stopped bool
	Since   time.Time // it has had this link, or none

	peer *Peer
}

// Silent reports whether an instance may be running there, out of reach.
func (m *Member) Silent() bool { return m.Err != nil && !m.Stopped }

var errLinkLost = errors.New("its link was lost")

// Members returns them in the order of their addresses.
func (g *Group) Members() []Member {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.members()
}

func (g *Group) members() (all []Member) {
	for id, p := range g.peers {
		m := Member{Address: p.address, ID: id, State: p.state, Since: p.since, peer: p}
		if len(p.sessions) == 0 {
			m.Err = errLinkLost
		}
		if m.Err != nil && time.Now().After(p.forgetAt) {
			delete(g.peers, id)
		} else {
			all = append(all, m)
		}
	}
	for _, n := range g.names {
		for _, absent := range n.absent() {
			known := slices.ContainsFunc(all, func(m Member) bool {
				return m.Address == absent.Address || slices.Contains(m.State.Own, absent.Address)
			})
			if !known {
				all = append(all, absent)
			}
		}
	}
	slices.SortFunc(all, func(a, b Member) int { return cmp.Or(cmp.Compare(a.Address, b.Address), cmp.Compare(a.ID, b.ID)) })
	return all
}

// Settle returns the members once each that has been silent for less than patience has a link, or has been for that long.
func (g *Group) Settle(ctx context.Context, patience time.Duration) []Member {
	g.await(ctx, func() bool {
		for _, p := range g.peers {
			if slices.ContainsFunc(p.sessions, (*yamux.Session).IsClosed) { // a call can notice that first
				return false
			}
		}
		return !slices.ContainsFunc(g.members(), func(m Member) bool { return m.Silent() && time.Since(m.Since) < patience })
	})
	return g.Members()
}

// Sealed carries a Group through the public API. Programs outside this module cannot open it.
type Sealed struct{ group *Group }

// Seal wraps a Group.
func Seal(g *Group) Sealed { return Sealed{g} }

// Unseal returns it.
func Unseal(s Sealed) *Group { return s.group }
