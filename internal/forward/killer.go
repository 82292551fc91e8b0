package forward

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/mongoroute/mongoroute/internal/cluster"
	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/internal/route"
)

var (
	errStillRunning  = errors.New("its server still runs it")
	errShardsRunning = errors.New("the shards still run what may be its work; to end a write there, its user needs the killop privilege")
	errShardsHidden  = errors.New("its user needs the inprog privilege to see whether the shards have stopped")
	errOtherProcess  = errors.New("another process answers at its server's address")
)

const (
	killPause = 50 * time.Millisecond
	killLimit = 5 * time.Second
)

// killer ends whatever a server runs for a connection that the proxy has closed. It looks until the
// server has dropped the connection, since the command may be yet to start. It has one command out at a time.
type killer struct {
	router *Router
	user   *cluster.User
	member *cluster.Member
	mongos bool
	work   command.Work
	sentAt time.Duration
	doubt  error // why finding nothing is no proof
	ended  func(error)
	// afterwards are sent once the work has stopped.
	afterwards [][]byte

	deadline time.Duration
	line     *line // nil while the view leads to the member
	blind    bool  // the shards cannot be listed
	wasQuiet bool  // the last look found nothing
}

func (k *killer) begin() {
	k.deadline = k.router.loop.Now() + killLimit
	if k.work.OwnSession && (k.mongos || k.doubt != nil) { // this reaches shards and lost attempts, with no privilege
		k.kill([][]byte{command.KillSession(k.work.Session)}, k.look)
		return
	}
	k.look()
}

func (k *killer) inView() bool {
	v := k.router.view
	return k.member.Deployment.SameServers(v.Deployment) && route.IndexOf(v.Description, k.member.Address) != route.None
}

// call prefers the pool, whose connections outlast a change of password and a server's limit on new ones.
func (k *killer) call(body []byte, then func(reply []byte)) {
	if k.line == nil && !k.inView() {
		k.line = &line{router: k.router, member: k.member, user: k.user}
	}
	if k.line != nil {
		k.line.call(body, then)
		return
	}
	k.router.Call(k.user, body, k.member.Address, func(reply []byte) {
		if !k.inView() { // a reload has come between
			k.call(body, then)
			return
		}
		then(reply)
	})
}

func (k *killer) look() {
	k.call(command.OperationsOn(k.work.Connection), func(reply []byte) {
		found, err := command.Sift(reply, k.work.Connection.Claim)
		switch {
		case err != nil:
			k.end(err)
		case k.mongos && !k.blind: // the mongos goes first, or it could go on to the request's next statement
			k.kill(found.Kills, func() { k.lookAtShards(errorIf(found.Any, errStillRunning)) })
		default:
			k.act(found.Kills, errorIf(found.Any, errStillRunning))
		}
	})
}

// lookAtShards is needed because a mongos does not pass a kill on for writes.
func (k *killer) lookAtShards(onMongos error) {
	k.call(command.ShardOperationsOf(&k.work), func(reply []byte) {
		age := k.router.loop.Now() - k.sentAt
		found, err := command.Sift(reply, func(operation []byte) command.Claim { return k.work.Claim(operation, age) })
		refusal, refused := errors.AsType[*command.Error](err)
		if refused && refusal.Code == command.Unauthorized {
			k.blind, k.doubt = true, errShardsHidden
		} else if err != nil {
			k.blind, k.doubt = true, fmt.Errorf("cannot see whether the shards have stopped: %w", err)
		}
		k.act(found.Kills, cmp.Or(errorIf(found.Any, errShardsRunning), onMongos))
	})
}

func errorIf(holds bool, err error) error {
	if holds {
		return err
	}
	return nil
}

// act follows a look. Behind a mongos one quiet look is not enough, since a command may be on its way to a shard.
func (k *killer) act(kills [][]byte, running error) {
	loop, wasQuiet := k.router.loop, k.wasQuiet
	k.wasQuiet = running == nil
	switch {
	case running == nil && (wasQuiet || !k.mongos):
		k.kill(k.afterwards, k.confirmServer)
	case running != nil && loop.Now() > k.deadline:
		k.end(running)
	default:
		k.kill(kills, func() { loop.After(killPause, k.look) })
	}
}

// kill runs commands in turn. It ignores their replies, since only a look proves anything.
func (k *killer) kill(commands [][]byte, then func()) {
	if len(commands) == 0 {
		then()
		return
	}
	k.call(commands[0], func([]byte) { k.kill(commands[1:], then) })
}

// confirmServer rules out that the looks found nothing because the address now leads elsewhere.
func (k *killer) confirmServer() {
	k.call(command.IsMaster(), func(reply []byte) {
		k.end(cmp.Or(command.ErrorOf(reply), errorIf(!k.work.Connection.SameProcess(reply), errOtherProcess), k.doubt))
	})
}

func (k *killer) end(err error) {
	if k.line != nil {
		k.line.Ended(errCancelled)
	}
	k.ended(err)
}
