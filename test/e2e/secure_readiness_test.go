package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/mongoroute/mongoroute/test/mongotest"
)

// mongoroute runs a command that needs no admin port.
func mongoroute(t *testing.T, args ...string) (output string, succeeded bool) {
	t.Helper()
	binary, err := mongotest.BuildProxy()
	must(t, err)
	cmd := exec.CommandContext(bounded(t), binary, args...)
	cmd.Env = append(cmd.Environ(), "GORACE=atexit_sleep_ms=0")
	printed, err := cmd.CombinedOutput()
	return string(printed), err == nil
}

// configFile writes a copy of the config.
func (a *app) configFile() string {
	a.t.Helper()
	file := filepath.Join(a.t.TempDir(), "config.yaml")
	must(a.t, os.WriteFile(file, []byte(strings.ReplaceAll(a.configText(), "$LISTEN", a.proxy.Address)), 0o600))
	return file
}

func TestAProxyThatTheServersRefuseSaysSo(t *testing.T) {
	t.Parallel()
	d := secureSet(t)
	good := d.startProxy(t, proxyOptions{admin: true})
	u := good.user("reader", "read")
	c := good.as(u)
	output, passed := mongoroute(t, "check", "--upstream", d.uri)
	equal(t, output, passed && strings.Contains(output, "Logged in as"), true)
	for says, uri := range map[string]string{
		"rejected the login": mongotest.WithAccount(d.uri, lookupAccount, passwordMarker),
		"viewUser":           mongotest.WithAccount(d.uri, u.name, u.password) + "&authSource=" + u.db,
		"rs1":                strings.Replace(d.uri, "replicaSet=rs0", "replicaSet=rs1", 1),
		"tls=true":           strings.Split(d.uri, "&tls=")[0],
		"tlsCAFile":          strings.Replace(d.uri, d.authority.File, newAuthority(t).File, 1),
	} {
		a := d.startProxy(t, proxyOptions{uri: uri, admin: true})
		equal(t, says+": /readyz and /healthz", fmt.Sprint(a.probe("/readyz"), a.probe("/healthz")), "503 200")
		a.begin("status").fails("refuse the proxy", says)
		await(t, "a warning of "+says, func() bool { return regexp.MustCompile("WARN.*" + says).MatchString(a.log()) })
		output, passed := mongoroute(t, "check", "--upstream", uri)
		equal(t, output, !passed && strings.Contains(output, says), true)
		output, passed = mongoroute(t, "check", "--config", a.configFile(), "--login")
		equal(t, output, !passed && strings.Contains(output, says), true)
		output, passed = mongoroute(t, "check", "--config", a.configFile())
		equal(t, output, passed, true)

		must(t, good.proxy.WriteConfig(strings.Replace(good.configText(), d.uri, uri, 1)))
		good.begin("reload").fails("refuse the new config", says)
		c.count()
		good.as(u).count()

		a.options.uri = d.uri
		a.reload()
		equal(t, says+": /readyz once mended", a.probe("/readyz"), 200)
		a.do("status")
	}
}

func TestAnInstanceIsReadyOnceItsAccountExistsAndStaysSo(t *testing.T) {
	t.Parallel()
	server := startSecured(t, nil)
	a := startProxy(t, proxyOptions{uri: mongotest.WithAccount(server.URI(), "late", passwordMarker), admin: true, cluster: "auth: {mode: shared}", relayed: true})
	equal(t, "/readyz", a.probe("/readyz"), 503)
	must(t, server.CreateUser(t.Context(), "admin", "late", passwordMarker, "root"))
	awaitCount(t, "/readyz", 200, func() int { return a.probe("/readyz") })

	must(t, server.Admin(t.Context(), doc("updateUser", "late", "pwd", passwordMarker+"newer")))
	refusedWith(t, a.dial().run("find", coll), secureCodeFailed)
	await(t, "the status to say so", func() bool { return a.cluster().Rejected })
	equal(t, "/readyz after a change of the password", a.probe("/readyz"), 200)
}

