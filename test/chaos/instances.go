package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"time"

	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/mongoroute/mongoroute/test/mongotest/traffic"
)

// This file has the faults of the proxy's own instances.

func (s *faultEnv) pickInstance() *instance { return s.instances[s.random.IntN(len(s.instances))] }

// maybeElect lets an instance's trouble last, half of the time through an election.
func (s *faultEnv) maybeElect(ctx context.Context) (err error) {
	s.sleepUpTo(3 * time.Second)
	if s.random.IntN(2) == 0 {
		err = stepDown(ctx, s)
	}
	s.sleepUpTo(3 * time.Second)
	return err
}

func killProxy(ctx context.Context, s *faultEnv) error {
	in := s.pickInstance()
	in.Kill()
	return errors.Join(s.maybeElect(ctx), in.Start(ctx))
}

func freezeProxy(ctx context.Context, s *faultEnv) error {
	in := s.pickInstance()
	return errors.Join(in.Freeze(), s.maybeElect(ctx), in.Thaw())
}

func cutOffProxy(ctx context.Context, s *faultEnv) error {
	return s.whileCutOff(func() error { return s.maybeElect(ctx) })
}

// whileCutOff has the instances hear nothing of each other, while both go on serving.
func (s *faultEnv) whileCutOff(do func() error) error {
	deaf, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	defer deaf.Close()
	for _, in := range s.instances {
		in.peerRelay.Redirect(deaf.Addr().String())
		in.peerRelay.Mute()
		defer in.peerRelay.Delay()()
		defer in.peerRelay.Cut()
		defer in.peerRelay.Redirect(in.adminPort.Address)
	}
	return do()
}

// sparedKinds are the workers that a rolling restart must cause no error. They run only then, so that no other fault's errors are theirs.
var sparedKinds = []kind{
	{"balanced", func(r *rig, user string) (driver, error) {
		return dialWith(r, user, true, options.Client().SetHosts([]string{r.front.Address}).SetLoadBalanced(true))
	}, sparedJobs},
	{"listing", func(r *rig, user string) (driver, error) {
		return dialWith(r, user, true, options.Client().SetHosts([]string{r.instances[0].Address, r.instances[1].Address}).SetHeartbeatInterval(time.Second))
	}, sparedJobs},
}

var sparedJobs = []job{{"hand-run transfer", transferByHand}, {"slow cursor", scanSlowly}, {"own change", watchOwnChange}, {"updateMany", countAll}}

// watchOwnChange keeps one stream open for as long as its worker lasts.
func watchOwnChange(ctx context.Context, w *worker) (err error) {
	id := w.newName()
	if w.stream == nil {
		own := object{"$match": object{"documentKey._id": object{"$regex": "^" + w.name}}}
		if w.stream, err = w.driver.(*current).db.Collection(registers).Watch(ctx, []object{own}); err != nil {
			return err
		}
	}
	if _, err := w.driver.update(ctx, registers, id, addOne, false); err != nil {
		return err
	}
	if !w.stream.Next(ctx) {
		return errors.Join(errors.New("the change stream has ended"), w.stream.Err())
	}
	if got, _ := w.stream.Current.Lookup("documentKey", "_id").StringValueOK(); got != id {
		w.history.violate(disordered, "%s's change stream gave %s where %s was due", w.name, got, id)
	}
	return nil
}

// restartProxies lets no transaction expire, as one can within the rig's limit on a busy machine, since that would be an error for a
// spared driver. The step-down ends those that other workers have left open meanwhile.
func restartProxies(ctx context.Context, s *faultEnv) error {
	if err := s.withLongTransactions(ctx, func() error { return restartInTurn(ctx, s) }); err != nil {
		return err
	}
	return stepDown(ctx, s)
}

// restartInTurn restarts one instance after the other.
func restartInTurn(ctx context.Context, s *faultEnv) error {
	var clients []traffic.Client
	for i, kind := range sparedKinds {
		d, err := kind.dial(s.rig, users[i])
		if err != nil {
			return err
		}
		defer d.close()
		w := &worker{name: workerName(kind.name, users[i]), user: users[i], driver: d, history: s.history,
			random: rand.New(rand.NewPCG(s.random.Uint64(), 0)), made: int(s.history.now().Microseconds())}
		c := w.client(kind.jobs)
		c.KeepGoing = false
		clients = append(clients, c)
	}
	spared := traffic.Start(ctx, clients...)
	err := spared.Advance()
	for _, in := range s.instances {
		if err == nil {
			err = errors.Join(in.Restart(ctx), s.awaitPeers(ctx), spared.Advance(), spared.Advance())
		}
	}
	if err = errors.Join(err, spared.Stop()); err != nil {
		return fmt.Errorf("a driver that should have been spared: %w", err)
	}
	return nil
}
