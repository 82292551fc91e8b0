package forward

import (
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/mongoroute/mongoroute/internal/cluster"
	"github.com/mongoroute/mongoroute/internal/netio/buffer"
	"github.com/mongoroute/mongoroute/internal/ops/activity"
	"github.com/mongoroute/mongoroute/internal/ops/status"
	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/internal/route"
)

// stats is what the counters will be told of a request.
type stats struct {
	counted           bool            // it is a command of a client's, and not of the proxy's own making
	traffic           *status.Traffic // of the last member tried; nil if none was
	server            string          // that member
	outcome           status.Outcome
	refusal           status.Refusal
	queuedAt          time.Duration // when its last wait in the proxy began
	queued            time.Duration // in all of those that have ended
	bytesIn, bytesOut int
	held, retried     bool
	onTimeline        bool // the timeline counts it as held now
}

// include adds what happened to a script's command, and takes its outcome if its reply is passed on.
func (s *stats) include(child *stats, passed bool) {
	s.queued += child.queued
	s.held, s.retried = s.held || child.held, s.retried || child.retried
	if child.traffic != nil {
		s.traffic, s.server = child.traffic, child.server
	}
	if passed {
		s.outcome, s.refusal = child.outcome, child.refusal
	}
}

// countHeld counts the request into the cluster's hold, or out of it.
func (r *request) countHeld(n int64) {
	c := r.router.cluster
	c.HeldRequests.Add(n)
	c.HeldBytes.Add(n * int64(len(r.message.B)))
	if len(r.message.B) <= buffer.Small {
		c.HeldSmallBytes.Add(n * int64(len(r.message.B)))
	}
	if r.stats.onTimeline {
		r.stats.onTimeline = false
		c.Timeline.Release()
	}
}

func (r *request) countHold(until time.Duration) {
	rt, reason := r.router, status.NoServer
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
	rt.counters.Held[reason]++
	rt.cluster.Timeline.Hold(time.Now(), !r.stats.held)
	r.stats.held, r.stats.onTimeline = true, true
}

var retryReasons = [...]status.Retry{
	route.Answered: status.NumberRefused, route.NeverWritten: status.NeverWritten,
	route.Refused: status.NotPrimary, route.Overloaded: status.Overloaded, route.Unknown: status.Interrupted,
}

// countRetry is called when a request that has failed an attempt is sent.
func (r *request) countRetry() {
	if r.client == nil {
		return
	}
	r.router.counters.Retried[retryReasons[r.history.Last]]++
	if !r.stats.retried {
		r.stats.retried = true
		r.router.cluster.Timeline.Note(time.Now(), func(f *status.Failover) { f.Retried++ })
	}
}

func (r *request) endWait() time.Duration {
	wait := r.router.loop.Now() - r.stats.queuedAt
	r.stats.queued += wait
	return wait
}

func (r *request) countWait() {
	r.router.counters.Waits++
	r.router.counters.WaitTime += r.endWait()
}

func (r *request) countReply(reply *command.Reply, outcome route.Outcome) {
	switch {
	case reply.Clean():
		r.stats.outcome = status.OK
	case outcome == route.Refused || outcome == route.Unknown:
		r.failedFor(status.Unreachable)
	default:
		r.stats.outcome = status.ServerError
	}
}

// failedFor marks the request as failed. The first reason given stands.
func (r *request) failedFor(reason status.Refusal) {
	if r.history.MayHaveRun() {
		reason = status.OutcomeUnknown
	}
	if r.stats.outcome != status.Failed {
		r.stats.outcome, r.stats.refusal = status.Failed, reason
	}
}

func (r *request) countEnd() {
	rt, t := r.router, &r.stats
	if !t.counted {
		return
	}
	if r.abandoned {
		t.outcome = status.Cancelled
	}
	if t.outcome == status.Failed {
		if rt.counters.Refused[t.refusal]++; t.refusal.OfAvailability() {
			rt.cluster.Timeline.Note(time.Now(), func(f *status.Failover) { f.Failed++ })
		}
	}
	if t.traffic == nil {
		t.traffic = rt.counters.Traffic("")
	}
	now, latency := rt.loop.Now(), time.Duration(-1)
	if !r.waitsByDesign() && (r.hello == nil || !r.hello.Awaitable) {
		latency = now - r.arrived
	}
	t.traffic.Count(r.cmd.Info, t.outcome, latency)
	if r.cmd.Kind == command.Read && r.member != nil {
		if t.traffic.Reads++; r.constraints.Spread && t.outcome == status.OK && !r.history.Streamed {
			r.member.pace.Sample(now-r.sentAt, now)
		}
	}
	if r.shape != nil {
		r.record(now, latency)
	}
	if slow := rt.instance.Config.Load().Log.SlowRequests; slow > 0 && latency >= slow {
		r.logSlow(latency)
	}
}

// slowTime is the time from which a request is kept as a slow one, unless log.slowRequests is less. It is a server's default too.
const slowTime = 100 * time.Millisecond

func (r *request) record(now, latency time.Duration) {
	rt, t := r.router, &r.stats
	_, user := rt.view.NameOf(r.user)
	rt.cluster.Activity.Record(&activity.Sample{
		Keys: [...]string{r.client.metadata.Value().Application, user, r.shape.Namespace, r.shape.ID}, Query: r.shape.Text,
		Failed: t.outcome == status.ServerError || t.outcome == status.Failed, Latency: latency, Queued: t.queued, BytesIn: t.bytesIn, BytesOut: t.bytesOut,
	}, now)
	if latency >= earliest(slowTime, rt.instance.Config.Load().Log.SlowRequests) {
		shown := r.describe(now)
		shown.Ended, shown.Outcome = time.Now(), t.outcome.String()
		rt.cluster.Activity.AddSlow(shown)
	}
}

// logSlow names the command, its collection and its shape, and no value that the request holds.
func (r *request) logSlow(latency time.Duration) {
	db, collection, _ := strings.Cut(string(r.cmd.AppendNamespace(nil)), ".")
	fields := []zap.Field{zap.String("command", r.cmd.Info.Name), zap.Duration("duration", latency),
		zap.String("db", db), zap.Bool("held", r.stats.held), zap.Bool("retried", r.stats.retried)}
	add := func(key, value string) {
		if value != "" {
			fields = append(fields, zap.String(key, value))
		}
	}
	_, user := r.router.view.NameOf(r.user)
	add("collection", collection)
	add("server", r.stats.server)
	add("application", r.client.metadata.Value().Application)
	if add("user", user); r.shape != nil {
		add("shape", r.shape.ID)
	}
	r.client.log().Info("a slow request", fields...)
}

// noteSilence dates a failover back to when the old primary stopped answering.
func (rt *Router) noteSilence(m *cluster.Member) {
	var since time.Duration
	for _, slot := range m.Pool.Busy(rt.index) {
		if r := slot.Link.(*upstream).request; r != nil && !r.longWait {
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
