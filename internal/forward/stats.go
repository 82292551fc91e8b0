package forward

import (
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/mongoroute/mongoroute/internal/cluster"
	"github.com/mongoroute/mongoroute/internal/merge"
	"github.com/mongoroute/mongoroute/internal/ops/activity"
	"github.com/mongoroute/mongoroute/internal/ops/status"
	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/internal/protocol/legacy"
	"github.com/mongoroute/mongoroute/internal/replay"
	"github.com/mongoroute/mongoroute/internal/route"
)

// statistics observes a request, and tells the counters of it when it ends. No decision reads it.
type statistics struct {
	r       *request
	counted bool // it is a command of a client's
	untimed bool // it waits by design

	traffic           *status.Traffic // of the last member tried; nil if none was
	server            string          // that member
	outcome           status.Outcome
	refusal           status.Refusal
	code              command.Code  // of the server's error or write concern error
	queued            time.Duration // in all of its waits in the proxy
	bytesIn, bytesOut int
	held, retried     bool
	wasMerged         bool
	onTimeline        bool // the timeline counts it as held now
}

func (s *statistics) begin() { s.counted, s.bytesIn = true, len(s.r.message.B) }

func (s *statistics) use(m *member) {
	if m.traffic == nil {
		m.traffic = s.r.router.counters.Traffic(m.Address)
	}
	s.traffic, s.server = m.traffic, m.Address
}

// include adds what happened to a script's command, and takes its outcome if its reply is passed on.
func (s *statistics) include(child *statistics, passed bool) {
	s.queued += child.queued
	s.held, s.retried = s.held || child.held, s.retried || child.retried
	if child.traffic != nil {
		s.traffic, s.server = child.traffic, child.server
	}
	if passed {
		s.outcome, s.refusal, s.code = child.outcome, child.refusal, child.code
	}
}

func (s *statistics) hold(until time.Duration) {
	r, reason := s.r, status.NoServer
	switch {
	case r.client == nil:
		return
	case r.stopsAtPause():
		reason = status.Paused
	case r.constraints.Skip != 0:
		reason = status.Lagging
	case until != 0:
		reason = status.Backoff
	}
	r.router.counters.Held[reason]++
	r.router.cluster.Timeline.Hold(time.Now(), !s.held)
	s.held, s.onTimeline = true, true
}

// waited follows a stage in which the request has waited in the proxy.
func (s *statistics) waited(in stage, took time.Duration) {
	rt := s.r.router
	s.queued += took
	switch {
	case in == catchingUp:
		rt.counters.ReadWaits++
		rt.counters.ReadWaitTime += took
	case in == queued || in == merged:
		rt.counters.Waits++
		rt.counters.WaitTime += took
	case s.onTimeline:
		s.onTimeline = false
		rt.cluster.Timeline.Release()
	}
}

var retryReasons = [...]status.Retry{
	route.Answered: status.NumberRefused, route.NeverWritten: status.NeverWritten,
	route.Refused: status.NotPrimary, route.Overloaded: status.Overloaded, route.Unknown: status.Interrupted,
}

// attempt is called for each one.
func (s *statistics) attempt() {
	r := s.r
	if r.client == nil || !r.history.Tried() || r.history.Last == route.Answered && r.history.Class == route.Read { // that one has fallen back
		return
	}
	r.router.counters.Retried[retryReasons[r.history.Last]]++
	if !s.retried {
		s.retried = true
		r.router.cluster.Timeline.Note(time.Now(), func(f *status.Failover) { f.Retried++ })
	}
}

// merged is for a request that is answered out of a batch.
func (s *statistics) merged(kind merge.Kind) {
	s.wasMerged = true
	s.r.router.counters.Merged[kind].Requests++
}

