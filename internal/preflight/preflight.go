// Package preflight finds out whether a deployment's servers accept a config: its set name, its
// TLS settings, its logins and their rights. It tells a refusal from an outage. Its calls block.
package preflight

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mongoroute/mongoroute/internal/auth"
	"github.com/mongoroute/mongoroute/internal/awake"
	"github.com/mongoroute/mongoroute/internal/config"
	"github.com/mongoroute/mongoroute/internal/config/uri"
	"github.com/mongoroute/mongoroute/internal/netio/dial"
	"github.com/mongoroute/mongoroute/internal/route"
	"github.com/mongoroute/mongoroute/sdam"
)

// Result is what the servers have said.
type Result struct {
	// Settled is false if none could say.
	Settled bool
	// Early says that this may only be because discovery has yet to hear from them. Run's caller sets it.
	Early bool
	// Refusal says why the proxy cannot work.
	Refusal error
	// Logins are those that the config lists. One that is rejected keeps out only its own clients.
	Logins []Login
	// NoSwitchover says that the account cannot do the one thing that it is for in mode passthrough.
	NoSwitchover bool
}

// Login is the trial of the URI's account, a listed user or a certificate.
type Login struct {
	Name string
	User auth.Name // of a listed user
	File string    // of a certificate
	Err  error
	// RestrictionsHidden says that the proxy cannot apply them.
	RestrictionsHidden bool
}

// Warnings describes what does not work, apart from the Refusal.
func (r *Result) Warnings() (warnings []string) {
	if r.NoSwitchover {
		warnings = append(warnings, "the URI's account lacks the replSetStateChange privilege, which switchover needs")
	}
	for _, l := range r.Logins {
		switch {
		case l.Err != nil && r.Refusal == nil:
			warnings = append(warnings, l.Failure().Error())
		case l.RestrictionsHidden:
			warnings = append(warnings, "the server does not show the authenticationRestrictions of "+l.Name+", so the proxy cannot apply them to its clients")
		}
	}
	return warnings
}

// Failure returns Err with the login's name.
func (l *Login) Failure() error { return fmt.Errorf("cannot log in as %s: %w", l.Name, l.Err) }

const (
	// timeLimit bounds a run, and seedLimit one that has only seeds to ask.
	timeLimit, seedLimit = 10 * time.Second, 2 * time.Second
	maxAtOnce            = 8
)

// Run takes what discovery has found so far. It connects only if there is something to try.
func Run(ctx context.Context, settings *config.Auth, options *uri.Options, d *sdam.Description) Result {
	server := route.ForLogin(d, false)
	switch {
	case d.Incompatible != nil:
		return Result{Settled: true, Refusal: d.Incompatible}
	case server == nil:
		refusal := askSeeds(ctx, options, d)
		return Result{Settled: refusal != nil, Refusal: refusal}
	}
	ctx, cancel := awake.WithTimeout(ctx, timeLimit)
	defer cancel()
	t := &trials{options: options, address: server.Address}
	result, err := t.run(ctx, settings)
	isFailure := func(l Login) bool { return l.Err != nil }
	mayBeBehind := d.Type == sdam.ReplicaSetNoPrimary && (result.Refusal != nil || slices.ContainsFunc(result.Logins, isFailure))
	if err != nil || mayBeBehind {
		return Result{}
	}
	result.Settled = true
	return result
}

// askSeeds returns a refusal if seeds are up, and none of them can be used as the URI says.
func askSeeds(ctx context.Context, options *uri.Options, d *sdam.Description) error {
	if slices.ContainsFunc(d.Servers, func(s sdam.Server) bool { return s.Type.Known() }) {
		return nil
	}
	ctx, cancel := awake.WithTimeout(ctx, seedLimit)
	defer cancel()
	refusals := make([]error, len(options.Hosts))
	var usable atomic.Bool
	var asking sync.WaitGroup
	for i, seed := range options.Hosts {
		known, listed := d.Server(seed)
		if listed && !dial.BlamesTLS(known.Err) && (known.Err == nil || errors.As(known.Err, new(net.Error))) {
			continue
		}
		asking.Go(func() {
			reply, err := dial.Hello(ctx, options, seed)
			switch s := sdam.ParseHello(seed, reply); {
			case err != nil && dial.RefusesTLS(ctx, options, seed, err):
				refusals[i] = fmt.Errorf("%s: %w", seed, err)
			case !s.Type.Known():
			case options.ReplicaSet == "" || s.SetName == options.ReplicaSet || s.Type == sdam.RSGhost:
				usable.Store(true)
			case s.SetName == "":
				refusals[i] = fmt.Errorf("%s is in no replica set, and the URI has replicaSet=%s", seed, options.ReplicaSet)
			default:
				refusals[i] = fmt.Errorf("%s is in the replica set %s, and the URI has replicaSet=%s", seed, s.SetName, options.ReplicaSet)
			}
		})
	}
	asking.Wait()
	if usable.Load() {
		return nil
	}
	return cmp.Or(append(refusals, nil)...)
}
