package forward

import (
	"time"
	"unique"

	"github.com/mongoroute/mongoroute/internal/auth"
	"github.com/mongoroute/mongoroute/internal/cluster"
	"github.com/mongoroute/mongoroute/internal/config"
	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/internal/protocol/hello"
	"github.com/mongoroute/mongoroute/opmsg"
)

// helloWait is a hello that is being served.
type helloWait struct {
	hello.Request
	mechanisms []string
	challenge  [][]byte
	backlogged bool // the stream waits for the client to read
}

func (r *request) serveHello() {
	c, v := r.client, r.router.view
	h, err := hello.Parse(&r.cmd, v.Version)
	if err != nil {
		r.reject(err)
		return
	}
	if h.Client != nil && c.metadata == noMetadata {
		c.metadata, c.predatesLabels = unique.Make(*h.Client), h.PredatesLabels()
	}
	c.loadBalanced = c.loadBalanced || h.LoadBalanced
	if r.cmd.Unacknowledged() { // nobody waits for it, and it would keep the place of a client that has left
		h.Awaitable, h.Streams = false, false
	}
	r.hello = &helloWait{Request: h}
	if h.Awaitable {
		r.negotiate(r.awaitChange)
	} else {
		r.negotiate(r.sendHello)
	}
}

// awaitChange waits until the client's topologyVersion is out of date.
func (r *request) awaitChange() {
	rt := r.router
	if r.hello.Seen != rt.view.Version || r.client.draining() {
		r.sendHello()
		return
	}
	rt.awaiting.PushBack(&r.node)
	r.wakeUp(rt.loop.Now()+r.hello.MaxAwait, r.sendHello)
}

// sendHello sends one reply, and for a stream waits again.
func (r *request) sendHello() {
	r.enter(local)
	g, v := r.hello, r.router.view
	// A loadBalanced handshake has a request waiting behind it, which would fail.
	if r.client.draining() && (!g.LoadBalanced || g.Awaitable) {
		r.answer(hello.ShuttingDown(v.Version))
		return
	}
	identity := r.client.listener.Identity(v)
	if identity == cluster.Undecided && r.isHandshake() {
		r.awaitIdentity()
		return
	}
	answer := hello.Answer{Limits: v.AdvertisedLimits, Version: v.Version, ConnectionID: r.client.id, Time: time.Now(),
		Set: r.client.listener.PresentedSet(v), Compressors: r.client.listener.Config.Load().Compressors,
		Mechanisms: g.mechanisms, Challenge: g.challenge,
		Times: r.client.times(), Standalone: identity == cluster.Standalone && !g.LoadBalanced}
	r.client.offer(answer.Compressors)
	if !g.Streams {
		r.answer(answer.Document(&g.Request))
		return
	}
	r.client.writeBody(answer.Document(&g.Request), opmsg.MoreToCome)
	g.Seen = v.Version
	if g.backlogged = r.client.behind(); !g.backlogged {
		r.awaitChange()
	}
}

// isHandshake reports whether the hello is a driver's, which keeps to the kind of server that it is first shown.
func (r *request) isHandshake() bool {
	return (r.hello.Client != nil || r.parent != nil) && !r.hello.LoadBalanced && !r.cmd.Unacknowledged()
}

// awaitIdentity has the hello wait for the first answer of a server that may be a standalone.
func (r *request) awaitIdentity() {
	rt := r.router
	rt.awaiting.PushBack(&r.node)
	rt.view.Deployment.Topology.RequestCheck()
	r.wakeUp(r.arrived+rt.view.HoldLimit(), func() { r.fail(command.FailedToSatisfyReadPreference, r.describeWait()) })
}

// negotiate answers a hello's questions about logins, and then goes on. A
// look-up that fails is left for saslStart to report.
func (r *request) negotiate(then func()) {
	g := r.hello
	if r.router.view.Config.Auth.Mode == config.AuthNone {
		then()
		return
	}
	name, asked := auth.ParseName(g.MechanismsOf)
	if !asked {
		r.speculate(then)
		return
	}
	r.lookUp(name, func(rec cluster.Record) {
		if g.mechanisms = rec.Account.Mechanisms(); rec.Err != nil {
			then()
		} else {
			r.speculate(then)
		}
	})
}

func (r *request) speculate(then func()) {
	g := r.hello
	conversation, err := r.client.startConversation(g.Speculative, g.SpeculativeDB)
	if err != nil {
		then()
		return
	}
	r.lookUp(conversation.Name, func(rec cluster.Record) {
		if rec.Err == nil && rec.Account.Has(conversation.Mechanism) {
			g.challenge = r.client.challenge(conversation, rec.Account)
		}
		then()
	})
}
