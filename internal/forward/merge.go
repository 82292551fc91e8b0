package forward

import (
	"encoding/binary"
	"maps"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/mongoroute/mongoroute/internal/cluster"
	"github.com/mongoroute/mongoroute/internal/list"
	"github.com/mongoroute/mongoroute/internal/merge"
	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/internal/route"
	"github.com/mongoroute/mongoroute/sdam"
)

// This file has requests wait in groups. One of them borrows a connection as any request does, and takes the others
// along if there are any by then. batch.go has the command that stands for them.

// maxGroups, with the size of a request that is merged, bounds what one loop keeps for a member to about 16 MB.
const maxGroups = 512

// groupPatience, and a round trip, is how long requests wait for commands of which none is answered.
const groupPatience = 10 * time.Millisecond

// group is one loop's requests for a member that have the same user, application, namespace and options.
type group struct {
	merge.Window
	member   *member
	user     *cluster.User
	kind     merge.Kind
	template []byte

	load     int                 // its requests that are under way
	waiting  list.List[*request] // in order of arrival
	batches  list.List[*batch]   // at the server
	atServer int                 // commands that count against the window
	round    int                 // rises when those stop counting, since they are slow
	queued   int                 // commands that the pool's limits hold back
	answered bool                // since the last check
	proven   bool                // a server has taken the options
	used     bool                // since the last sweep

	due      bool // it is in Router.dueGroups
	checking bool // a call of check is due
	check    func()
}

// merging is a request's part in a group.
type merging struct {
	r     *request
	group *group // nil unless it is in one
	part  merge.Part
	began time.Duration
	epoch uint32
	alone bool // it takes no others along, and joins no group again

	place  place // if it is on its way by itself
	queued bool  // it counts toward its group's

	batch         *batch // that stands for it at the server, or nil
	index         int    // in that
	expiredProbes int    // that have found its insert blocked, or slow
	// shares is the batch under whose number it is being repeated, or nil.
	shares         *batch
	killsOutlasted int
}

// place is a command's in its group's window. The zero value is none.
type place struct {
	group *group
	round int
}

func (g *group) takePlace() place {
	g.atServer++
	return place{g, g.round}
}

// free calls no request: the next ones go at the end of the reply's handling, or at the next check.
func (p *place) free() {
	g := p.group
	if g == nil {
		return
	}
	if p.round == g.round {
		g.atServer--
	}
	*p, g.answered = place{}, true
	if rt := g.member.router; !g.due && g.waiting.Len() > 0 {
		g.due, rt.dueGroups = true, append(rt.dueGroups, g)
	}
}

// acquire is the request's, by way of a group if it can have one.
func (m *merging) acquire(index int) {
	r := m.r
	g := m.findGroup(index)
	if g == nil {
		r.acquire(index)
		return
	}
	m.group, m.began, m.epoch, g.used = g, r.now(), g.Epoch, true
	g.load++
	if g.waiting.Len() == 0 && g.admits() {
		m.place = g.takePlace()
		r.acquire(index)
		return
	}
	r.enter(local)
	r.member, r.server = g.member, &r.router.view.Description.Servers[index]
	r.stats.use(g.member)
	r.enter(merged)
	r.limitQueueing()
	r.fresh.queued()
	g.keepChecking()
}

// kind reports whether the request is of a kind that is merged on this server.
func (m *merging) kind(server *sdam.Server) (_ merge.Kind, ok bool) {
	r, settings := m.r, m.r.router.view.Config
	switch r.cmd.Kind {
	case command.Read:
		return merge.Reads, settings.Merge.Reads && r.cmd.Is("find") && server.Type != sdam.Mongos
	case command.Write:
		return merge.Inserts, settings.Merge.Inserts && r.cmd.Is("insert") && r.number.wanted() && route.TakesBatch(&r.cmd, server)
	}
	return 0, false
}

// findGroup returns nil for a request that goes alone. One that has nothing beside it does so unexamined.
func (m *merging) findGroup(index int) *group {
	r, rt := m.r, m.r.router
	at, server := rt.members[index], &rt.view.Description.Servers[index]
	if at.requests == 0 {
		return nil
	}
	kind, ok := m.kind(server)
	treatedSingly := rt.view.Config.TagRequests || r.rules.maxTime != 0 || len(r.turns.taken) > 0
	if !ok || m.alone || treatedSingly || !r.origin.isClients() || r.history.Tried() {
		return nil
	}
	key := binary.LittleEndian.AppendUint64(rt.scratch[:0], r.user.ID())
	key = append(binary.AppendUvarint(key, uint64(len(r.client.metadata.Value().Application))), r.client.metadata.Value().Application...)
	start := len(key)
	key, m.part, ok = merge.Examine(kind, &r.cmd, key)
	if preference := r.cmd.ReadPreference.Document(); ok && preference != nil && kind == merge.Reads && !r.fresh.countsOnPrimary(server) {
		key = bsoncore.AppendDocumentElement(key, "$readPreference", preference)
	}
	rt.scratch = key
	if !ok {
		return nil
	}
	g := at.groups[string(key)]
	if g == nil && len(at.groups) < maxGroups {
		g = &group{member: at, user: r.user, kind: kind, template: slices.Clone(key[start:]), proven: kind == merge.Reads}
		g.check = g.checkCommands
		at.groups[string(key)] = g
	}
	if g == nil || g.Paused(r.now()) {
		return nil
	}
	return g
}

