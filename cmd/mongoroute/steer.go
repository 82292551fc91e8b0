package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"

	"github.com/spf13/cobra"

	"github.com/mongoroute/mongoroute/internal/ops/admin"
	"github.com/mongoroute/mongoroute/internal/ops/status"
	"github.com/mongoroute/mongoroute/internal/ops/switchover"
	"github.com/mongoroute/mongoroute/internal/peers"
)

// This file has the subcommands that steer one or more instances.

const severalHelp = ", or several with commas between them"

// steering is a fleet, and one of its clusters.
type steering struct {
	fleet
	cluster string
	before  map[string]peers.Cluster // the subcommand, by the address of each instance that has answered
	silent  error                    // of the instances that have not answered
}

// clusterCommand makes cmd act on the cluster that its last argument names, after so many others.
func clusterCommand(cmd *cobra.Command, others int, act func(ctx context.Context, s steering, args []string) (string, error)) *cobra.Command {
	cmd.Args = cobra.RangeArgs(others, others+1)
	cmd.Long += "\nCLUSTER may be left out if the proxy has only one."
	return fleetCommand(cmd, severalHelp, func(ctx context.Context, f fleet, args []string) (string, error) {
		s, snapshots := steering{fleet: f, before: map[string]peers.Cluster{}}, make([]*status.Snapshot, len(f.clients))
		clusters := make([]status.Cluster, len(f.clients))
		s.silent = f.each(func(i int, client *admin.Client) (err error) {
			// A short timeout is meant for the action, not for this look-up.
			snapshots[i], _, err = client.Status(ctx, max(f.timeout, admin.DefaultTimeout))
			if err == nil {
				clusters[i], err = chooseCluster(snapshots[i].Clusters, args[others:])
			}
			return err
		})
		for i, c := range clusters {
			if c.Name != "" {
				s.cluster, s.before[f.clients[i].Address()] = c.Name, summaryOf(&c)
			}
		}
		s.clients = withoutPeers(f.clients, snapshots)
		// One instance that is down must not keep the others paused.
		if s.cluster == "" || s.silent != nil && cmd.Name() != "resume" {
			return "", s.silent
		}
		return act(ctx, s, args)
	})
}

// withoutPeers leaves out each instance that an earlier one steers.
func withoutPeers(clients []*admin.Client, snapshots []*status.Snapshot) (leaders []*admin.Client) {
	steered := map[string]bool{}
	for i, s := range snapshots {
		if s.Instance != "" && steered[s.Instance] {
			continue
		}
		leaders = append(leaders, clients[i])
		for _, peer := range s.Peers {
			steered[peer.Instance] = steered[peer.Instance] || peer.Up
		}
	}
	return leaders
}

func summaryOf(c *status.Cluster) peers.Cluster {
	set := peers.Set{Name: c.SetName, Servers: map[string]string{}}
	for _, m := range c.Members {
		set.Servers[m.Address] = ""
	}
	return peers.Cluster{Name: c.Name, Paused: c.Paused, Set: set}
}

func chooseCluster(clusters []status.Cluster, args []string) (status.Cluster, error) {
	var names []string
	for _, c := range clusters {
		if len(args) == 0 && len(clusters) == 1 || len(args) == 1 && strings.EqualFold(c.Name, args[0]) {
			return c, nil
		}
		names = append(names, c.Name)
	}
	if len(args) == 0 {
		return status.Cluster{}, errors.New("the proxy has several clusters: name one of " + strings.Join(names, ", "))
	}
	return status.Cluster{}, fmt.Errorf("there is no such cluster as %q: the proxy has %s", args[0], strings.Join(names, ", "))
}

func newPauseCommand() *cobra.Command {
	return clusterCommand(&cobra.Command{
		Use:   "pause [CLUSTER]",
		Short: "Hold new requests, and wait for running ones and open transactions",
		Long: "Pause holds a cluster's new requests, and returns once those running and the open transactions have finished.\n" +
			"At the timeout it says what is left and exits non-zero. An instance and its peers then stay paused.\n" +
			"Several in --admin that are not peers are resumed.",
		Example: "  mongoroute pause main --timeout 10s",
	}, 0, func(ctx context.Context, s steering, _ []string) (string, error) {
		waiting, giveUp := context.WithCancel(ctx)
		defer giveUp()
		err := s.each(func(_ int, client *admin.Client) error {
			err := client.Pause(waiting, s.cluster, s.timeout)
			if err != nil && waiting.Err() != nil && ctx.Err() == nil {
				return nil // another has failed, and says why
			} else if err != nil {
				giveUp()
			}
			return err
		})
		if err != nil && len(s.clients) > 1 {
			err = errors.Join(err, cmp.Or(s.undoPause(context.WithoutCancel(ctx)), errors.New("so every instance that this paused has been resumed")))
		}
		return s.cluster + " is paused, and nothing is running", err
	})
}

func (s steering) undoPause(ctx context.Context) error {
	return s.each(func(_ int, client *admin.Client) error {
		if s.before[client.Address()].Paused {
			return nil
		}
		return client.Resume(ctx, s.cluster, true, s.timeout)
	})
}

