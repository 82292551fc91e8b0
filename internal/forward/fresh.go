package forward

import (
	"cmp"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/mongoroute/mongoroute/internal/list"
	"github.com/mongoroute/mongoroute/internal/ops/status"
	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/internal/reads"
	"github.com/mongoroute/mongoroute/internal/route"
	"github.com/mongoroute/mongoroute/internal/rules"
	"github.com/mongoroute/mongoroute/sdam"
	"github.com/mongoroute/mongoroute/selector"
)

// freshRead keeps a read from members that would give it stale data. question.go and catchup.go have the waiting.
type freshRead struct {
	r *request
	reads.Freshness
	level reads.Level
	want  reads.Points

	guarded       bool // it must see all that it would on the primary
	asked         bool // the primary has said how much that is, and want is set
	secondaryOnly bool // its mode is secondary, so it never falls back
	gaveUp        bool // it has waited in vain, and waits no more
	fallback      status.Fallback
	fellBack      bool

	// silentFrom is when it found its member silent, with so many replies.
	silentFrom time.Duration
	replies    uint64
}

// buildsTogether is the wire version (MongoDB 4.4) from which a secondary has an index as soon as it has the write that made it.
const buildsTogether = 9

var primaryOnly = bsoncore.NewDocumentBuilder().AppendString("mode", "primary").Build()

