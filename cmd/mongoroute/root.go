package main

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/mongoroute/mongoroute/internal/config"
	"github.com/mongoroute/mongoroute/internal/config/suggest"
	"github.com/mongoroute/mongoroute/internal/version"
)

const rootHelp = `mongoroute gives a MongoDB deployment one address. It discovers the members,
and routes each request by its read preference over a few pooled connections.

Every flag can come from a variable instead: MONGOROUTE_UPSTREAM for --upstream,
MONGOROUTE_LOG_LEVEL for --log-level, and so on. A flag overrides its variable,
and both override the config file.`

const rootExamples = `  # Serve a replica set at mongodb://127.0.0.1:27017
  mongoroute --upstream 'mongodb://a,b,c/?replicaSet=rs0'

  # The same for applications whose URIs keep replicaSet=rs0 and tls=true
  mongoroute --upstream 'mongodb://a,b,c/?replicaSet=rs0&tls=true' --present replicaSet --tls-certificate proxy.pem

  # Serve two mongos routers on a Unix socket
  mongoroute --upstream mongodb://m1,m2 --listen unix:/run/mongoroute.sock

  # With a status page at http://127.0.0.1:9217, and a planned change of primary
  mongoroute --upstream 'mongodb://a,b,c/?replicaSet=rs0' --admin 127.0.0.1:9217
  mongoroute switchover

  # Several clusters and listeners, with logs as JSON
  mongoroute --config /etc/mongoroute/config.yaml --log-format json`

// rootFlags are the flags of the command that serves.
type rootFlags struct {
	config.Flags
	config                     string
	admin, logLevel, logFormat string
	addressMap, peers          []string
	learnAddresses, replay     bool
}

func newRootCommand() *cobra.Command {
	var flags rootFlags
	root := &cobra.Command{
		Use:               "mongoroute",
		Short:             "One address for a MongoDB deployment",
		Long:              rootHelp,
		Example:           rootExamples,
		Version:           version.String(),
		Args:              noArguments,
		SilenceUsage:      true,
		SilenceErrors:     true,
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) error { return applyEnvironment(cmd.Flags()) },
		RunE:              func(cmd *cobra.Command, _ []string) error { return serve(flags.load, cmd.ErrOrStderr()) },
	}
	flags.register(root)
	root.SetFlagErrorFunc(explainFlagError)
	root.SetVersionTemplate("mongoroute {{.Version}}\n")
	root.AddCommand(newCheckCommand(), newStatusCommand(), newRequestsCommand(), newSlowCommand(), newTopCommand(), newCancelCommand(),
		newCompareCommand(), newLegacyCommand(), newPauseCommand(), newResumeCommand(),
		newSwitchoverCommand(), newExcludeCommand(), newIncludeCommand(), newReloadCommand(), newVersionCommand())
	return root
}

func (f *rootFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.Var(once(&f.Upstream), "upstream", "the deployment's mongodb:// or mongodb+srv:// `URI`")
	flags.Var(once(&f.Listen), "listen", "the `ADDRESS` that clients connect to: host:port or unix:PATH (default "+config.DefaultAddress+")")
	flags.Var(once(&f.Present), "present", "the `KIND` of server that clients see: mongos, or replicaSet for URIs that have replicaSet= (default mongos)")
	flags.Var(once(&f.Advertise), "advertise", "the `HOST:PORT` that clients are given with --present replicaSet, if that is not the one listened on")
	flags.Var(once(&f.TLSCertificate), "tls-certificate", "a PEM `FILE` with the certificate to serve TLS with, for URIs that have tls=true")
	flags.Var(once(&f.TLSKey), "tls-key", "a PEM `FILE` with its key, if that is not in the same file")
	flags.Var(once(&f.config), "config", "a YAML `FILE`, in place of the flags above")
	flags.Var(once(&f.admin), "admin", "serve metrics, the status page and steering on `HOST:PORT`; off loopback it needs "+config.AdminTokenVariable)
	flags.StringSliceVar(&f.peers, "peers", nil, "the admin ports of all instances, this one's too, as `HOST:PORT,HOST:PORT`")
	flags.BoolVar(&f.replay, "replay", false, "let transactions, cursors and writes to many documents survive a failover")
	f.registerAddresses(flags)
	flags.StringVar(&f.logLevel, "log-level", "", "the least `LEVEL` logged: debug, info, warn or error (default info)")
	flags.StringVar(&f.logFormat, "log-format", "", "the `FORMAT` of the log on standard error: console or json (default console)")

	// These fail only for a flag that does not exist.
	_ = cmd.MarkFlagFilename("config", "yaml", "yml")
	for name, values := range map[string][]string{
		"upstream":   nil,
		"listen":     nil,
		"advertise":  nil,
		"present":    {"mongos", "replicaSet"},
		"admin":      nil,
		"log-level":  {"debug", "info", "warn", "error"},
		"log-format": {"console", "json"},
	} {
		_ = cmd.RegisterFlagCompletionFunc(name, cobra.FixedCompletions(values, cobra.ShellCompDirectiveNoFileComp))
	}
}