func TestAnOutageMakesNoInstanceUnready(t *testing.T) {
	t.Parallel()
	forwarder := mongotest.Use(t, mongotest.StartRelay, reserveAddress(t)) // it hangs up, as a server that wants TLS does
	for _, uri := range []string{reserveAddress(t) + "/?replicaSet=rs0", forwarder.Address + "/?replicaSet=rs0", forwarder.Address + "/?tls=true"} {
		a := startProxy(t, proxyOptions{uri: "mongodb://proxy:secret@" + uri, admin: true})
		equal(t, "/readyz with "+uri, a.probe("/readyz"), 200)
		a.options.query = "&maxPoolSize=5"
		a.reload()
	}
}

func TestAListedUsersPasswordChangesWithNoOutage(t *testing.T) {
	t.Parallel()
	d := anySecure(t)
	owner := d.passing(t)
	u := owner.user("shop", "readWrite")
	owner.user("other", "read")
	newer := u.with("newer")
	listing := func(users ...*secureUser) string {
		list := "auth: {mode: users, users: [{name: other, database: $DB, password: " + passwordMarker + "other}"
		for _, u := range users {
			list += ", {name: shop, database: $DB, password: " + u.password + "}"
		}
		return list + "]}"
	}
	a := d.startProxy(t, proxyOptions{uri: d.anonymous(), db: owner.db, admin: true, cluster: listing(u)})
	old := a.as(u)
	old.count()
	must(t, a.proxy.WriteConfig(strings.Replace(a.configText(), u.password, newer.password, 1)))
	a.begin("reload").fails("cannot log in as shop")

	a.options.cluster = listing(u, newer)
	a.reload()
	refusedWith(t, newer.logIn(a.dial()), secureCodeFailed) // as on the server
	a.as(u).count()
	a.manage("updateUser", u.name, "pwd", newer.password)
	a.awaitRefusal(u)
	current := a.as(newer)
	old.ok("find", coll, "$readPreference", prefer("secondaryPreferred")) // on a new connection
	a.options.cluster = listing(newer)
	a.reload()
	old.count()

	// With only a password that the server no longer takes, a try evicts nobody.
	a.manage("updateUser", u.name, "pwd", u.with("newest").password)
	a.awaitRefusal(newer)
	current.count()
	a.awaitLog("the server rejects the proxy's login")
}

// startFromFlags returns the URI that the proxy prints.
func startFromFlags(t *testing.T, upstream string, args ...string) (*mongotest.Proxy, string) {
	t.Helper()
	proxy := mongotest.Use(t, mongotest.StartProxy, mongotest.ProxyOptions{Upstream: upstream, Args: args})
	var printed []string
	await(t, "the URI for applications", func() bool {
		printed = regexp.MustCompile(`applications can use this URI.*"uri": "(.*?)"`).FindStringSubmatch(proxy.Log())
		return printed != nil
	})
	return proxy, printed[1]
}

func TestFlagsAloneServeAProductionURI(t *testing.T) {
	t.Parallel()
	d := secureSet(t)
	owner := d.passing(t)
	u := owner.user("shop", "readWrite")
	plain, printed := startFromFlags(t, d.anonymous())
	mentions(t, plain.Log(), "--present replicaSet", "--tls-certificate")
	crud(t, owner.connect(mongotest.WithAccount(printed+"?authSource="+u.db, u.name, u.password)))

	proxy, printed := startFromFlags(t, d.anonymous(), "--present", "replicaSet", "--tls-certificate", owner.certificate.File, "--tls-key", owner.certificate.File)
	equal(t, "the URI", printed, "mongodb://"+proxy.Address+"/?replicaSet=rs0&tls=true")
	driver := owner.connect(mongotest.WithAccount(printed+"&tlsCAFile="+d.authority.File+"&authSource="+u.db, u.name, u.password))
	must(t, driver.coll.Drop(driver.ctx))
	transactions(t, driver)
}

func TestSlowServersAreNotTakenForAnOutage(t *testing.T) {
	t.Parallel()
	server := startSecured(t, nil)
	uri := server.URI()
	a := startProxy(t, proxyOptions{uri: uri, admin: true})
	must(t, a.proxy.WriteConfig(strings.Replace(a.configText(), mongotest.RootPassword, passwordMarker, 1)))
	must(t, server.Freeze())
	reload := a.begin("reload")
	fresh := startProxy(t, proxyOptions{uri: strings.Replace(uri, mongotest.RootPassword, passwordMarker, 1), admin: true})
	equal(t, "/readyz", fresh.probe("/readyz"), 503)
	must(t, server.Thaw())
	reload.fails("refuse the new config")
}
