package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/mongoroute/mongoroute/internal/ops/status"
	"github.com/mongoroute/mongoroute/sdam"
)

// ErrNoMember is wrapped by the error for an address that is no member's.
var ErrNoMember = errors.New("there is no such member")

var errExcluded = errors.New("an operator has excluded it")

// memberNamed takes a member's address, in any letter case, or its host if no other member has that.
func (v *View) memberNamed(name string) (string, error) {
	all := slices.Clone(v.excluded)
	for _, s := range v.Discovered.Servers {
		all = append(all, s.Address)
	}
	slices.Sort(all)
	all = slices.Compact(all)
	found := slices.DeleteFunc(slices.Clone(all), func(address string) bool {
		host, _, _ := net.SplitHostPort(address)
		return !strings.EqualFold(address, name) && !strings.EqualFold(host, name)
	})
	if len(found) != 1 {
		return "", fmt.Errorf("%w as %.256q: name one of %s", ErrNoMember, name, strings.Join(all, ", "))
	}
	return found[0], nil
}

// Excludes reports whether a member gets no new work. One that has been elected does, since there is no other to write to.
func (v *View) Excludes(address string) bool {
	if !slices.Contains(v.excluded, address) {
		return false
	}
	primary, known := v.Description.Primary()
	return !known || primary.Address != address
}

func (v *View) withoutExcluded() *sdam.Description {
	if len(v.excluded) == 0 {
		return v.Description
	}
	d := *v.Description
	d.Servers = slices.Clone(d.Servers)
	for i, s := range d.Servers {
		if v.Excludes(s.Address) {
			d.Servers[i] = sdam.Server{Address: s.Address, Err: errExcluded}
		}
	}
	return &d
}

// Exclude sends a member no new work, and waits until it has none.
func (c *Cluster) Exclude(ctx context.Context, name string) error {
	v := c.View()
	address, err := v.memberNamed(name)
	if err != nil {
		return err
	}
	if primary, known := v.Description.Primary(); known && primary.Address == address {
		return fmt.Errorf("%s is the primary: switch over first, with mongoroute switchover", address)
	}
	if !slices.ContainsFunc(v.Selectable.Servers, func(s sdam.Server) bool { return s.Type.DataBearing() && s.Address != address }) {
		return fmt.Errorf("%s is the only member that can take requests: use mongoroute pause", address)
	}
	c.setExcluded(address, true)
	var left status.Activity
	var cursors int
	err = c.Instance.poll(ctx, func() bool {
		left = status.Activity{}
		stuck := c.List(new(status.Filter), false, &left)
		left.Requests = slices.DeleteFunc(left.Requests, func(r status.Request) bool { return r.Member != address || r.Stage == "held" })
		left.Transactions = slices.DeleteFunc(left.Transactions, func(t status.Transaction) bool { return t.Member != address })
		cursors = c.View().cursorsOn(address)
		if stuck == nil && len(left.Requests)+len(left.Transactions)+cursors == 0 {
			return true
		}
		time.Sleep(10 * pollInterval) // each look walks every pin
		return false
	})
	if err != nil {
		return fmt.Errorf("%s stays excluded, and still has %d open cursors and %s: %w", address, cursors, cmp.Or(left.Summary(), "no request"), err)
	}
	return nil
}

// Include undoes Exclude. The member is checked at once, since it has usually just restarted.
func (c *Cluster) Include(name string) error {
	v := c.View()
	address, err := v.memberNamed(name)
	if err == nil {
		c.setExcluded(address, false)
		v.Deployment.Topology.RequestCheck()
	}
	return err
}

func (c *Cluster) setExcluded(address string, excluded bool) {
	c.change(func(v *View) {
		v.excluded = slices.DeleteFunc(slices.Clone(v.excluded), func(a string) bool { return a == address })
		if excluded {
			v.excluded = append(v.excluded, address)
		}
	})
	c.Log.Info(map[bool]string{true: "excluded", false: "included"}[excluded], zap.String("server", address))
	c.Instance.Sync()
}
