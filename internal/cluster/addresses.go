package cluster

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/mongoroute/mongoroute/internal/netio/dial"
	"github.com/mongoroute/mongoroute/sdam"
)

// The seeds are asked soon after a member goes out of reach, and less often while that lasts.
const (
	firstAddressCheck = 100 * time.Millisecond
	maxAddressCheck   = 5 * time.Second
)

var errReachedAnew = errors.New("the seed that leads to it has changed")

// Advice says what to configure for members whose names cannot be reached, or is empty.
func (d *Deployment) Advice() string { return *cmp.Or(d.advice.Load(), new(string)) }

// watchAddresses asks the seeds who they are, for as long as a member is out of reach or not who it should be.
func (d *Deployment) watchAddresses(book *dial.AddressBook) {
	var due time.Time
	var warned string
	for pause := firstAddressCheck; ; {
		select {
		case <-time.After(firstAddressCheck):
		case <-d.Ctx.Done():
			return
		}
		if warning := book.Warning(); warning != warned {
			d.cluster.Log.Warn(warning)
			warned = warning
		}
		known := d.Topology.Description()
		if !book.Outdated() && !slices.ContainsFunc(known.Servers, func(s sdam.Server) bool { return s.Err != nil || s.Me != "" && s.Me != s.Address }) {
			d.advice.Store(nil)
			due, pause = time.Time{}, firstAddressCheck
			continue
		}
		if time.Now().Before(due) {
			continue
		}
		for _, name := range book.Learn(d.Ctx) {
			d.reconnect(name)
		}
		advice := book.Advice(d.Ctx, known)
		if advice != "" && advice != d.Advice() && advice != book.Warning() {
			d.cluster.Log.Warn(advice)
		}
		d.advice.Store(&advice)
		due, pause = time.Now().Add(pause), min(2*pause, maxAddressCheck)
	}
}

// reconnect gives up a member's connections, since its monitor's may lead to another member.
func (d *Deployment) reconnect(address string) {
	if s, ok := d.Topology.Description().Server(address); ok {
		d.Topology.ReportError(sdam.AppError{Address: address, Generation: s.Pool.Generation, Phase: sdam.Established, Err: errReachedAnew})
	}
	d.Topology.RequestCheck()
}