// admits reports whether a further command may go.
func (g *group) admits() bool { return g.queued == 0 && (!g.proven || g.Admits(g.atServer)) }

// queue returns the list for the stage merged.
func (m *merging) queue() *list.List[*request] {
	if m.batch != nil {
		return &m.batch.requests
	}
	return &m.group.waiting
}

// noteQueued follows the request's entering or leaving the pool's queue. Those who come meanwhile would wait behind it anyway,
// unless it only waits for a connection to open.
func (m *merging) noteQueued(queued bool) {
	switch {
	case m.queued && !queued:
		m.queued = false
		m.group.queued--
	case queued && m.group != nil && m.r.waiter.Limited():
		m.queued = true
		m.group.queued++
	}
}

// replied takes the answer to a request that has gone alone.
func (m *merging) replied(reply *command.Reply) {
	if m.group != nil && m.group.kind == merge.Inserts {
		m.group.proven = reply.OK
	}
}

// leave takes the request out of its group, at its end or when it is planned again.
func (m *merging) leave(ended bool) {
	if ended && m.shares != nil {
		m.shares.sharing--
	}
	g := m.group
	if g == nil {
		return
	}
	if ended {
		g.Observe(&merge.Sample{Epoch: m.epoch, Began: m.began, Now: m.r.router.loop.Now(), Load: g.load, RoundTrip: g.member.Pool.RoundTrip()})
	}
	m.noteQueued(false)
	m.place.free()
	m.group = nil
	g.load--
}

// sendDue sends the requests whose groups have room again.
func (rt *Router) sendDue() {
	for len(rt.dueGroups) > 0 {
		last := len(rt.dueGroups) - 1
		g := rt.dueGroups[last]
		rt.dueGroups, g.due = rt.dueGroups[:last], false
		g.send()
	}
}

func (g *group) send() {
	rt := g.member.router
	for g.waiting.Len() > 0 && g.admits() {
		r, index := g.waiting.Front().Value, slices.Index(rt.members, g.member)
		r.enter(local)
		if index < 0 || r.user.Revoked() || rt.view.Description.Servers[index].Type != r.server.Type {
			r.contain(r.plan)
			continue
		}
		r.merge.place = g.takePlace()
		r.contain(func() { r.acquire(index) })
	}
}

func (g *group) keepChecking() {
	if !g.checking {
		g.checking = true
		g.member.router.loop.After(groupPatience+g.member.Pool.RoundTrip(), g.check)
	}
}

// checkCommands keeps slow commands from holding others. It counts its own calls, between which the loop has read its replies.
func (g *group) checkCommands() {
	g.checking = false
	if !g.answered {
		g.round, g.atServer = g.round+1, 0
	}
	g.answered = false
	g.batches.Each((*batch).check)
	g.send()
	if g.waiting.Len()+g.batches.Len() > 0 {
		g.keepChecking()
	}
}

// disband has those who wait go by themselves, since their member has changed or has no connection for them.
func (g *group) disband() {
	g.waiting.Each(func(r *request) { r.contain(r.merge.goAlone) })
}

func (m *merging) goAlone() {
	m.r.enter(local)
	m.alone = true
	m.r.plan()
}

// refused follows the pool's refusal of a connection, which would meet the others one by one.
func (m *merging) refused() {
	if g := m.group; g != nil && g.waiting.Len() > 0 {
		m.r.router.loop.Post(g.disband)
	}
}

func (m *member) disbandGroups() {
	for _, key := range slices.Sorted(maps.Keys(m.groups)) {
		m.groups[key].disband()
	}
}

// sweepGroups forgets those that have had no request since the last sweep, unless they remember a pause.
func (m *member) sweepGroups(now time.Duration) {
	maps.DeleteFunc(m.groups, func(_ string, g *group) bool {
		idle := !g.used && g.load == 0 && !g.Paused(now-sweepInterval)
		g.used = false
		return idle
	})
}