func (s *statistics) reply(reply *command.Reply, outcome route.Outcome) {
	switch {
	case reply.Clean():
		s.outcome = status.OK
	case outcome == route.Refused || outcome == route.Unknown:
		s.fail(status.Unreachable)
	default:
		s.outcome, s.code = status.ServerError, reply.FirstFault().Code
	}
}

// fail marks the request as failed. The first reason given stands.
func (s *statistics) fail(reason status.Refusal) {
	if s.r.history.MayHaveRun() {
		reason = status.OutcomeUnknown
	}
	if s.outcome != status.Failed {
		s.outcome, s.refusal = status.Failed, reason
	}
}

// cancel is fail with a reason that outranks any other.
func (s *statistics) cancel(reason status.Refusal) { s.outcome, s.refusal = status.Failed, reason }

func (s *statistics) answer(body []byte) {
	r := s.r
	if s.outcome == status.Cancelled { // the default, until there is an answer
		s.outcome = status.OK
	}
	if r.pieces != nil {
		body = nil
	}
	s.bytesOut += len(body)
	if r.router.view.Comparison != nil && s.outcome == status.OK && r.shape != nil {
		r.router.offer(r, body)
	}
}

func (s *statistics) waitsByDesign() bool {
	r := s.r
	return s.untimed || r.work.Traits.Waits || r.history.Streamed && r.cmd.MayStream()
}

func (s *statistics) end() {
	r, rt := s.r, s.r.router
	if !s.counted {
		s.countConcern()
		return
	}
	s.countReplay()
	if r.abandoned {
		s.outcome = status.Cancelled
	}
	if s.outcome == status.Failed {
		rt.counters.Refused[s.refusal]++
	}
	if s.outcome == status.Failed && s.refusal.OfAvailability() {
		rt.cluster.Timeline.Note(time.Now(), func(f *status.Failover) { f.Failed++ })
	}
	if s.traffic == nil {
		s.traffic = rt.counters.Traffic("")
	}
	now, latency := rt.loop.Now(), time.Duration(-1)
	if !s.waitsByDesign() {
		latency = now - r.arrived
	}
	s.traffic.Count(r.cmd.Info, s.outcome, latency)
	if r.cmd.Kind == command.Read && r.member != nil {
		s.traffic.Reads++
	}
	if r.shape != nil && !r.cmd.Is("ping") { // which is an old driver's heartbeat
		s.countOperation()
		s.record(now, latency)
	}
	if slow := rt.instance.Config.Load().Log.SlowRequests; slow > 0 && latency >= slow {
		s.logSlow(latency)
	}
}

// countOperation keeps reads and writes apart, so that many of one cannot hide the trouble of the other.
func (s *statistics) countOperation() {
	r, counters := s.r, &s.r.router.counters
	switch kind := r.cmd.Kind; {
	case r.cancelled == byOperator || s.waitsByDesign() && (s.outcome == status.Cancelled || s.code == command.CursorKilled):
	case kind == command.Write && r.cmd.InTransaction && s.outcome == status.OK: // its commit decides
	case kind == command.Write || kind == command.Output || kind == command.Commit:
		counters.Writes.Count(s.outcome)
	case kind == command.GetMore || r.cmd.Info.HasQuery:
		counters.Reads.Count(s.outcome)
	}
}

// countConcern is for a command of the proxy's own. An old opcode's write has counted as a success
// by the time that getLastError waits for its write concern, so a failure of that counts as another write's.
func (s *statistics) countConcern() {
	r := s.r
	if r.origin.kind != scriptStep || r.cmd.Kind != command.Write {
		return
	}
	_, isOld := r.origin.run.script.(*legacy.Session)
	switch {
	case !isOld:
	case r.abandoned:
		r.router.counters.Writes.Count(status.Cancelled)
	case s.outcome == status.Failed || s.code != 0 && s.code != command.Unauthorized: // after that, it asks in another way
		r.router.counters.Writes.Count(status.ServerError)
	}
}

