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

// greeting is the delegate of a hello.
type greeting struct {
	r *request
	hello.Request
	mechanisms []string
	challenge  [][]byte
}

func (c *client) greet(r *request) {
	h, err := hello.Parse(&r.cmd, c.router.view.Version)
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
	g := &greeting{r: r, Request: h}
	r.delegate, r.stats.untimed = g, h.Awaitable
	g.negotiate()
}

// resume answers, unless the hello is to wait until the client's topologyVersion is out of date.
func (g *greeting) resume() {
	r, rt := g.r, g.r.router
	r.enter(local)
	if g.measuresLeaving() {
		r.stats.untimed = true
		r.wakeUp(rt.loop.Now()+leavingDelay, g.send)
		return
	}
	if !g.Awaitable || g.Seen != rt.view.Version || r.client.draining() {
		g.send()
		return
	}
	rt.awaiting.PushBack(&r.node)
	wait := g.MaxAwait
	if rt.view.Leaving {
		wait = min(wait, leavingAwait)
	}
	r.wakeUp(rt.loop.Now()+wait, g.send)
}

func (g *greeting) abandon() { g.r.finish() }

// send sends one reply, and for a stream waits again.
func (g *greeting) send() {
	r, c, v := g.r, g.r.client, g.r.router.view
	r.enter(local)
	identity := c.listener.Identity(v)
	switch {
	case c.draining() && (!g.LoadBalanced || g.Awaitable): // a loadBalanced handshake has a request waiting behind it, which would fail
		r.answer(hello.ShuttingDown(v.Version))
	case identity == cluster.Undecided && g.isHandshake():
		g.awaitIdentity()
	case !g.Streams:
		r.answer(g.document(identity))
	default:
		c.writeBody(g.document(identity), opmsg.MoreToCome)
		g.Seen = v.Version
		if !c.behind() {
			g.resume()
		}
	}
}

func (g *greeting) document(identity cluster.Identity) []byte {
	c, v := g.r.client, g.r.router.view
	answer := hello.Answer{Limits: v.AdvertisedLimits, Version: v.Version, ConnectionID: c.id, Time: time.Now(),
		Set: c.listener.PresentedSet(v), Standalone: identity == cluster.Standalone && !g.LoadBalanced,
		Compressors: c.listener.Config.Load().Compressors, Mechanisms: g.mechanisms, Challenge: g.challenge, Times: c.times()}
	c.offer(answer.Compressors)
	return answer.Document(&g.Request)
}

// isHandshake reports whether the hello is a driver's, which keeps to the kind of server that it is first shown.
func (g *greeting) isHandshake() bool {
	return (g.Client != nil || g.r.origin.kind == translated) && !g.LoadBalanced && !g.r.cmd.Unacknowledged()
}

// awaitIdentity has the hello wait for the first answer of a server that may be a standalone.
func (g *greeting) awaitIdentity() {
	r, rt := g.r, g.r.router
	rt.awaiting.PushBack(&r.node)
	r.wakeUp(r.arrived+rt.view.HoldLimit(), func() { r.fail(command.FailedToSatisfyReadPreference, r.describeWait()) })
}

// negotiate answers a hello's questions about logins, and then goes on. A
// look-up that fails is left for saslStart to report, or to relay.
func (g *greeting) negotiate() {
	c := g.r.client
	name, asked := auth.ParseName(g.MechanismsOf)
	switch {
	case c.router.view.Config.Auth.Mode == config.AuthNone:
		g.resume()
	case !asked:
		g.speculate()
	default:
		c.lookUp(g.r, cluster.Login{Name: name}, func(rec cluster.Record) {
			g.mechanisms = rec.Mechanisms
			if g.mechanisms == nil {
				g.mechanisms = rec.Account.Mechanisms()
			}
			if rec.Err != nil {
				g.resume()
			} else {
				g.speculate()
			}
		})
	}
}

func (g *greeting) speculate() {
	c := g.r.client
	conversation, err := c.startConversation(g.Speculative, g.SpeculativeDB)
	if err != nil {
		g.resume()
		return
	}
	c.lookUp(g.r, cluster.Login{Name: conversation.Name}, func(rec cluster.Record) {
		if rec.Err == nil && rec.Account.Has(conversation.Mechanism) {
			g.challenge = c.challenge(conversation, rec.Account)
		}
		g.resume()
	})
}
