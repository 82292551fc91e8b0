package cluster

import (
	"context"
	"encoding/gob"
	"fmt"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/mongoroute/mongoroute/internal/awake"
	"github.com/mongoroute/mongoroute/internal/peers"
	"github.com/mongoroute/mongoroute/internal/session"
)

// This file passes transactions and cursors between instances. Package session decides what may pass.

const (
	// A request waits so long for a silent peer if it will fail without its word, and else only a moment.
	strictPatience, briefPatience = 4 * time.Second, 500 * time.Millisecond
	claimPause                    = 10 * time.Millisecond
)

// claim and notice are heeded only by the clusters that lead to the same set.
type (
	claim struct {
		Set   peers.Set
		Claim session.Claim
	}
	notice struct {
		Set  peers.Set
		News session.News
	}
)

const (
	releaseMethod  peers.Method[claim, session.Handover] = "release"
	handOverMethod peers.Method[notice, bool]            = "handOver"
)

func init() { gob.RegisterName("notice", notice{}) }

// HasPeers reports whether the config lists any.
func (in *Instance) HasPeers() bool { return len(in.Config.Load().Peers) > 0 }

// Set identifies the deployment to other instances.
func (v *View) Set() peers.Set {
	set := peers.Set{Name: v.Description.SetName, Servers: map[string]string{}}
	for _, s := range v.Description.Servers {
		set.Servers[s.Address] = ""
		if s.TopologyVersion != nil && s.Type.Known() {
			set.Servers[s.Address] = s.TopologyVersion.ProcessID.Hex()
		}
	}
	return set
}

// Describe is for the peers.
func (c *Cluster) Describe() peers.Cluster {
	v := c.View()
	replays := v.Config.Replay
	return peers.Cluster{Name: c.Name, Set: v.Set(), Paused: v.paused, Excluded: v.excluded, ReplaysTransactions: replays.Transactions, ReplaysCursors: replays.Cursors,
		MovedFrom: v.Deployment.movedFrom}
}

// TakeOver adopts the pause and the exclusions of a peer's cluster of this name. In a move, that may lead elsewhere.
// It returns an error if the move is over, and this instance has missed it.
func (c *Cluster) TakeOver(theirs peers.Cluster) error {
	if own := c.View().Set(); !theirs.Paused && own.Same(theirs.MovedFrom) && !own.Same(theirs.Set) {
		return fmt.Errorf("a peer has moved cluster %s from %v to %v, so writes through this instance would be left behind: give it the peer's uri", c.Name, own, theirs.Set)
	}
	if theirs.Paused {
		c.SetPaused(true)
	}
	for _, address := range theirs.Excluded {
		if v := c.View(); v.Set().Same(theirs.Set) && !slices.Contains(v.excluded, address) {
			c.setExcluded(address, true)
		}
	}
	return nil
}

// ServePeers answers their claims, and hears their news.
func (in *Instance) ServePeers(clusters func() []*Cluster) {
	leadingTo := func(set peers.Set) []*Cluster {
		return slices.DeleteFunc(slices.Clone(clusters()), func(c *Cluster) bool { return !c.View().Set().Same(set) })
	}
	hear := func(n notice) {
		for _, c := range leadingTo(n.Set) {
			c.hear(&n.News)
		}
	}
	releaseMethod.Handle(in.Peers, func(_ context.Context, asked claim) (all session.Handover, _ error) {
		for _, c := range leadingTo(asked.Set) {
			all.Add(c.counted(c.tables().Release(&asked.Claim)))
		}
		return all, nil
	})
	handOverMethod.Handle(in.Peers, func(_ context.Context, n notice) (bool, error) {
		hear(n)
		return true, nil
	})
	peers.Hear.Handle(in.Peers, func(_ context.Context, batch peers.Notices) (bool, error) {
		for _, c := range clusters() {
			if batch.Missed {
				c.tables().UnprotectAll()
			}
		}
		for _, item := range batch.Items {
			hear(item.(notice))
		}
		return true, nil
	})
}

func (c *Cluster) tables() *session.Tables { return c.View().Deployment.Memory.Sessions }

func (c *Cluster) counted(h session.Handover) session.Handover {
	if tallies := h.Tallies; tallies != nil {
		c.post(0, func(rt Router) { rt.Count(tallies) })
	}
	h.Tallies = nil
	return h
}

func (c *Cluster) hear(news *session.News) {
	c.tables().Hear(news, c.now())
	if news.Kill != nil {
		c.postToAll(func(rt Router) { rt.Killed(news.Kill, news.KilledBy) })
	}
}