// shownOutcome is in an operator's words.
func (s *statistics) shownOutcome() string {
	switch {
	case s.r.cancelled == byOperator:
		return "cancelled"
	case s.outcome == status.Cancelled:
		return "client left"
	}
	return s.outcome.String()
}

// countReplay is for the writes whose standing with replay shows only at their end.
func (s *statistics) countReplay() {
	r := s.r
	switch {
	case r.history.Class == route.IndexBuild && r.history.MayHaveRun() && s.outcome == status.OK:
		r.router.countReplay(replay.Outcome(replay.OfIndex, replay.Replayed))
	case s.refusal == status.OutcomeUnknown:
		r.router.countReplay(replay.Outcome(replay.OfWrite, r.wrap.plain))
	}
}

func (rt *Router) countReplay(t replay.Tally) {
	switch {
	case t.Result == "":
	case t.Unprotected:
		rt.counters.Unprotected.Add(string(t.Kind), string(t.Result), 1)
	default:
		rt.counters.Replays.Add(string(t.Kind), string(t.Result), 1)
		rt.cluster.Timeline.NoteReplay(time.Now(), string(t.Kind), string(t.Result))
	}
}

// slowTime is the time from which a request is kept as a slow one, unless log.slowRequests is less. It is a server's default too.
const slowTime = 100 * time.Millisecond

func (s *statistics) record(now, latency time.Duration) {
	r, rt := s.r, s.r.router
	_, user := rt.view.NameOf(r.user)
	rt.samples.Add(&rt.cluster.Activity, &activity.Sample{
		Ended: now, Merged: s.wasMerged,
		Keys: [...]string{r.client.metadata.Value().Application, user, r.shape.Namespace, r.shape.ID}, Query: r.shape.Text,
		Failed: s.outcome == status.ServerError || s.outcome == status.Failed, Latency: latency, Queued: s.queued, BytesIn: s.bytesIn, BytesOut: s.bytesOut,
	})
	if latency >= earliest(slowTime, rt.instance.Config.Load().Log.SlowRequests) {
		shown := rt.describe(r, now)
		shown.Ended, shown.Outcome = time.Now(), s.shownOutcome()
		shown.MayHaveGoneOn = shown.Writes && r.abandoned && (r.unanswered || r.history.MayHaveRun()) && r.cancelled == notCancelled
		rt.cluster.Activity.AddSlow(shown)
	}
}

// logSlow names the command, its collection and its shape, and no value that the request holds.
func (s *statistics) logSlow(latency time.Duration) {
	r := s.r
	db, collection, _ := strings.Cut(string(r.cmd.AppendNamespace(nil)), ".")
	fields := []zap.Field{zap.String("command", r.cmd.Info.Name), zap.Duration("duration", latency),
		zap.String("db", db), zap.Bool("held", s.held), zap.Bool("retried", s.retried)}
	add := func(key, value string) {
		if value != "" {
			fields = append(fields, zap.String(key, value))
		}
	}
	_, user := r.router.view.NameOf(r.user)
	add("collection", collection)
	add("server", s.server)
	add("application", r.client.metadata.Value().Application)
	add("user", user)
	if r.shape != nil {
		add("shape", r.shape.ID)
	}
	r.client.log().Info("a slow request", fields...)
}

// noteSilence dates a failover back to when the old primary stopped answering.
func (rt *Router) noteSilence(m *cluster.Member) {
	var since time.Duration
	for _, slot := range m.Pool.Busy(rt.index) {
		if r := slot.Link.(*upstream).request; r != nil && !r.work.Traits.Waits {
			since = max(earliest(since, r.arrived), r.member.lastHeard)
		}
	}
	if since == 0 {
		return
	}
	now := time.Now()
	began := now.Add(since - rt.loop.Now())
	rt.cluster.Timeline.Note(now, func(f *status.Failover) {
		if f.From == m.Address && began.Before(f.Began) {
			f.Began = began
		}
	})
}
