package cluster

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/mongoroute/mongoroute/internal/auth"
	"github.com/mongoroute/mongoroute/internal/awake"
	"github.com/mongoroute/mongoroute/internal/panics"
	"github.com/mongoroute/mongoroute/internal/route"
	"github.com/mongoroute/mongoroute/sdam"
)

// Relay passes one client's SCRAM login on to a server, on a goroutine and a connection
// of its own. Its methods are called on the client's loop, and so are its callbacks.
type Relay struct {
	relaySource
	directory *Directory
	loop      int
	mechanism auth.Mechanism
	first     string
	ctx       context.Context
	cancel    context.CancelCauseFunc

	onChallenge func(challenge string, err error)
	proof       chan string
	onVerdict   func(Record) // set before the proof is sent

	// Guarded by Directory.mu.
	idleSince      time.Duration // while the client has its challenge, and has yet to answer
	proving, ended bool
}

type relaySource struct {
	address netip.Addr
	name    auth.Name
}

// ErrNoPrimary is the error of a login that a secondary cannot settle.
var ErrNoPrimary = errors.New("a secondary does not accept it, and there is no primary to ask")

var errServerLost = errors.New("its server has become unavailable")

// Relay calls challenged once. Unless that has an error, Prove or Close must follow.
func (d *Directory) Relay(loop int, from netip.Addr, c *auth.Conversation, challenged func(challenge string, err error)) *Relay {
	r := &Relay{relaySource: relaySource{from, c.Name}, directory: d, loop: loop, mechanism: c.Mechanism, first: c.First(), onChallenge: challenged, proof: make(chan string, 1)}
	r.ctx, r.cancel = context.WithCancelCause(d.cluster.Ctx)
	d.mu.Lock()
	defer d.mu.Unlock()
	d.relays.waiting = append(d.relays.waiting, r)
	if len(d.relays.waiting) <= maxRelays { // beyond that, each arrival would cost a pass over a long queue; a sweep follows soon
		d.relays.dispatch(d)
	}
	return r
}

// Prove calls done once, with the server's verdict and the user's account.
func (r *Relay) Prove(proof string, done func(Record)) {
	d := r.directory
	d.mu.Lock()
	defer d.mu.Unlock()
	r.onVerdict, r.idleSince, r.proving = done, 0, true
	if r.ended {
		r.decided(Record{Err: context.Cause(r.ctx)})
	} else {
		r.proof <- proof
	}
}

// Close gives the relay up. A callback that is due still comes. r may be nil.
func (r *Relay) Close() {
	if r == nil {
		return
	}
	r.cancel(context.Canceled)
	r.directory.mu.Lock()
	defer r.directory.mu.Unlock()
	if r.directory.relays.remove(r) {
		r.challenged("", context.Canceled)
	}
}

func (r *Relay) challenged(challenge string, err error) {
	if err != nil {
		r.cancel(err)
	}
	r.directory.cluster.post(r.loop, func(Router) { r.onChallenge(challenge, err) })
}

func (r *Relay) decided(rec Record) {
	r.directory.cluster.post(r.loop, func(Router) { r.onVerdict(rec) })
}

func (r *Relay) run() {
	d := r.directory
	var rec Record
	s, challenge, err := r.open()
	if err == nil {
		d.mu.Lock()
		r.idleSince = d.now()
		d.relays.dispatch(d)
		d.mu.Unlock()
	}
	r.challenged(challenge, err)
	if err == nil {
		rec = r.finish(s)
		s.close()
	}
	r.cancel(rec.Err)
	d.mu.Lock()
	defer d.mu.Unlock()
	r.ended = true
	if r.proving {
		r.decided(rec)
	}
	d.relays.open = slices.DeleteFunc(d.relays.open, func(other *Relay) bool { return other == r })
	d.relays.dispatch(d)
}

// relayServer is a relay's connection.
type relayServer struct {
	auth.Relay
	ctx         context.Context // it also ends when the server is lost
	cancel      context.CancelCauseFunc
	deployment  *Deployment
	provisional bool
}