func newResumeCommand() *cobra.Command {
	var force bool
	cmd := &cobra.Command{
		Use:   "resume [CLUSTER]",
		Short: "Release the requests that pause has held",
		Long: "Resume ends a pause, and sends the requests that were held.\n" +
			"It refuses if an instance has lost the pause, or leads to another deployment than the others.",
		Example: "  mongoroute resume main",
	}
	cmd.Flags().BoolVar(&force, "force", false, "resume all the same")
	return clusterCommand(cmd, 0, func(ctx context.Context, s steering, _ []string) (string, error) {
		if err := peers.CheckResume(s.before); err != nil && !force {
			return "", err
		}
		outcome := " is resumed, but it was not paused: if you did pause it, the proxy has restarted since"
		for _, c := range s.before {
			if c.Paused {
				outcome = " is resumed"
			}
		}
		return s.cluster + outcome, s.each(func(_ int, client *admin.Client) error { return client.Resume(ctx, s.cluster, force, s.timeout) })
	})
}

func newSwitchoverCommand() *cobra.Command {
	var o switchover.Options
	cmd := &cobra.Command{
		Use:   "switchover [CLUSTER]",
		Short: "Change the primary with no error for any client",
		Long: "Switchover waits, with traffic flowing, for long work that a step-down would fail. It then holds new work of\n" +
			"that kind for a moment, steps the primary down and waits for the next. Without peers, give --admin every instance.",
		Example: "  mongoroute switchover --admin proxy1:9217,proxy2:9217 --to db2:27017 --freeze 1h",
	}
	cmd.Flags().Var(once(&o.To), "to", "the member that is to be the primary, as `HOST:PORT`")
	cmd.Flags().BoolVar(&o.Force, "force", false, "do not wait for long work, which then fails")
	cmd.Flags().DurationVar(&o.Freeze, "freeze", 0, "keep the old primary from taking over again for this long (default 10s)")
	return clusterCommand(cmd, 0, func(ctx context.Context, s steering, _ []string) (string, error) {
		ctx, cancel := context.WithTimeout(ctx, s.timeout)
		defer cancel()
		var instances []switchover.Instance
		for _, client := range s.clients {
			instances = append(instances, func(ctx context.Context, step string, o switchover.Options) (switchover.Result, error) {
				result, err := client.Instance(s.cluster)(ctx, step, o)
				return result, s.attribute(client, err)
			})
		}
		var told sync.Once
		result, err := switchover.Run(ctx, switchover.Together(instances...), o, func(cause string) {
			told.Do(func() { cmd.PrintErrln("waiting, with traffic flowing:", printable(cause)) })
		})
		if errors.Is(err, context.DeadlineExceeded) {
			err = errors.New("the timeout has passed: " + strings.TrimSuffix(err.Error(), ": "+context.DeadlineExceeded.Error()))
		}
		return fmt.Sprintf("the primary of %s is now %s (was %s); requests were held for %s",
			s.cluster, result.To, result.From, seconds(result.PausedSeconds)), err
	})
}

func memberCommand(cmd *cobra.Command, outcome string) *cobra.Command {
	return clusterCommand(cmd, 1, func(ctx context.Context, s steering, args []string) (string, error) {
		return args[0] + " " + outcome, s.each(func(_ int, client *admin.Client) error {
			return client.Member(ctx, s.cluster, strings.TrimSpace(args[0]), cmd.Name(), s.timeout)
		})
	})
}

func newExcludeCommand() *cobra.Command {
	return memberCommand(&cobra.Command{
		Use:   "exclude HOST:PORT [CLUSTER]",
		Short: "Send a member no new work, and wait until it has none",
		Long: "Exclude takes a secondary or a mongos out for maintenance, and returns once its requests and cursors have finished.\n" +
			"At the timeout it says what is left and exits non-zero. The member then stays excluded.",
		Example: "  mongoroute exclude db2:27017 --timeout 10m",
	}, "is excluded, and idle")
}

func newIncludeCommand() *cobra.Command {
	return memberCommand(&cobra.Command{
		Use:     "include HOST:PORT [CLUSTER]",
		Short:   "Send work to an excluded member again",
		Long:    "Include undoes exclude.",
		Example: "  mongoroute include db2:27017",
	}, "is included")
}

func newReloadCommand() *cobra.Command {
	return fleetCommand(&cobra.Command{
		Use:   "reload",
		Short: "Make the proxy and its peers read their configs again",
		Long: "Reload makes the proxy read the config that it was started with again, as SIGHUP does.\n" +
			"A bad file changes nothing: reload says why, and exits non-zero.",
		Example: "  mongoroute reload --config /etc/mongoroute/config.yaml",
		Args:    cobra.NoArgs,
	}, severalHelp, func(ctx context.Context, f fleet, _ []string) (string, error) {
		return "the config is reloaded", f.each(func(_ int, client *admin.Client) error { return client.Reload(ctx, f.timeout) })
	})
}