// configure applies the read settings of the rules that match, and else the listener's.
func (f *freshRead) configure(matched []*rules.Rule) {
	cmd := &f.r.cmd
	if cmd.Kind != command.Read && cmd.Kind != command.Output && cmd.Kind != command.GetMore || cmd.InTransaction {
		return
	}
	if traits := &f.r.work.Traits; traits.Shape != nil { // a cursor keeps its query's
		f.Freshness = traits.Freshness
		f.guard()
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

func (f *freshRead) guard() {
	if !f.ReadYourWrites {
		return
	}
	level, spreads := reads.LevelOf(&f.r.cmd)
	f.level, f.guarded = level, true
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
	if f.guarded && !saysHowFar(rt.view.Description) {
		f.fallBack(status.Unconfirmed)
		return rt.planner.Choose(&r.cmd, &r.constraints)
	}
	if f.lacksPrimary() {
		return route.None, nil
	}
	if f.guarded && !f.secondaryOnly && r.cmd.Is("listIndexes") && rt.view.AdvertisedLimits.MaxWireVersion < buildsTogether {
		f.fallBack(status.Index)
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

// saysHowFar reports false for a service whose primary has no terms, or no last write in its hello.
func saysHowFar(d *sdam.Description) bool {
	primary, known := d.Primary()
	return !known || !primary.ElectionID.IsZero() && !primary.OpTime.Timestamp.IsZero()
}

// lacksPrimary reports whether the read has none to ask. Another loop may have written to one that this is about to hear of.
func (f *freshRead) lacksPrimary() bool {
	rt := f.r.router
	return f.guarded && !f.asked && (rt.question.election.IsZero() || rt.question.election != electionOf(rt.cluster.View().Description))
}

// staleMembers returns a bit for each member that the read must not go to.
func (f *freshRead) staleMembers(mode selector.Mode) (skip uint64) {
	rt := f.r.router
	for i, m := range rt.members {
		if s := &rt.view.Selectable.Servers[i]; s.Type == sdam.RSSecondary && mode != selector.Primary && !f.suits(m, s) {
			skip |= 1 << i
		}
	}
	return skip
}

// suits reports whether a secondary has what the read must see, or is worth waiting for. It notes the reason if not.
func (f *freshRead) suits(m *member, s *sdam.Server) bool {
	why := status.Behind
	switch {
	case f.MaxLag != 0 && f.lagsTooFar(m):
		why = status.MaxLag
	case !f.asked || !m.Progress.Silent.Load() && m.Progress.Covers(f.want):
		return true
	case m.Progress.Silent.Load() || m.Progress.Behind[f.level].Load():
		m.catchUps[f.level].recheck(f, s)
	case !f.gaveUp:
		return true
	}
	f.fallback = max(f.fallback, why)
	return false
}

func (f *freshRead) lagsTooFar(m *member) bool {
	lag, known := m.Progress.Lag(f.r.now())
	return !known || lag > f.MaxLag
}

// reliesOn reports whether the read relies on the Progress of the member with this description.
func (f *freshRead) reliesOn(s *sdam.Server) bool {
	return f.guarded && s.Type == sdam.RSSecondary && f.r.router.view.Description.Type != sdam.Single
}

// tied reports whether the read is a getMore. That can go to no other member, so it goes on when a wait fails.
func (f *freshRead) tied() bool { return f.r.cmd.Kind == command.GetMore }

// mustAsk reports whether the read needs the primary's word before it goes to this server.
func (f *freshRead) mustAsk(s *sdam.Server) bool {
	q := &f.r.router.question
	switch {
	case !f.guarded || q.election.IsZero():
		return false
	case f.reliesOn(s):
		return !f.asked && !f.gaveUp
	}
	return f.level == reads.Majority && q.unsettled()
}

// ask has the read wait for that. It has chosen the member at index.
func (f *freshRead) ask(index int) {
	r, rt := f.r, f.r.router
	f.waitIn(asking, index)
	switch primary, _ := rt.view.Description.Primary(); {
	case f.tied():
		r.wakeUp(r.wait.since+rt.maxWait(primary)+route.OpeningTime(primary), f.unanswered)
	case r.cmd.MaxTime != 0:
		r.wakeUp(r.deadline(), r.retry)
	}
	rt.question.askIn(0)
}

func (f *freshRead) waitIn(next stage, index int) {
	r := f.r
	r.enter(local)
	r.member, r.server = r.router.members[index], &r.router.view.Description.Servers[index]
	r.stats.server = r.member.Address
	r.enter(next)
}

// answered takes how far the primary had got, at some time after the read arrived.
func (f *freshRead) answered(primary reads.Points) {
	r, rt := f.r, f.r.router
	r.enter(local)
	want, reached := f.level.Needs(primary, reads.TimeAskedFor(&r.cmd))
	f.want, f.asked = want, true
	switch index := slices.Index(rt.members, r.member); {
	case !reached && !f.secondaryOnly:
		f.fallBack(status.Unconfirmed)
		r.plan()
	case f.tied():
		f.gaveUp = !f.suits(r.member, r.server)
		r.plan()
	case index >= 0 && r.server == &rt.view.Description.Servers[index] && f.reliesOn(r.server) && f.suits(r.member, r.server):
		r.approach(index) // a second choice would favour the primary under mode nearest
	default:
		r.plan()
	}
}

// unanswered is for a read whose question has failed.
func (f *freshRead) unanswered() {
	r := f.r
	r.enter(local)
	if f.secondaryOnly {
		r.hold(r.router.loop.Now() + aliveInterval)
		return
	}
	f.gaveUp = true
	f.fallBack(status.Unconfirmed)
	r.plan()
}

// mustWait reports whether the read must not go to this member yet.
func (f *freshRead) mustWait(m *member, s *sdam.Server) bool {
	return f.reliesOn(s) && (!f.tied() || !f.gaveUp) && !m.Progress.Covers(f.want)
}

// await has the read wait for the member at index.
func (f *freshRead) await(index int) {
	f.waitIn(catchingUp, index)
	f.r.member.catchUps[f.level].keepAsking()
}

// queue returns the list for the request's stage.
func (f *freshRead) queue() *list.List[*request] {
	if f.r.stage == asking {
		return &f.r.router.question.waiting
	}
	return &f.r.member.catchUps[f.level].waiting
}

// missesIndex reports whether a secondary may have failed the read only because it is still building an index.
func (f *freshRead) missesIndex(reply *command.Reply) bool {
	r := f.r
	return f.reliesOn(r.server) && !f.secondaryOnly && r.history.Class == route.Read && r.resendable() && reply.LacksIndex()
}

// countsOnPrimary reports whether the read must say so, since a primary that has just stepped down would serve it otherwise.
func (f *freshRead) countsOnPrimary(s *sdam.Server) bool {
	return f.guarded && (s.Type == sdam.Mongos || s.Type == sdam.RSPrimary && f.r.router.view.Description.Type != sdam.Single)
}

func (f *freshRead) adapt(edits *command.Edits) {
	if r := f.r; f.countsOnPrimary(r.server) && r.cmd.ReadPreference.Present() {
		edits.ReadPreference = primaryOnly
	}
}

// admitsSecondaries reports whether the request has gone to a mongos that may run it on secondaries.
func (f *freshRead) admitsSecondaries() bool {
	r := f.r
	return r.server.Type == sdam.Mongos && !f.guarded && r.router.planner.Mode(&r.cmd, new(route.Constraints)) != selector.Primary
}

// replied learns how fast the member is.
func (f *freshRead) replied(reply *command.Reply) {
	r := f.r
	if r.cmd.Kind == command.Read && r.constraints.Spread && r.origin.isClients() && reply.Clean() && !r.abandoned && !r.history.Streamed {
		now := r.router.loop.Now()
		r.member.pace.Sample(now-r.sentAt, now)
	}
}
