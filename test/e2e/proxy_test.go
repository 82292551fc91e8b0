package e2e

import (
	"cmp"
	"fmt"
	"net/url"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/mongoroute/mongoroute/test/mongotest"
)

// proxyOptions describe one test's proxy. With nothing but a URI to configure, it
// is started with --upstream. Otherwise it gets a config file.
type proxyOptions struct {
	// uri is the upstream's. The default is anyCluster's with longTimeouts, and the database is then spread.
	uri string
	// query is appended to the URI, given or not, as in "&maxPoolSize=1".
	query string
	// db is the test's database and the URI's appName. The default is a new name.
	db string
	// noAppName leaves the appName out of the URI.
	noAppName bool
	// relayed puts app.relay before the one server that the URI names. Of the relay's
	// connections one is the monitor's, which is silent; the rest are pooled.
	relayed bool
	// plain leaves TLS off the listener of a secureDeployment's proxy.
	plain bool

	// env is added to the environment, and binary is run in place of the usual build.
	env    []string
	binary string
	// shell is as in mongotest.ProxyOptions.
	shell string

	// The rest need a config file. Their YAML is the inside of a {}, in which $DB stands for db.

	// loops is 2 in a file that does not set it, so that no test depends on the machine's cores.
	loops int
	// cluster is added to the cluster "main", and listener to the listener that app.dial reaches.
	cluster, listener string
	// otherListeners open before the test's own.
	otherClusters, otherListeners []string
	// tls belongs to the test's own listener. The rest are the top-level keys of their names.
	tls, limits, log, shutdown string

	// admin opens an admin port, at adminAddress if that is set.
	admin        bool
	adminAddress string
	// adminToken opens one that demands this token. It is set by flag and environment, not in the file.
	adminToken string
	// peers is the inside of that key's [].
	peers string
}

// startProxy starts a proxy that stops with the test.
func startProxy(t *testing.T, options proxyOptions) *app {
	t.Helper()
	return newApp(t, options).start()
}

// failedStart returns what a proxy that must not start has printed.
func failedStart(t *testing.T, options proxyOptions) string {
	t.Helper()
	proxy, err := mongotest.StartProxy(t.Context(), newApp(t, options).processOptions())
	if err == nil {
		t.Fatal("the proxy has started", proxy.Close())
	}
	return err.Error()
}

// secondInstance starts another proxy from a.options, for the same database.
func (a *app) secondInstance() *app {
	a.t.Helper()
	other := *a
	other.chooseAdminAddress()
	return other.start()
}

// reload applies a.options, through the admin port.
func (a *app) reload() {
	a.t.Helper()
	must(a.t, a.proxy.WriteConfig(a.configText()))
	a.do("reload")
}

// newApp prepares all but the process.
func newApp(t *testing.T, options proxyOptions) *app {
	t.Helper()
	a := &app{t: t, db: cmp.Or(options.db, newDatabase()), options: options}
	if options.uri == "" {
		a.options.uri = anyCluster(t) + longTimeouts
		a.spread()
	}
	if options.relayed {
		uri, err := url.Parse(a.options.uri)
		must(t, err)
		a.relay = mongotest.Use(t, mongotest.StartRelay, uri.Host)
		a.options.uri = strings.Replace(a.options.uri, uri.Host, a.relay.Address, 1) + quietMonitor
	}
	a.chooseAdminAddress()
	return a
}

func (a *app) chooseAdminAddress() {
	a.t.Helper()
	if a.adminAddress = a.options.adminAddress; a.adminAddress == "" && (a.options.admin || a.options.adminToken != "") {
		a.adminAddress = reserveAddress(a.t)
	}
}

func (a *app) start() *app {
	a.t.Helper()
	a.proxy = mongotest.Use(a.t, mongotest.StartProxy, a.processOptions())
	return a
}

func (a *app) processOptions() mongotest.ProxyOptions {
	o := a.options
	process := mongotest.ProxyOptions{Env: slices.Clone(o.env), Binary: o.binary, Shell: o.shell}
	if reflect.DeepEqual(o, proxyOptions{uri: o.uri, query: o.query, db: o.db, noAppName: o.noAppName, relayed: o.relayed, env: o.env, binary: o.binary, shell: o.shell}) {
		process.Upstream = a.upstream()
	} else {
		process.Config = a.configText()
	}
	if o.adminToken != "" {
		process.Args = []string{"--admin", a.adminAddress}
		process.Env = append(process.Env, "MONGOROUTE_ADMIN_TOKEN="+o.adminToken)
	}
	return process
}

func (a *app) upstream() string {
	if a.options.noAppName {
		return a.options.uri + a.options.query
	}
	return a.options.uri + a.options.query + "&appName=" + a.db
}

// configText is the config file for a.options, in which $LISTEN stands for the proxy's address.
func (a *app) configText() string {
	o := a.options
	cluster, listener := fmt.Sprintf("name: main, uri: '%s', %s", a.upstream(), o.cluster), "address: '$LISTEN', "
	if len(o.otherClusters) > 0 {
		listener += "cluster: main, "
	}
	if o.tls != "" {
		listener += "tls: {" + o.tls + "}, "
	}
	text := fmt.Sprintf("loops: %d\nclusters: [{%s}]\nlisteners: [{%s}]\n", cmp.Or(o.loops, 2),
		strings.Join(slices.Concat([]string{cluster}, o.otherClusters), "}, {"),
		strings.Join(slices.Concat(o.otherListeners, []string{listener + o.listener}), "}, {"))
	for _, section := range []struct{ key, value string }{{"log", o.log}, {"limits", o.limits}, {"shutdown", o.shutdown}} {
		if section.value != "" {
			text += section.key + ": {" + section.value + "}\n"
		}
	}
	if o.peers != "" {
		text += "peers: [" + o.peers + "]\n"
	}
	if a.adminAddress != "" && o.adminToken == "" {
		text += "admin: {address: '" + a.adminAddress + "'}\n"
	}
	return strings.ReplaceAll(text, "$DB", a.db)
}
