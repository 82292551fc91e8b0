package forward

import (
	"cmp"
	"errors"

	"github.com/mongoroute/mongoroute/internal/auth"
	"github.com/mongoroute/mongoroute/internal/cluster"
	"github.com/mongoroute/mongoroute/internal/config"
	"github.com/mongoroute/mongoroute/internal/protocol/command"
)

// This file takes a client through SCRAM. The proxy checks the proof itself, with an account that it may
// first have to learn by relaying the conversation to a server.

func (c *client) startSCRAM(r *request) {
	conversation, err := c.startConversation(r.cmd.Body, r.cmd.DB)
	if err != nil {
		r.reject(err)
		return
	}
	c.findChallenge(r, conversation)
}

func (c *client) startConversation(request, db []byte) (*auth.Conversation, *command.Error) {
	conversation, err := auth.Start(request, db)
	if err != nil {
		return nil, err
	}
	return conversation, c.mayLogInAs(conversation.Name)
}

func (c *client) findChallenge(r *request, conversation *auth.Conversation) {
	c.lookUp(r, cluster.Login{Name: conversation.Name}, func(rec cluster.Record) {
		switch {
		case errors.Is(rec.Err, cluster.ErrStranger):
			c.relay(r, conversation)
		case rec.Err != nil:
			c.cannotCheck(r, conversation.Name, rec.Err)
		case rec.Account.IsTurnedOff(conversation.Mechanism):
			r.reject(auth.TurnedOff(conversation.Mechanism))
		default:
			r.answer(command.Success(c.challenge(conversation, rec.Account)...))
		}
	})
}

// converse gives up any conversation before this one, which may be nil.
func (c *client) converse(conversation *auth.Conversation) *login {
	c.login = cmp.Or(c.login, new(login))
	c.login.relay.Close()
	c.login.conversation, c.login.relay = conversation, nil
	return c.login
}

func (c *client) challenge(conversation *auth.Conversation, account *auth.Account) [][]byte {
	c.converse(conversation)
	return conversation.Challenge(account)
}

func (c *client) relay(r *request, conversation *auth.Conversation) {
	rt, l, resume := c.router, c.converse(nil), c.awaitDirectory(r)
	l.relay = rt.cluster.Directory.Relay(rt.index, c.peer.Addr(), conversation, func(challenge string, err error) {
		resume(func() {
			switch {
			case err == nil:
				l.conversation = conversation
				r.answer(command.Success(conversation.Relay(challenge)...))
			case errors.Is(err, cluster.ErrKnown):
				c.findChallenge(r, conversation)
			case errors.Is(err, auth.ErrTurnedOff):
				r.reject(command.Errorf(command.MechanismUnavailable, "%v", err))
			case errors.Is(err, auth.ErrRejected):
				r.answer(command.Success(c.challenge(conversation, nil)...))
			default:
				c.cannotCheck(r, conversation.Name, err)
			}
		})
	})
}

func (c *client) continueSCRAM(r *request) {
	l := c.login
	if l == nil || l.conversation == nil {
		r.reject(command.Errorf(command.ProtocolError, "saslContinue without a saslStart"))
		return
	}
	conversation := l.conversation
	l.conversation = nil
	if conversation.Proven() {
		c.login = nil
		r.answer(auth.Done(r.cmd.Body))
		return
	}
	// Looked up again, so that a conversation left open outlives no password.
	c.lookUp(r, cluster.Login{Name: conversation.Name}, func(rec cluster.Record) {
		switch {
		case !errors.Is(rec.Err, cluster.ErrStranger):
			c.checkProof(r, conversation, rec)
		case l.relay != nil:
			resume := c.awaitDirectory(r)
			l.relay.Prove(auth.PayloadOf(r.cmd.Body), func(rec cluster.Record) { resume(func() { c.checkProof(r, conversation, rec) }) })
		case rec.Recent != nil:
			c.checkProof(r, conversation, cluster.Record{Account: rec.Recent, Provisional: rec.Provisional})
		case conversation.IsMock() || rec.Rejected:
			c.checkProof(r, conversation, cluster.Record{Rejected: true})
		default:
			resume := c.awaitDirectory(r)
			c.router.cluster.Directory.AwaitUser(c.router.index, conversation.Name, func(rec cluster.Record) { resume(func() { c.checkProof(r, conversation, rec) }) })
		}
	})
}

func (c *client) checkProof(r *request, conversation *auth.Conversation, rec cluster.Record) {
	c.converse(nil)
	l := cluster.Login{Name: conversation.Name}
	switch {
	case errors.Is(rec.Err, auth.ErrHidden) && c.router.view.Config.Auth.Mode == config.AuthPassthrough: // which shows that the password is right
		c.judge(r, l, rec, nil, func() { c.cannotCheck(r, l.Name, rec.Err) })
		return
	case rec.Err != nil:
		c.cannotCheck(r, l.Name, rec.Err)
		return
	}
	credential, fault := conversation.Verify(r.cmd.Body, rec.Account, c.peer.Addr(), c.router.serverAddresses()...)
	c.judge(r, l, rec, fault, func() {
		became := c.become(r, l, rec.Account, credential)
		if !became {
			return
		}
		if conversation.Mechanism == auth.SHA1 {
			c.noteLegacy(auth.SHA1.String())
		}
		body, done := conversation.Accept()
		if !done {
			c.converse(conversation)
		}
		r.answer(body)
	})
}
