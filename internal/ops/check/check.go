// Package check does the work of "mongoroute check": it scans a deployment on
// the caller's goroutine, with no background monitors, and reports what it
// found and which members a read preference leaves.
package check

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/mongoroute/mongoroute/internal/config"
	"github.com/mongoroute/mongoroute/internal/netio/dial"
	"github.com/mongoroute/mongoroute/internal/preflight"
	"github.com/mongoroute/mongoroute/sdam"
	"github.com/mongoroute/mongoroute/selector"
)

// Report is the outcome of a check. Its JSON form is part of the interface.
type Report struct {
	Topology       string   `json:"topology"`
	SetName        string   `json:"setName,omitempty"`
	Members        []Member `json:"members"`
	ReadPreference string   `json:"readPreference"`
	Steps          []Step   `json:"steps"`
	Selected       []string `json:"selected"`
	// Ignored names the URI's options that have no effect on the proxy.
	Ignored []string `json:"ignoredOptions,omitempty"`
	// Advice says what to configure, if the names that the seeds give cannot be reached, or a seed is a balancer.
	Advice string `json:"advice,omitempty"`
	// LoggedIn names the logins that a server has accepted.
	LoggedIn []string `json:"loggedIn,omitempty"`
	Warnings []string `json:"warnings,omitempty"`
	// Error says why Selected is empty, or why the servers refuse the proxy.
	Error string `json:"error,omitempty"`
}

// Failure returns Error as one, or nil.
func (r *Report) Failure() error {
	if r.Error == "" {
		return nil
	}
	return errors.New(r.Error)
}

// Member is one server, under the names that /api/status uses. RTT is nil unless
// it answered, and Lag unless it is a secondary.
type Member struct {
	Address string            `json:"address"`
	Role    string            `json:"role"`
	RTT     *float64          `json:"rttSeconds,omitempty"`
	Lag     *float64          `json:"lagSeconds,omitempty"`
	Tags    map[string]string `json:"tags,omitempty"`
	Error   string            `json:"error,omitempty"`
}

// Step is one filter of the selection, and the members that it left.
type Step struct {
	Rule string   `json:"rule"`
	Kept []string `json:"kept"`
}

// Run scans once, or until serverSelectionTimeoutMS if the URI turns
// serverSelectionTryOnce off. An error means that no scan could begin; a
// deployment with no suitable member still gets a Report.
func Run(ctx context.Context, cluster *config.Cluster, rp selector.ReadPreference) (*Report, error) {
	book, err := dial.NewAddressBook(ctx, cluster.Upstream, cluster.AddressMap, cluster.LearnAddresses)
	if err != nil {
		return nil, err
	}
	options := book.Options
	settings, err := dial.Topology(ctx, options)
	if err != nil {
		return nil, err
	}
	scanner, err := sdam.NewScanner(settings)
	if err != nil {
		return nil, err
	}
	defer scanner.Close()
	scanner.Persist = !options.ServerSelectionTryOnce
	if scanner.Persist {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, options.ServerSelectionTimeout)
		defer cancel()
	}
	criteria := selector.Criteria{ReadPreference: rp, LocalThreshold: options.LocalThreshold}
	if _, err := scanner.Select(ctx, criteria.Candidates); errors.Is(err, context.Canceled) {
		return nil, ctx.Err()
	}
	report := newReport(scanner.Description(), criteria)
	report.Ignored = slices.Concat(options.Ignored, options.Foreign)
	report.Advice = book.Advice(context.WithoutCancel(ctx), scanner.Description())
	if report.Error != "" && report.Advice != "" {
		report.Error += "; " + report.Advice
	}
	report.Advice = cmp.Or(report.Advice, book.Warning())
	if result := preflight.Run(context.WithoutCancel(ctx), &cluster.Auth, options, scanner.Description()); report.Error == "" {
		report.take(result)
	} else if result.Refusal != nil && len(report.Members) > 0 {
		report.Error += "; " + result.Refusal.Error()
	}
	return report, nil
}

// take fails for any login that the servers refuse, where the proxy itself would go on with the others.
func (r *Report) take(result preflight.Result) {
	var faults []string
	switch {
	case !result.Settled:
		faults = []string{"no server could say whether it accepts the proxy's logins; try again when there is a primary"}
	case result.Refusal != nil:
		faults = []string{"the servers refuse the proxy: " + result.Refusal.Error()}
	}
	for _, l := range result.Logins {
		if l.Err == nil {
			r.LoggedIn = append(r.LoggedIn, l.Name)
		} else if result.Refusal == nil {
			faults = append(faults, l.Failure().Error())
		}
	}
	r.Error = strings.Join(faults, "; ")
	if r.Error == "" {
		r.Warnings = result.Warnings()
	}
}

func newReport(d *sdam.Description, criteria selector.Criteria) *Report {
	r := &Report{
		Topology: d.Type.String(), SetName: d.SetName, ReadPreference: criteria.ReadPreference.String(),
		Members: []Member{}, Steps: []Step{}, Selected: []string{},
	}
	for i := range d.Servers {
		r.Members = append(r.Members, newMember(d, &d.Servers[i]))
	}
	servers, steps, err := criteria.Explain(d)
	for _, step := range steps {
		r.Steps = append(r.Steps, Step(step))
	}
	for _, server := range servers {
		r.Selected = append(r.Selected, server.Address)
	}
	switch {
	case err != nil:
		r.Error = err.Error()
	case len(d.Servers) == 0:
		r.Error = d.String()
	case len(servers) == 0:
		r.Error = "no member suits the read preference " + r.ReadPreference
	}
	return r
}

func newMember(d *sdam.Description, s *sdam.Server) Member {
	m := Member{Address: s.Address, Role: s.Type.String(), Tags: s.Tags}
	switch {
	case s.Err != nil:
		m.Error = s.Err.Error()
	case !s.Type.Known():
		m.Error = "no reply before serverSelectionTimeoutMS had passed"
	default:
		m.RTT = new(s.RTT.Seconds())
	}
	if s.Type == sdam.RSSecondary {
		// Members report their last write to the second, so finer digits are noise.
		m.Lag = new(max(0, selector.Lag(d, s)).Round(time.Second).Seconds())
	}
	return m
}
