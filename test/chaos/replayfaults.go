package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/mongoroute/mongoroute/internal/netio/wire"
	"github.com/mongoroute/mongoroute/test/mongotest"
)

// replayFaults each run one transfer of their own through a moment that chance would seldom hit.
var replayFaults = []fault{
	{"changed-read", withTransfer(changedRead)},
	{"changed-reply", withTransfer(changedReply)},
	{"lost-lock", withTransfer(lostLock)},
	{"second-election", withTransfer(secondElection)},
	{"delayed-commit", withTransfer(delayedCommit)},
	{"repeated-commit", withTransfer(repeatedCommit)},
	{"split", withTransfer(split)},
	{"unheard", withTransfer(unheard)},
	{"commit-error", commitError},
}

// scriptOwner has the accounts of those transfers.
const scriptOwner = "script"

// scripted is a transfer whose client is careless: it goes on to its commit after any error.
type scripted struct {
	*faultEnv
	proxy, second *instance // it begins on the first of these
	id, from, to  string
	session       bson.Binary
	begun         bool
	unanswered    bool // a command has had no reply, so no proxy has promised to know that it is missing
	balance       int64
}

func (s *faultEnv) newTransfer() *scripted {
	x := &scripted{faultEnv: s, id: scriptOwner + "-" + rand.Text(), session: bson.Binary{Subtype: bson.TypeBinaryUUID, Data: []byte(rand.Text()[:16])}}
	first := s.random.IntN(2)
	x.proxy, x.second = s.instances[first], s.instances[1-first]
	x.from, x.to = ownAccounts(scriptOwner)
	s.history.recordOutcome(x.id, unknown)
	return x
}

func withTransfer(run func(context.Context, *scripted) error) func(context.Context, *faultEnv) error {
	return func(ctx context.Context, s *faultEnv) error { return run(ctx, s.newTransfer()) }
}

// send runs a command of the transaction on a connection of its own, for as long as ctx lasts.
func (x *scripted) send(ctx context.Context, proxy *instance, db string, command ...any) (bsoncore.Document, error) {
	command = append(command, "lsid", object{"id": x.session}, "txnNumber", int64(1), "autocommit", false, "$db", db)
	if !x.begun {
		x.begun, command = true, append(command, "startTransaction", true)
	}
	body, err := bson.Marshal(mongotest.Doc(command...))
	if err != nil {
		return nil, err
	}
	conn, err := x.connect(context.WithoutCancel(ctx), proxy)
	x.unanswered = x.unanswered || err != nil
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	reply, err := wire.NewConn(conn).Command(ctx, body)
	x.unanswered = x.unanswered || err != nil && ctx.Err() == nil && command[0] != "commitTransaction"
	if err == nil && !wire.Succeeded(reply) {
		err = errors.New(reply.String())
	}
	x.history.count("scripted "+command[0].(string), err)
	return reply, err
}

// slowRead is how long a transfer's read takes, where a fault must fall in its replay.
const slowRead = 700 * time.Millisecond

func (x *scripted) read(ctx context.Context, takes time.Duration) error {
	reply, err := x.send(ctx, x.proxy, database, "find", accounts, "filter", object{"_id": x.from, "$where": fmt.Sprintf("sleep(%d) || true", takes.Milliseconds())})
	x.balance, _ = reply.Lookup("cursor", "firstBatch", "0", "n").AsInt64OK()
	return err
}

func (x *scripted) change(ctx context.Context, proxy *instance, collection, id string, change object) {
	_, _ = x.send(ctx, proxy, database, "update", collection, "updates", bson.A{object{"q": object{"_id": id}, "u": change, "upsert": true}}) // the history has the error
}

func (x *scripted) debit(ctx context.Context) {
	x.change(ctx, x.proxy, accounts, x.from, object{"$set": object{"n": x.balance - 1}})
}

func (x *scripted) credit(ctx context.Context, through *instance) {
	x.change(ctx, through, accounts, x.to, addOne)
	x.change(ctx, x.proxy, ledger, x.id, ledgerEntry(x.from, x.to))
}

// commit holds the proxy to the first answer that is sure.
func (x *scripted) commit(ctx context.Context, proxy *instance) {
	if x.unanswered {
		return
	}
	told := unknown
	if _, err := x.send(ctx, proxy, "admin", "commitTransaction", 1, "writeConcern", object{"w": "majority"}); err == nil {
		told = applied
	} else if strings.Contains(err.Error(), "TransientTransactionError") {
		told = notApplied
	}
	x.history.record(func() {
		if x.history.outcomes[x.id] == unknown {
			x.history.outcomes[x.id] = told
		}
	})
}

// finish runs all that follows the read.
func (x *scripted) finish(ctx context.Context) {
	x.debit(ctx)
	x.credit(ctx, x.proxy)
	x.commit(ctx, x.proxy)
}

// timeOut sends the commit, and leaves without its reply.
func (x *scripted) timeOut(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, 500*time.Millisecond)
	defer cancel()
	x.commit(ctx, x.proxy)
}