// Claim asks the peers to release some work. then runs on the given loop, once the tables have what they said.
func (c *Cluster) Claim(loop int, work *session.Claim, then func(session.ClaimResult)) {
	v := c.View()
	go func() {
		answer := c.claim(v, work)
		c.post(loop, func(Router) { then(answer) })
	}()
}

func (c *Cluster) claim(v *View, work *session.Claim) (answer session.ClaimResult) {
	group, patience, asked := c.Instance.Peers, briefPatience, claim{v.Set(), *work}
	answer.Strict = c.anyReplays(v, work.Transaction != nil)
	if answer.Strict {
		patience = strictPatience
	}
	held, cancel := awake.WithTimeout(c.Ctx, v.HoldLimit())
	defer cancel()
	for {
		members := group.Members()
		h, silent := c.askAll(held, members, patience, asked)
		v.Deployment.Memory.Sessions.Hear(&h.News, c.now())
		if h.Weight() > 0 {
			return answer
		}
		again := !h.Kept && (h.Busy || silent && relinked(members, group.Settle(held, patience)))
		answer.Open, answer.Accounted = h.Busy || h.Kept || silent, h.Busy || h.Kept || group.Past().Exited
		if !again || held.Err() != nil {
			return answer
		}
		time.Sleep(claimPause)
	}
}

// relinked reports whether a peer has a link that it had not before.
func relinked(before, now []peers.Member) bool {
	return slices.ContainsFunc(now, func(m peers.Member) bool {
		return m.Err == nil && !slices.ContainsFunc(before, func(was peers.Member) bool { return was.ID == m.ID && was.Err == nil && was.Since.Equal(m.Since) })
	})
}

// anyReplays goes by what each peer has last said, for whichever of its clusters. One that has never said may replay.
func (c *Cluster) anyReplays(v *View, transactions bool) bool {
	replays := func(other peers.Cluster) bool {
		return transactions && other.ReplaysTransactions || !transactions && other.ReplaysCursors
	}
	own, past := c.Describe(), c.Instance.Peers.Past()
	found := replays(own) || past.Unknown || slices.ContainsFunc(past.States, func(s peers.State) bool { return slices.ContainsFunc(s.Clusters, replays) })
	for _, m := range c.Instance.Peers.Members() {
		found = found || slices.ContainsFunc(m.State.Clusters, func(other peers.Cluster) bool { return own.Set.Same(other.Set) && replays(other) })
	}
	return found && v.MayBeReplicaSet()
}

// askAll returns at the first news, which no other peer's answer could change, unless that has an old cursor's later position.
func (c *Cluster) askAll(ctx context.Context, members []peers.Member, patience time.Duration, asked claim) (all session.Handover, silent bool) {
	ctx, cancel := awake.WithTimeout(ctx, patience)
	defer cancel()
	members = slices.DeleteFunc(slices.Clone(members), func(m peers.Member) bool { return m.Stopped })
	replies := make(chan peers.Reply[session.Handover], len(members))
	for _, m := range members {
		go func() {
			h, err := releaseMethod.Call(ctx, c.Instance.Peers, m, asked)
			replies <- peers.Reply[session.Handover]{Result: h, Err: err}
		}()
	}
	for range members {
		reply := <-replies
		all.Add(reply.Result)
		silent = silent || reply.Err != nil
		counts := slices.ContainsFunc(all.Cursors, func(n session.CursorNews) bool { return n.Released.Progress != session.Progress{} })
		if all.Weight() >= max(len(asked.Claim.Cursors), 1) && !counts {
			break
		}
	}
	return all, silent
}

// Tell has every peer hear some news, however long that takes. Unless it is nil, then
// runs on the given loop and says whether they all have within a few seconds.
func (c *Cluster) Tell(loop int, news *session.News, then func(heard bool)) {
	group := c.Instance.Peers
	number := group.Tell(notice{c.View().Set(), *news}, news.Weight())
	if then == nil {
		return
	}
	go func() {
		ctx, cancel := awake.WithTimeout(c.Ctx, strictPatience)
		defer cancel()
		heard := group.AwaitHeard(ctx, number, strictPatience)
		c.post(loop, func(Router) { then(heard) })
	}()
}

// HandOver releases all the cluster's work to the peers, for an instance that is about to stop.
func (c *Cluster) HandOver(ctx context.Context) {
	group, all := c.Instance.Peers, c.tables().ReleaseAll()
	if all.Weight() == 0 {
		return
	}
	for _, reply := range handOverMethod.CallEach(ctx, group, group.Members(), notice{c.View().Set(), all.News}) {
		if reply.Err != nil {
			c.Log.Warn("cannot hand the open cursors and transactions over", zap.Error(reply.Err))
		}
	}
}