func (s *relayServer) close() {
	s.cancel(nil)
	if s.Conn != nil {
		_ = s.Conn.Close()
	}
}

// relayPoll is how often a relay looks at the view.
const relayPoll = 50 * time.Millisecond

// open waits for a server as a request would. A secondary's rejection makes it wait for a primary.
func (r *Relay) open() (*relayServer, string, error) {
	c := r.directory.cluster
	search, cancel := awake.WithTimeout(r.ctx, c.View().HoldLimit())
	defer cancel()
	cause := errors.New("none is suitable")
	for needsPrimary := false; ; {
		v := c.View()
		if server := route.ForLogin(v.Selectable, needsPrimary); server != nil {
			s, challenge, err := r.begin(v, server)
			if err == nil {
				return s, challenge, nil
			}
			s.close()
			rejected := errors.Is(err, auth.ErrRejected)
			if rejected && !s.provisional {
				return nil, "", err
			}
			needsPrimary, cause = needsPrimary || rejected, err
		}
		v.Deployment.Topology.RequestCheck()
		select {
		case <-time.After(relayPoll):
		case <-search.Done():
			return nil, "", fmt.Errorf("%w: %v", auth.ErrUnreachable, cause) //nolint:errorlint // a secondary's rejection is no verdict
		}
	}
}

func (r *Relay) begin(v *View, server *sdam.Server) (s *relayServer, challenge string, err error) {
	s = &relayServer{deployment: v.Deployment, provisional: v.Description.Type == sdam.ReplicaSetNoPrimary}
	s.Name, s.Mechanism = r.name, r.mechanism
	s.ctx, s.cancel = context.WithCancelCause(r.ctx)
	defer panics.Catch(&err)
	go s.watch(server.Address)
	s.Conn, s.Hello, err = v.Deployment.Network.Open(s.ctx, server.Address, server.Pool.Generation)
	if err != nil {
		return s, "", err
	}
	ctx, cancel := v.Deployment.whileConnecting(s.ctx)
	defer cancel()
	challenge, err = s.Begin(ctx, r.first)
	return s, challenge, err
}

// watch ends the wait for a server that has stopped answering. One that has only changed its role goes on.
func (s *relayServer) watch(address string) {
	began, _ := s.deployment.Topology.Description().Server(address)
	for began != nil {
		select {
		case <-time.After(relayPoll):
		case <-s.ctx.Done():
			return
		}
		if now, listed := s.deployment.Topology.Description().Server(address); listed && now.Pool.InterruptBelow > began.Pool.InterruptBelow {
			s.cancel(errServerLost)
		}
	}
}

// finish waits for the proof. If the server takes it, the directory gets the user's account.
func (r *Relay) finish(s *relayServer) (rec Record) {
	defer panics.Catch(&rec.Err)
	var proof string
	select {
	case proof = <-r.proof:
	case <-s.ctx.Done():
		return Record{Err: context.Cause(s.ctx)}
	}
	ctx, cancel := s.deployment.whileConnecting(s.ctx)
	defer cancel()
	if err := s.Prove(ctx, proof); errors.Is(err, auth.ErrRejected) {
		return Record{Rejected: true, Provisional: s.provisional}
	} else if err != nil {
		return Record{Err: err}
	}
	began := r.directory.now()
	account, err := s.Account(ctx)
	if err != nil {
		return Record{Err: err}
	}
	return r.directory.learn(s.deployment, Record{Account: account, Provisional: s.provisional}, began)
}

// learn stores a relay's account, and returns the record that now holds.
func (d *Directory) learn(from *Deployment, rec Record, began time.Duration) Record {
	d.mu.Lock()
	defer d.mu.Unlock()
	e := d.entryFor(Login{Name: rec.Account.Name()})
	switch {
	case !from.SameServers(d.cluster.View().Deployment):
		return Record{Err: errServerLost}
	case e.needsConfirming(rec):
		return Record{Err: ErrNoPrimary}
	}
	d.store(e, rec, began)
	if began <= e.invalidated {
		e.expires = 0
	}
	return rec
}
