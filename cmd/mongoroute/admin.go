package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os/signal"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/mongoroute/mongoroute/internal/config"
	"github.com/mongoroute/mongoroute/internal/ops/admin"
)

// defaultAdminAddress is where the subcommands look if no address is given.
const defaultAdminAddress = "127.0.0.1:9217"

// adminFlags say how a subcommand reaches a running proxy.
type adminFlags struct {
	admin, config string
	timeout       time.Duration
}

// adminAction does a subcommand's work on one proxy, and returns what to print.
type adminAction func(ctx context.Context, client *admin.Client, timeout time.Duration, args []string) (string, error)

// adminCommand makes cmd a client of one admin port.
func adminCommand(cmd *cobra.Command, act adminAction) *cobra.Command {
	return fleetCommand(cmd, "", func(ctx context.Context, f fleet, args []string) (string, error) {
		if len(f.clients) > 1 {
			return "", errors.New(cmd.Name() + " asks one instance at a time: give --admin one address")
		}
		return act(ctx, f.clients[0], f.timeout, args)
	})
}

// fleet is the instances that a subcommand steers as one.
type fleet struct {
	clients []*admin.Client
	timeout time.Duration
}

// attribute names the instance in an error, if there are several.
func (f fleet) attribute(client *admin.Client, err error) error {
	if err == nil || len(f.clients) == 1 {
		return err
	}
	return fmt.Errorf("%s: %w", client.Address(), err)
}

// each runs act on all instances side by side.
func (f fleet) each(act func(i int, client *admin.Client) error) error {
	errs := make([]error, len(f.clients))
	var running sync.WaitGroup
	for i, client := range f.clients {
		running.Go(func() { errs[i] = f.attribute(client, act(i, client)) })
	}
	running.Wait()
	return errors.Join(errs...)
}

// fleetCommand makes cmd a client of the admin ports that --admin names. several is added to that flag's help.
func fleetCommand(cmd *cobra.Command, several string, act func(ctx context.Context, f fleet, args []string) (string, error)) *cobra.Command {
	var f adminFlags
	flags := cmd.Flags()
	flags.Var(once(&f.admin), "admin", "the proxy's admin port, as `HOST:PORT`"+several+" (default "+defaultAdminAddress+"); a token comes from "+config.AdminTokenVariable)
	flags.Var(once(&f.config), "config", "take the admin port's address and token from this `FILE`")
	flags.DurationVar(&f.timeout, "timeout", admin.DefaultTimeout, "how long to wait")
	_ = cmd.MarkFlagFilename("config", "yaml", "yml") // it fails only for a flag that does not exist
	cmd.ValidArgsFunction = cobra.NoFileCompletions
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if f.timeout <= 0 {
			return errors.New("--timeout must be above zero, such as 30s")
		}
		all, err := f.fleet()
		if err != nil {
			return err
		}
		// An interrupt ends the wait, and still lets the subcommand undo what it has begun.
		ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGINT, syscall.SIGTERM)
		defer stop()
		report, err := act(ctx, all, args)
		if err != nil && !errors.As(err, new(finding)) {
			return err
		}
		_, printErr := fmt.Fprintln(cmd.OutOrStdout(), report)
		return cmp.Or(err, printErr)
	}
	return cmd
}

// finding is bad news in a report, which is printed all the same.
type finding struct{ error }

func (f adminFlags) fleet() (fleet, error) {
	all, addresses := fleet{timeout: f.timeout}, strings.Fields(strings.ReplaceAll(f.admin, ",", " "))
	if len(addresses) == 0 {
		addresses = []string{""}
	}
	for _, f.admin = range addresses {
		target, err := f.target()
		if err != nil {
			return all, err
		}
		client := admin.NewClient(target.Address, target.Token)
		if !slices.ContainsFunc(all.clients, func(c *admin.Client) bool { return c.Address() == client.Address() }) {
			all.clients = append(all.clients, client)
		}
	}
	return all, nil
}

func (f *adminFlags) target() (target config.Admin, err error) {
	if f.config != "" {
		// Given an address, a file that is being edited must not stand in the way of a resume.
		switch cfg, err := config.Load(f.config); {
		case err == nil:
			target = cfg.Admin
		case f.admin == "":
			return target, err
		}
		if target.Address == "" && f.admin == "" {
			return target, fmt.Errorf("%s has no admin.address: give --admin HOST:PORT", f.config)
		}
	}
	target.Address = cmp.Or(f.admin, target.Address, defaultAdminAddress)
	return target, checkAdmin(&target)
}

// checkAdmin applies the token's variable. A file's own faults were found when it was read.
func checkAdmin(settings *config.Admin) error {
	if err := settings.Check(); err != nil {
		return fmt.Errorf("--admin (or %s): %w", variableFor("admin"), err)
	}
	return nil
}
