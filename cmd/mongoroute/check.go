package main

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/mongoroute/mongoroute/internal/config"
	"github.com/mongoroute/mongoroute/internal/config/uri"
	"github.com/mongoroute/mongoroute/internal/ops/check"
	"github.com/mongoroute/mongoroute/selector"
)

type checkFlags struct {
	rootFlags
	mode         string
	tagSets      []string
	maxStaleness int64
	json, login  bool
}

func newCheckCommand() *cobra.Command {
	var f checkFlags
	command := &cobra.Command{
		Use:   "check (--upstream URI | --config FILE)",
		Short: "Scan a deployment and explain a read preference, or validate a config file",
		Long: "Check asks each member for its state, prints what it found, and explains the selection step by step.\n" +
			"It logs in with the URI's account, and tries the rights that the proxy needs. It exits non-zero when that fails, or no member is left.\n" +
			"With serverSelectionTryOnce=false in the URI, it scans until one is left or serverSelectionTimeoutMS passes.\n\n" +
			"With --config, it reads the file as the proxy would at start-up, and connects to nothing.\n" +
			"With --login too, it tries each cluster's URI, users and certificates at the servers.",
		Example: "  mongoroute check --upstream 'mongodb://a,b,c/?replicaSet=rs0' \\\n" +
			"    --read-preference secondary --read-preference-tags dc:ny --read-preference-tags ''\n" +
			"  mongoroute check --config /etc/mongoroute/config.yaml",
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) > 0 { // not quoted, because it may be a URI with a password
				return errors.New("check takes no arguments: give a URI with --upstream, or a file with --config")
			}
			return nil
		},
		SilenceUsage: true,
		RunE:         func(command *cobra.Command, _ []string) error { return f.run(command) },
	}
	flags := command.Flags()
	flags.Var(once(&f.Upstream), "upstream", "the deployment's `URI`")
	flags.Var(once(&f.config), "config", "a config `FILE` to validate")
	f.registerAddresses(flags)
	flags.StringVar(&f.mode, "read-preference", "primary", "the `mode`: primary, primaryPreferred, secondary, secondaryPreferred or nearest")
	flags.StringArrayVar(&f.tagSets, "read-preference-tags", nil, "a tag `set` such as dc:ny,rack:1; repeat it for sets to try in order")
	flags.Int64Var(&f.maxStaleness, "max-staleness-seconds", -1, "the most `seconds` that a secondary may lag: 90 or more, or -1 for no limit")
	flags.BoolVar(&f.login, "login", false, "with --config, log in to each cluster as the proxy would")
	flags.BoolVar(&f.json, "json", false, "print JSON")
	return command
}

func (f *checkFlags) run(command *cobra.Command) error {
	if f.Upstream == "" && f.config == "" {
		return errors.New("check needs --upstream, such as --upstream mongodb://127.0.0.1:27017, or --config FILE")
	}
	cfg, err := f.source()
	switch {
	case err != nil:
		return err
	case f.config != "":
		return f.reportValid(command, cfg)
	}
	return f.scan(command, &cfg.Clusters[0])
}

func (f *checkFlags) reportValid(command *cobra.Command, cfg *config.Config) error {
	for _, name := range []string{"read-preference", "read-preference-tags", "max-staleness-seconds", "json"} {
		if command.Flags().Changed(name) {
			return fmt.Errorf("--%s (or %s) goes with --upstream: --config only validates the file", name, variableFor(name))
		}
	}
	_, err := fmt.Fprintln(command.OutOrStdout(), f.config, "is valid")
	for i := 0; f.login && i < len(cfg.Clusters); i++ {
		err = errors.Join(err, logIn(command, &cfg.Clusters[i]))
	}
	return err
}

func logIn(command *cobra.Command, cluster *config.Cluster) error {
	report, err := check.Run(command.Context(), cluster, selector.ReadPreference{Mode: selector.PrimaryPreferred})
	if err == nil {
		warn(command, report)
		err = report.Failure()
	}
	if err != nil {
		return fmt.Errorf("cluster %s: %w", cluster.Name, err)
	}
	_, err = fmt.Fprintf(command.OutOrStdout(), "cluster %s: the servers accept it\n", cluster.Name)
	return err
}

func warn(command *cobra.Command, report *check.Report) {
	if report.Error == "" && report.Advice != "" {
		command.PrintErrln(printable(report.Advice))
	}
	for _, warning := range report.Warnings {
		command.PrintErrln(printable(warning))
	}
}

func (f *checkFlags) scan(command *cobra.Command, cluster *config.Cluster) error {
	rp, err := uri.ReadPreference(f.mode, f.tagSets, f.maxStaleness)
	if err != nil {
		return fmt.Errorf("invalid read preference: %w", err)
	}
	report, err := check.Run(command.Context(), cluster, rp)
	if err != nil {
		return err
	}
	write := report.WriteText
	if f.json {
		write = report.WriteJSON
	}
	warn(command, report)
	return cmp.Or(write(command.OutOrStdout()), report.Failure())
}
