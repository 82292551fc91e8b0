package forward

import (
	"cmp"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/mongoroute/mongoroute/internal/list"
	"github.com/mongoroute/mongoroute/internal/ops/status"
	"github.com/mongoroute/mongoroute/internal/protocol/bsonwalk"
	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/internal/reads"
	"github.com/mongoroute/mongoroute/internal/route"
	"github.com/mongoroute/mongoroute/internal/rules"
	"github.com/mongoroute/mongoroute/sdam"
	"github.com/mongoroute/mongoroute/selector"
)

// freshRead keeps a read from members that would give it stale data. catchup.go has the waiting.
type freshRead struct {
	r *request
	reads.Freshness
	want  reads.Position
	level reads.Level

	guarded       bool // want and level are set
	secondaryOnly bool // its mode is secondary, so it never falls back
	gaveUp        bool // it has waited for a member in vain, and waits for no other
	fallback      status.Fallback
	fellBack      bool

	term int64 // of its member's Progress when it was sent
	// silentFrom is when it found that member silent, with so many replies.
	silentFrom time.Duration
	replies    uint64
}

var primaryOnly = bsoncore.NewDocumentBuilder().AppendString("mode", "primary").Build()

// configure applies the read settings of the rules that match, and else the listener's.
func (f *freshRead) configure(matched []*rules.Rule) {
	cmd := &f.r.cmd
	if cmd.Kind != command.Read && cmd.Kind != command.Output || cmd.InTransaction {
		return
	}
	settings, named := f.r.client.listener.Config.Load(), cmd.ReadPreference.Present()
	preference := settings.ReadPreference
	f.ReadYourWrites = settings.ReadYourWrites
	if preference != nil {
		f.MaxLag = preference.MaxLag
	}
	for _, rule := range slices.Backward(matched) { // the first has the last word
		if on := rule.ReadYourWrites; on != nil && (*on || !named) {
			f.ReadYourWrites = *on
		}
		if rule.ReadPreference != nil && !named {
			preference, f.MaxLag = rule.ReadPreference, cmp.Or(rule.ReadPreference.MaxLag, f.MaxLag)
		}
	}
	if preference != nil {
		cmd.PreferByDefault(preference.Document)
	}
	if cmd.Controls || cmd.Info.BeforeLogin { // they show no data, and may be the way out of what keeps a member behind
		f.Freshness = reads.Freshness{}
	}
	f.guard()
}

// guard notes the writes that have been acknowledged by now.
func (f *freshRead) guard() {
	if !f.ReadYourWrites {
		return
	}
	memory := f.r.router.view.Deployment.Memory
	f.want, f.guarded = memory.Written.Get(), true
	level, spreads := reads.LevelOf(&f.r.cmd, memory.ReadConcern.Level())
	f.level = level
	if !spreads {
		f.fallBack(status.ReadConcern)
	}
}

// fallBack sends the read to the primary, whatever its preference.
func (f *freshRead) fallBack(why status.Fallback) {
	if mode := f.mode(); mode != selector.Primary && mode != selector.PrimaryPreferred {
		f.countFallback(why)
	}
	f.r.constraints.NeedsPrimary = true
}

func (f *freshRead) mode() selector.Mode { return f.r.router.planner.Mode(&f.r.cmd, &f.r.constraints) }

func (f *freshRead) countFallback(why status.Fallback) {
	if !f.fellBack {
		f.fellBack = true
		f.r.router.counters.Fallbacks[why]++
	}
}

// choose is the planner's choice, among the members that have or may soon have what the request must see.
func (f *freshRead) choose() (int, *command.Error) {
	r, rt := f.r, f.r.router
	kind := rt.view.Description.Type
	if f.guarded && kind == sdam.Sharded { // a mongos would wait for a stuck secondary for ever
		f.fallBack(status.Sharded)
	}
	if f.Freshness == (reads.Freshness{}) || kind != sdam.ReplicaSetWithPrimary && kind != sdam.ReplicaSetNoPrimary {
		return rt.planner.Choose(&r.cmd, &r.constraints)
	}
	mode := f.mode()
	f.secondaryOnly = mode == selector.Secondary
	if f.guarded && mode != selector.Primary {
		f.updateWant()
		mode = f.mode()
	}
	r.constraints.Skip = f.staleMembers(mode)
	index, err := rt.planner.Choose(&r.cmd, &r.constraints)
	displaced := index == route.None && err == nil && r.constraints.Skip != 0 && !f.secondaryOnly
	if displaced {
		index, err = rt.planner.Choose(&r.cmd, &route.Constraints{NeedsPrimary: true, Skip: r.constraints.Skip})
	}
	if index != route.None && rt.view.Description.Servers[index].Type == sdam.RSPrimary && (displaced || f.gaveUp || mode == selector.SecondaryPreferred) {
		f.countFallback(f.fallback)
	}
	return index, err
}

// updateWant follows an election, and adds the time of the read's own concern.
// If that is later than any that this instance has seen, the read falls back if it may.
func (f *freshRead) updateWant() {
	memory := f.r.router.view.Deployment.Memory
	if written := memory.Written.Get(); written.Term != f.want.Term {
		f.want = written
	}
	switch asked := reads.TimeAskedFor(&f.r.cmd); {
	case asked <= f.want.At:
	case asked <= memory.Latest.Operation():
		f.want.At = asked
	case !f.secondaryOnly:
		f.fallBack(status.Unconfirmed)
	}
}