// during runs work, and calls fault once a primary is replaying the slow read, or else once work has ended.
func (x *scripted) during(ctx context.Context, work func(), fault func() error) error {
	done := make(chan struct{})
	go func() {
		defer close(done)
		work()
	}()
	defer func() { <-done }()
	primary, err := x.set.Primary(ctx)
	if err != nil {
		return err
	}
	err = mongotest.Wait(ctx, "a replay", func(ctx context.Context) error {
		reply, err := primary.Command(ctx, "admin", mongotest.Doc("currentOp", 1, "active", true, "lsid.id", x.session, "command.find", accounts))
		select {
		case <-done:
		default:
			if err == nil && reply.Lookup("inprog", "0").IsZero() {
				err = errors.New("none is running")
			}
		}
		return err
	})
	return errors.Join(err, fault())
}

// changedRead has another transfer change the balance between an election and the replay.
func changedRead(ctx context.Context, x *scripted) error {
	if err := errors.Join(x.read(ctx, 0), stepDown(ctx, x.faultEnv)); err != nil {
		return err
	}
	other := x.newTransfer()
	err := other.read(ctx, 0)
	other.finish(ctx)
	x.finish(ctx)
	return err
}

// changedReply sets a balance to the server's time, which no snapshot fixes, and after an election subtracts the time that it was told.
func changedReply(ctx context.Context, x *scripted) error {
	if err := x.read(ctx, 0); err != nil {
		return err
	}
	reply, err := x.send(ctx, x.proxy, database, "findAndModify", accounts, "query", object{"_id": x.from},
		"update", bson.A{object{"$set": object{"n": object{"$toLong": "$$NOW"}}}}, "new", true)
	err = errors.Join(err, stepDown(ctx, x.faultEnv))
	if err != nil {
		return err
	}
	x.change(ctx, x.proxy, accounts, x.from, object{"$inc": object{"n": x.balance - 1 - reply.Lookup("value", "n").AsInt64()}})
	x.credit(ctx, x.proxy)
	x.commit(ctx, x.proxy)
	return nil
}

func secondElection(ctx context.Context, x *scripted) error {
	err := x.read(ctx, slowRead)
	x.debit(ctx)
	err = errors.Join(err, stepDown(ctx, x.faultEnv))
	if err != nil {
		return err
	}
	err = x.during(ctx, func() { x.credit(ctx, x.proxy) }, func() error { return stepDown(ctx, x.faultEnv) })
	x.commit(ctx, x.proxy)
	return err
}

// delayedCommit lets a commit reach its member only once that has been elected again, in the middle of any replay there.
func delayedCommit(ctx context.Context, x *scripted) error {
	home, err := x.set.Primary(ctx)
	if err != nil {
		return err
	}
	x.credit(ctx, x.proxy)
	err = x.read(ctx, slowRead)
	x.debit(ctx)
	release := x.relays[home].Delay()
	defer release()
	x.timeOut(ctx)
	x.relays[home].HangUp() // or the repeat could take an idle connection, and be delayed too
	err = errors.Join(err, stepDown(ctx, x.faultEnv), x.set.StepUp(ctx, home))
	if err != nil {
		return err
	}
	return x.during(ctx, func() { x.commit(ctx, x.proxy) }, func() error { release(); return nil })
}

// repeatedCommit loses a commit or its reply. Its client repeats it on both instances, with or without an election between.
func repeatedCommit(ctx context.Context, x *scripted) error {
	home, err := x.set.Primary(ctx)
	err = errors.Join(err, x.read(ctx, 0))
	if err != nil {
		return err
	}
	x.debit(ctx)
	x.credit(ctx, x.proxy)
	release := x.relays[home].Cut
	if x.random.IntN(2) == 0 {
		release = x.relays[home].Delay()
	} else {
		x.relays[home].Mute()
	}
	x.timeOut(ctx)
	if x.random.IntN(2) == 0 {
		err = stepDown(ctx, x.faultEnv)
	}
	release()
	for _, i := range x.random.Perm(2) {
		x.commit(ctx, []*instance{x.proxy, x.second}[i])
	}
	return err
}

// split sends a middle statement through the other instance.
func split(ctx context.Context, x *scripted) error {
	err := x.read(ctx, 0)
	x.debit(ctx)
	x.credit(ctx, x.second)
	err = errors.Join(err, stepDown(ctx, x.faultEnv))
	x.commit(ctx, x.proxy)
	return err
}

// unheard sends a middle statement through the other instance while that is cut off from the owner.
func unheard(ctx context.Context, x *scripted) error {
	err := x.read(ctx, 0)
	x.debit(ctx)
	err = errors.Join(err, x.whileCutOff(func() error {
		x.credit(ctx, x.second)
		return stepDown(ctx, x.faultEnv)
	}))
	x.commit(ctx, x.proxy)
	return err
}

// commitError has commits succeed, and say that a step-down has cut them off.
func commitError(ctx context.Context, s *faultEnv) error {
	primary, err := s.set.Primary(ctx)
	if err != nil {
		return err
	}
	how := mongotest.Doc("failCommands", bson.A{"commitTransaction"}, "writeConcernError", mongotest.Doc("code", 189, "errmsg", "stepped down"))
	if err := primary.FailPoint(ctx, "failCommand", mongotest.Doc("activationProbability", 0.2), how); err != nil {
		return err
	}
	return errors.Join(s.load.Advance(), s.load.Advance(), primary.FailPoint(ctx, "failCommand", "off", nil))
}
