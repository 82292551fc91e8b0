package sdam

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/mongoroute/mongoroute/internal/awake"
	"github.com/mongoroute/mongoroute/internal/netio/wire"
)

const (
	minHeartbeatFrequency     = 500 * time.Millisecond
	defaultHeartbeatFrequency = 10 * time.Second
	defaultScanFrequency      = 60 * time.Second
	defaultConnectTimeout     = 10 * time.Second
	maxAppName                = 128 // a server refuses a handshake with more bytes
)

// MonitoringMode is the URI option serverMonitoringMode.
type MonitoringMode uint8

// The monitoring modes. A server that cannot stream is always polled.
const (
	MonitorAuto   MonitoringMode = iota // poll on a function-as-a-service platform, else stream
	MonitorStream                       // the server reports each change as it happens
	MonitorPoll                         // ask once a heartbeat
)

// Config says where a deployment is and how to watch it.
type Config struct {
	Seeds        []string // host, host:port, [IPv6]:port or a socket's path
	ReplicaSet   string   // the name that members must report, if not empty
	Direct       bool     // use the one seed, whatever it is, and discover nothing
	LoadBalanced bool     // the one seed is a load balancer, which is never checked

	// HeartbeatFrequency is the time between checks: at least 500 ms. Zero
	// means 10 s, or 60 s for a Scanner.
	HeartbeatFrequency time.Duration
	// ConnectTimeout limits a check. Zero means 10 s, and less means no limit.
	ConnectTimeout time.Duration
	MonitoringMode MonitoringMode
	AppName        string

	// Dial opens a connection, with TLS if that is wanted, and must return when
	// ctx ends. Nil means plain TCP, or a Unix socket for a path.
	Dial func(ctx context.Context, address string) (net.Conn, error)
	// SRV, if set, keeps the list of mongos routers in step with DNS.
	SRV *SRVConfig
}

// normalized validates c and fills in its defaults.
func (c Config) normalized() (Config, error) {
	seeds := make([]string, len(c.Seeds))
	for i, seed := range c.Seeds {
		seeds[i] = normalizeAddress(seed)
		if !validAddress(seeds[i]) {
			return c, fmt.Errorf("sdam: the seed %q is not a host, host:port or a socket's path", seed)
		}
	}
	slices.Sort(seeds)
	c.Seeds = slices.Compact(seeds)
	c.HeartbeatFrequency = cmp.Or(c.HeartbeatFrequency, defaultHeartbeatFrequency)
	c.ConnectTimeout = cmp.Or(c.ConnectTimeout, defaultConnectTimeout)
	if c.Dial == nil {
		c.Dial = wire.Dial
	}
	if c.SRV != nil {
		c.SRV = new(*c.SRV)
	}
	return c, c.validate()
}

func (c *Config) validate() error {
	switch {
	case len(c.Seeds) == 0:
		return errors.New("sdam: at least one seed is needed")
	case c.Direct && (len(c.Seeds) > 1 || c.SRV != nil):
		return errors.New("sdam: directConnection needs exactly one seed, and no SRV record")
	case c.LoadBalanced && (len(c.Seeds) > 1 || c.Direct || c.ReplicaSet != ""):
		return errors.New("sdam: loadBalanced needs exactly one seed, and neither directConnection nor replicaSet")
	case c.HeartbeatFrequency < minHeartbeatFrequency:
		return fmt.Errorf("sdam: heartbeatFrequencyMS is %v, and must be at least %v", c.HeartbeatFrequency, minHeartbeatFrequency)
	case c.MonitoringMode > MonitorPoll:
		return fmt.Errorf("sdam: there is no monitoring mode %d", c.MonitoringMode)
	case len(c.AppName) > maxAppName:
		return fmt.Errorf("sdam: appName has %d bytes, and may have %d", len(c.AppName), maxAppName)
	case c.SRV == nil:
		return nil
	case c.SRV.Host == "" || c.SRV.MaxHosts < 0:
		return errors.New("sdam: SRV polling needs a host, and srvMaxHosts must not be negative")
	case c.SRV.MaxHosts > 0 && (c.ReplicaSet != "" || c.LoadBalanced):
		return errors.New("sdam: srvMaxHosts cannot go with replicaSet or loadBalanced")
	}
	return nil
}

func (c *Config) initialType() TopologyType {
	switch {
	case c.LoadBalanced:
		return LoadBalanced
	case c.Direct:
		return Single
	case c.ReplicaSet != "":
		return ReplicaSetNoPrimary
	}
	return TopologyUnknown
}

// withTimeout limits ctx to the connect timeout and the time that the server
// has been asked to wait. Time for which this process was suspended is left out.
func (c *Config) withTimeout(ctx context.Context, wait time.Duration) (context.Context, context.CancelFunc) {
	if c.ConnectTimeout < 0 {
		return context.WithCancel(ctx)
	}
	return awake.WithTimeout(ctx, c.ConnectTimeout+wait)
}

func (c *Config) streams() bool {
	return c.MonitoringMode == MonitorStream || c.MonitoringMode == MonitorAuto && !onFaaS()
}

// onFaaS applies the handshake specification's test. Such a platform suspends
// the process between calls, so streamed replies would pile up and go stale.
func onFaaS() bool {
	set := func(name string) bool { return os.Getenv(name) != "" }
	lambda := strings.HasPrefix(os.Getenv("AWS_EXECUTION_ENV"), "AWS_Lambda_") || set("AWS_LAMBDA_RUNTIME_API")
	found := 0
	// Vercel runs on Lambda, so those two agree. Any other pair is ambiguous.
	for _, on := range []bool{lambda || set("VERCEL"), set("FUNCTIONS_WORKER_RUNTIME"), set("K_SERVICE") || set("FUNCTION_NAME")} {
		if on {
			found++
		}
	}
	return found == 1
}

// normalizeAddress gives every spelling of an address one form.
func normalizeAddress(address string) string {
	if address == "" || wire.IsSocket(address) {
		return address
	}
	if !strings.Contains(address, ":") || strings.HasSuffix(address, "]") {
		address += ":27017"
	}
	return strings.ToLower(address)
}

func validAddress(address string) bool {
	if wire.IsSocket(address) {
		return true
	}
	host, port, err := net.SplitHostPort(address)
	if err != nil || host == "" {
		return false
	}
	n, err := strconv.ParseUint(port, 10, 16)
	return err == nil && n > 0
}