// staleMembers returns a bit for each member that the read must not go to, and notes the reason.
func (f *freshRead) staleMembers(mode selector.Mode) (skip uint64) {
	rt := f.r.router
	for i, m := range rt.members {
		s := &rt.view.Selectable.Servers[i]
		why := status.Behind
		switch {
		case s.Type == sdam.RSPrimary && f.guarded && command.TermOf(s.ElectionID) < f.want.Term && rt.view != rt.cluster.View():
			// Another loop has written to a primary that this one is about to hear of.
		case s.Type != sdam.RSSecondary || mode == selector.Primary:
			continue
		case f.MaxLag != 0 && f.lagsTooFar(m):
			why = status.MaxLag
		case !f.guarded || !m.Progress.Silent.Load() && m.Progress.Covers(f.want, f.level):
			continue
		case m.Progress.Silent.Load() || m.Progress.Behind[f.level].Load():
			m.catchUps[f.level].recheck(f, s)
		case !f.gaveUp && f.want.Term != 0:
			continue
		}
		skip, f.fallback = skip|1<<i, max(f.fallback, why)
	}
	return skip
}

func (f *freshRead) lagsTooFar(m *member) bool {
	lag, known := m.Progress.Lag(f.r.now())
	return !known || lag > f.MaxLag
}

// mustWait reports whether the read must not go to this member yet.
func (f *freshRead) mustWait(m *member, s *sdam.Server) bool {
	return f.reliesOn(s) && !m.Progress.Covers(f.want, f.level)
}

// reliesOn reports whether the read relies on the Progress of the member with this description.
func (f *freshRead) reliesOn(s *sdam.Server) bool {
	return f.guarded && s.Type == sdam.RSSecondary && f.r.router.view.Description.Type != sdam.Single
}

// await has the read wait for the member at index.
func (f *freshRead) await(index int) {
	r := f.r
	r.enter(local)
	r.member, r.server = r.router.members[index], &r.router.view.Description.Servers[index]
	r.stats.server = r.member.Address
	r.enter(catchingUp)
	r.member.catchUps[f.level].keepAsking()
}

func (f *freshRead) queue() *list.List[*request] { return &f.r.member.catchUps[f.level].waiting }

// unconfirmed is for a read whose probe the member has refused, as it may well refuse the read.
func (f *freshRead) unconfirmed(reply *command.Reply) {
	r := f.r
	switch {
	case !f.secondaryOnly:
		f.gaveUp, f.fallback = true, status.Unconfirmed
		r.retry()
	case reply.Code == command.Unauthorized:
		r.reject(&command.Error{Code: reply.Code, Message: "not authorized on " + string(r.cmd.DB) + " to read that collection"})
	default:
		r.hold(r.router.loop.Now() + recheckInterval)
	}
}

func (f *freshRead) adapt(edits *command.Edits) {
	r := f.r
	if !f.guarded {
		return
	}
	f.term = r.member.Progress.Term()
	if r.server.Type == sdam.Mongos && r.cmd.ReadPreference.Present() {
		edits.ReadPreference = primaryOnly
	}
	if f.level == reads.Majority && r.server.Type == sdam.RSPrimary {
		if at := reads.TimeToAwait(&r.cmd, r.server); edits.StripTime || at > reads.TimeAskedFor(&r.cmd) {
			edits.After = at
		}
	}
}

// admitsSecondaries reports whether the request has gone to a mongos that may run it on secondaries.
func (f *freshRead) admitsSecondaries() bool {
	r := f.r
	return r.server.Type == sdam.Mongos && !f.guarded && r.router.planner.Mode(&r.cmd, new(route.Constraints)) != selector.Primary
}

// replied learns from any reply, before that leaves, how far the writes or its member have got, and how fast that is.
func (f *freshRead) replied(reply *command.Reply) {
	r, written := f.r, &f.r.deployment.Memory.Written
	switch kind := r.cmd.Kind; {
	case kind == command.Read:
		f.readReplied(reply)
	case kind == command.Output || r.work.Traits.Writes: // on a secondary, only the cluster's time takes in the write
		at := command.TimestampOf(bsonwalk.Lookup(reply.ClusterTime, "clusterTime"))
		written.Raise(reads.Position{Term: written.Get().Term, At: at})
	case r.server.Type == sdam.RSPrimary && (kind == command.Commit || (kind == command.Write || kind == command.Unknown) && !r.cmd.InTransaction):
		term := max(reply.Term, command.TermOf(r.server.ElectionID))
		if term < written.Get().Term { // its member may have been elected again since it was chosen
			if primary, known := r.router.cluster.View().Description.Primary(); known && primary.Address == r.member.Address {
				term = command.TermOf(primary.ElectionID)
			}
		}
		written.Raise(reads.Position{Term: term, At: reply.OperationTime})
	}
}

func (f *freshRead) readReplied(reply *command.Reply) {
	r := f.r
	if f.guarded && reply.OK && r.server.Type == sdam.RSSecondary {
		r.member.Progress.Raise(reads.Position{Term: f.term, At: reply.OperationTime}, reads.Local)
	}
	if r.constraints.Spread && r.origin.isClients() && reply.Clean() && !r.abandoned && !r.history.Streamed {
		now := r.router.loop.Now()
		r.member.pace.Sample(now-r.sentAt, now)
	}
}
