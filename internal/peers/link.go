package peers

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"
	"time"

	"github.com/hashicorp/yamux"
	"go.uber.org/zap"

	"github.com/mongoroute/mongoroute/internal/awake"
)

const (
	stateInterval = time.Second
	// silenceLimit ends a link whose peer has not answered.
	silenceLimit = 5 * time.Second
	// A peer that has fallen silent may still have clients, and counts as absent for as long as it could keep
	// their transactions. One that has closed its link has stopped, or is about to make another.
	rememberSilent, rememberClosed = 2 * time.Minute, time.Second
	// tokenGrace lets a reload that changes the token reach every instance over the links that there are.
	tokenGrace = 10 * time.Second
)

var errSilent = errors.New("it does not answer")

const stateMethod Method[bool, State] = "state"

// serve returns when the link has ended. began and ended run under the lock.
func (g *Group) serve(l *link, began, ended func()) {
	settings := yamux.DefaultConfig()
	settings.EnableKeepAlive, settings.LogOutput = false, io.Discard
	start := yamux.Client
	if l.address == "" {
		start = yamux.Server
	}
	session, _ := start(l.conn, settings) // it fails only for wrong settings
	defer session.Close()
	defer context.AfterFunc(g.ctx, func() { _ = session.Close() })()
	go g.serveCalls(session)

	var p *Peer
	g.update(func() {
		p = g.join(l, session)
		began()
	})
	cause := g.watch(p, session, l.token)
	g.update(func() {
		g.leave(p, session, cause)
		ended()
	})
}

// join is called under the lock.
func (g *Group) join(l *link, session *yamux.Session) *Peer {
	p := g.peers[l.peer]
	if p == nil {
		p = &Peer{id: l.peer, address: l.conn.RemoteAddr().String()}
		g.peers[p.id] = p
	}
	if l.address != "" {
		p.address = l.address
		g.forget(l.address, p.id)
	}
	p.sessions, p.since = append(p.sessions, session), time.Now()
	if len(p.sessions) == 1 {
		g.log.Info("linked to a peer", zap.String("peer", p.address))
	}
	return p
}

// leave is called under the lock.
func (g *Group) leave(p *Peer, session *yamux.Session, cause error) {
	p.sessions = slices.DeleteFunc(p.sessions, func(s *yamux.Session) bool { return s == session })
	p.since = time.Now()
	if len(p.sessions) > 0 || g.ctx.Err() != nil {
		return
	}
	g.remember(p, !errors.Is(cause, errSilent))
	p.forgetAt = p.since.Add(rememberClosed)
	level := zap.InfoLevel
	if errors.Is(cause, errSilent) {
		p.forgetAt, level = p.since.Add(rememberSilent), zap.WarnLevel
	}
	g.log.Log(level, "lost the link to a peer", zap.String("peer", p.address), zap.Error(cause))
}

// watch keeps the peer's state fresh, and returns why the session is of no more use.
func (g *Group) watch(p *Peer, session *yamux.Session, token string) error {
	ctx, cancel := context.WithCancel(g.ctx)
	defer cancel()
	var outdated time.Time
	for first := true; ; first = false {
		limited, stop := awake.WithTimeout(ctx, silenceLimit)
		asked := time.Now()
		state, err := stateMethod.callOn(limited, session, true)
		if limited.Err() != nil {
			err = errSilent
		}
		stop()
		if err != nil {
			return err
		}
		g.update(func() { g.noteState(p, state, asked) })
		if first {
			go g.deliver(ctx, p, session)
		}
		switch settings := g.current(); {
		case settings.Token == token && len(settings.Names) > 0:
		case time.Since(cmp.Or(outdated, time.Now())) > tokenGrace:
			return errors.New("admin.token or peers has changed")
		default:
			outdated = cmp.Or(outdated, time.Now())
		}
		select {
		case <-time.After(stateInterval):
		case <-session.CloseChan():
			return io.EOF
		}
	}
}

// noteState is called under the lock.
func (g *Group) noteState(p *Peer, state State, asked time.Time) {
	p.state, p.started = state, asked.Add(-state.Uptime)
	if len(state.Own) > 0 && !slices.Contains(state.Own, p.address) {
		p.address = slices.Min(state.Own)
	}
}

// Join waits a moment for the first links, and returns what each peer says of itself once all of them are made.
// A peer that changes its state after that has this instance among its own.
func (g *Group) Join(ctx context.Context, patience time.Duration) (states []State) {
	members := g.Settle(ctx, patience)
	ctx, cancel := awake.WithTimeout(ctx, patience)
	defer cancel()
	for _, reply := range stateMethod.CallEach(ctx, g, members, true) {
		if reply.Err == nil {
			states = append(states, reply.Result)
		} else {
			g.log.Warn("starting without word from a peer", zap.Error(reply.Err))
		}
	}
	return states
}