func (f *rootFlags) registerAddresses(flags *pflag.FlagSet) {
	flags.StringSliceVar(&f.addressMap, "address-map", nil, "dial a member elsewhere than its name says, as `NAME:PORT=HOST:PORT`; repeat it for each")
	flags.BoolVar(&f.learnAddresses, "learn-addresses", false, "reach each member at the seed that answers with its name, as through port-forwards")
}

// load returns the config that the flags name, with the flags that stand for its keys applied.
func (f *rootFlags) load() (*config.Config, error) {
	cfg, err := f.source()
	if err != nil {
		return nil, err
	}
	for _, o := range []struct{ flag, key, value string }{
		{"log-level", "log.level", f.logLevel},
		{"log-format", "log.format", f.logFormat},
	} {
		if o.value == "" {
			continue
		}
		if err := cfg.Set(o.key, o.value); err != nil {
			return nil, fmt.Errorf("--%s (or %s): %w", o.flag, variableFor(o.flag), err)
		}
	}
	cfg.Admin.Address = cmp.Or(f.admin, cfg.Admin.Address)
	if f.peers != nil {
		if err := cfg.SetPeers(f.peers); err != nil {
			return nil, fmt.Errorf("--peers (or %s): %w", variableFor("peers"), err)
		}
	}
	if len(cfg.Peers) > 0 && cfg.Admin.Address == "" {
		return nil, errors.New("peers reach each other on their admin ports, and this instance has none: set admin.address or --admin")
	}
	return cfg, checkAdmin(&cfg.Admin)
}

// source returns the config with the flags that stand for a cluster's keys applied to each.
func (f *rootFlags) source() (*config.Config, error) {
	cfg, err := f.read()
	if err != nil {
		return nil, err
	}
	for i := range cfg.Clusters {
		c := &cfg.Clusters[i]
		c.LearnAddresses = c.LearnAddresses || f.learnAddresses
		if f.replay {
			c.Replay.Transactions, c.Replay.Cursors, c.Replay.Writes = true, true, true
		}
		for _, pair := range f.addressMap {
			name, address, _ := strings.Cut(pair, "=")
			if err := c.AddressMap.Add(name, address); err != nil {
				return nil, fmt.Errorf("--address-map (or %s) takes NAME:PORT=HOST:PORT: %w", variableFor("address-map"), err)
			}
		}
	}
	return cfg, nil
}

func (f *rootFlags) read() (*config.Config, error) {
	switch {
	case f.config != "" && f.Upstream != "":
		return nil, errors.New("--config and --upstream (or their MONGOROUTE_ variables) are both given: keep one, as the file names its own clusters")
	case f.config != "" && f.Listen != "":
		return nil, errors.New("--config and --listen (or their MONGOROUTE_ variables) are both given: put the address under listeners in the file")
	case f.config != "" && f.Flags != config.Flags{}:
		return nil, errors.New("--config is given with --present, --advertise, --tls-certificate or --tls-key (or their MONGOROUTE_ variables): put those keys under listeners in the file")
	case f.config != "":
		return config.Load(f.config)
	case f.Upstream != "":
		return config.FromFlags(f.Flags)
	}
	return nil, errors.New("nothing to route to: give --upstream 'mongodb://host/?replicaSet=rs0' or --config FILE (see --help)")
}

// noArguments guesses what a stray argument was meant to be.
func noArguments(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		return nil
	}
	var commands []string
	for _, sub := range cmd.Commands() {
		commands = append(commands, sub.Name())
	}
	switch arg, nearest := args[0], suggest.Nearest(args[0], commands); {
	case strings.Contains(arg, "://"):
		return errors.New("a URI needs its flag: write --upstream URI")
	case strings.HasSuffix(arg, ".yaml") || strings.HasSuffix(arg, ".yml"):
		return fmt.Errorf("a config file needs its flag: write --config %s", arg)
	case nearest != "":
		return fmt.Errorf("unknown command: did you mean %s?", nearest)
	}
	// Not repeated: it may be the tail of a URI that the shell split at a space.
	return errors.New("an argument is neither a flag nor a command: put a URI in single quotes, and see --help")
}

func newVersionCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "version",
		Short: "Print the version",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			_, err := fmt.Fprintln(cmd.OutOrStdout(), "mongoroute", version.String())
			return err
		},
	}
}
