package mongotest

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
)

// ProxyOptions say how to run mongoroute. Set Upstream or Config.
type ProxyOptions struct {
	// Upstream is passed as --upstream, with a --listen.
	Upstream string
	// Config is a config file's text, in which $LISTEN stands for the proxy's address.
	Config string
	// Args are added to the command line, and Env ("KEY=value") to the environment.
	Args, Env []string
	// Binary is run in place of the one that BuildProxy makes.
	Binary string
	// Shell is a line for sh, such as "ulimit -n 256", that runs in the proxy's process before it.
	Shell string
	// Cores are as in ProgramOptions.
	Cores []int
}

// Proxy is a running mongoroute.
type Proxy struct{ *Program }

// StartProxy returns once mongoroute accepts connections.
func StartProxy(ctx context.Context, options ProxyOptions) (_ *Proxy, err error) {
	if options.Binary == "" {
		if options.Binary, err = BuildProxy(); err != nil {
			return nil, err
		}
	}
	args := []string{"--upstream", options.Upstream, "--listen", "$LISTEN"}
	if options.Config != "" {
		args = []string{"--config", "$CONFIG"}
	}
	if options.Shell != "" {
		options.Binary, args = "sh", append([]string{"-ec", options.Shell + `; exec "$0" "$@"`, options.Binary}, args...)
	}
	program, err := StartProgram(ctx, ProgramOptions{
		Path: options.Binary, Args: append(args, options.Args...), Config: options.Config, Cores: options.Cores,
		// The race detector would otherwise sleep for a second at exit.
		Env: append([]string{"GORACE=atexit_sleep_ms=0"}, options.Env...),
	})
	if err != nil {
		return nil, err
	}
	return &Proxy{program}, nil
}

// URI is all that a client needs.
func (p *Proxy) URI() string { return "mongodb://" + p.Address }

var crash = regexp.MustCompile(`WARNING: DATA RACE|\bpanic\b|fatal error: `)

// Close stops the proxy. It reports an unclean exit, and a data race or panic in
// the log, even a recovered one. After Kill, Start the proxy again before Close.
func (p *Proxy) Close() error {
	err := p.Stop()
	log := p.Log()
	if at := crash.FindStringIndex(log); at != nil {
		err = fmt.Errorf("%v crashed:\n%.8000s", p, log[strings.LastIndexByte(log[:at[0]], '\n')+1:])
	}
	return errors.Join(err, p.release())
}

// RaceProxy has BuildProxy use the race detector even if this process lacks it.
var RaceProxy bool

// BuildProxy builds mongoroute once for this process, with the race detector if
// this process has it, and returns its path.
func BuildProxy() (string, error) { return buildOnce() }

var buildOnce = sync.OnceValues(func() (string, error) {
	name, args, env := "mongoroute", []string{"build", "-buildvcs=false"}, os.Environ()
	if info, ok := debug.ReadBuildInfo(); RaceProxy || ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		name, args, env = "mongoroute-race", append(args, "-race"), append(env, "CGO_ENABLED=1")
	}
	root, err := Root()
	if err != nil {
		return "", err
	}
	_, unlock, err := lockTool(name)
	if err != nil {
		return "", err
	}
	defer unlock()
	// Not in .tools, which several checkouts may share.
	path := filepath.Join(root, "bin", "test", name)
	build := exec.Command("go", append(args, "-o", path, "./cmd/mongoroute")...)
	build.Dir, build.Env = root, env
	return path, run(build)
})
