package forward

import (
	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/internal/route"
)

func (r *request) isChangeStream() bool { return r.cmd.ChangeStream || r.history.ChangeStream }

func (r *request) noteResumeTokens(reply *command.Reply) {
	if r.isChangeStream() {
		r.deployment.FormerStreams.Learn(reply)
	}
}

// streamReply has a driver resume a change stream if, and only if, that is right.
func (r *request) streamReply(usual reply) reply {
	switch {
	case r.deployment != nil && r.deployment.FormerStreams != r.router.view.Deployment.FormerStreams:
		return reply{body: route.StreamMoved().Document()}
	case r.client != nil && r.client.predatesLabels && usual.message.B == nil:
		return reply{body: command.ResumableByCode(usual.body)}
	}
	return usual
}
