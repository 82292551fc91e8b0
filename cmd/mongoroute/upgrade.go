package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/mongoroute/mongoroute/internal/ops/admin"
	"github.com/mongoroute/mongoroute/internal/ops/status"
)

// This file has the subcommands that prepare an upgrade.

func newCompareCommand() *cobra.Command {
	var cluster string
	cmd := listCommand(&cobra.Command{
		Use:   "compare",
		Short: "List the queries that differ, fail or are slower on another cluster",
		Long: "Compare lists query shapes, the worst first, since compare was set in the config.\n" +
			"It exits with 1 if any has differed or failed, if nothing has been checked or can be, or if a peer is silent.",
		Example: "  mongoroute compare --json",
	}, "/api/compare", func(ctx context.Context, client *admin.Client, timeout time.Duration, r *report) ([]byte, error) {
		found, data, err := client.Compare(ctx, cluster, timeout)
		if err != nil {
			return nil, err
		}
		if len(found.Clusters) == 0 {
			return nil, errors.New("nothing is being compared: set the cluster's compare.uri in the config, and reload")
		}
		for _, c := range found.Clusters {
			r.comparison(&c)
			err = cmp.Or(err, verdictOn(&c))
		}
		r.comparedShapes(found.Rows)
		r.gaps(found.Gaps)
		if err == nil && found.Incomplete != "" {
			err = finding{errors.New("a peer has not answered, and may have found a difference")}
		}
		return data, err
	})
	cmd.Flags().Var(once(&cluster), "cluster", "only this cluster's")
	return cmd
}

func verdictOn(c *status.Comparison) error {
	switch {
	case c.Different+c.Failed > 0:
		return finding{fmt.Errorf("queries of cluster %s differ or fail on the other cluster", c.Cluster)}
	case c.Problem != "":
		return finding{fmt.Errorf("cluster %s cannot be compared now: %s", c.Cluster, printable(c.Problem))}
	case c.Same == 0:
		return finding{fmt.Errorf("no query of cluster %s has been checked yet", c.Cluster)}
	}
	return nil
}

func (r *report) comparison(c *status.Comparison) {
	r.line("Cluster %s, since %s: %d compared, %d the same, %d different, %d failed, %d unstable, %d not checked, and %d dropped",
		c.Cluster, c.Began.Format(time.RFC3339), c.Compared.Compared, c.Same, c.Different, c.Failed, c.Unstable, c.NotChecked, c.Dropped)
}

func (r *report) comparedShapes(shapes []status.ComparedShape) {
	var rows [][]any
	for _, s := range shapes {
		mean := func(sum float64) string { return when(s.Timed > 0, seconds(sum/float64(max(s.Timed, 1)))) }
		rows = append(rows, []any{s.Shape, s.Compared.Compared, s.Same, s.Different, s.Failed, s.Unstable, s.NotChecked,
			mean(s.FirstSeconds), mean(s.OtherSeconds), strings.Join(s.AppNames, ", "), s.Query})
	}
	r.table("SHAPE|COMPARED|SAME|DIFFERENT|FAILED|UNSTABLE|NOT CHECKED|TIME HERE|TIME THERE|APPLICATIONS|QUERY", rows)
	rows = nil
	for _, s := range shapes {
		for _, found := range findingsOf(&s) {
			rows = append(rows, []any{s.Shape, found})
		}
	}
	r.table("SHAPE|FINDING", rows)
}

func findingsOf(s *status.ComparedShape) (all []string) {
	for _, code := range s.Codes {
		all = append(all, fmt.Sprint("fails there with code ", code))
	}
	if d := s.Difference; d != nil {
		all = append(all, fmt.Sprintf("documents: %d here, %d there%s", d.FirstDocuments, d.OtherDocuments, when(d.Order, ", in another order")))
		for _, f := range d.Fields {
			all = append(all, fmt.Sprintf("the field %s differs: %s here, %s there", f.Path, f.First, f.Other))
		}
	}
	if s.LostIndex {
		all = append(all, "scans the collection there, and uses an index here")
	}
	if len(s.Reasons) > 0 {
		all = append(all, "not checked: "+strings.Join(s.Reasons, ", "))
	}
	return all
}

func newLegacyCommand() *cobra.Command {
	var cluster string
	cmd := listCommand(&cobra.Command{
		Use:     "legacy",
		Short:   "List what applications use that works only through the proxy, or not on a newer server",
		Example: "  mongoroute legacy",
	}, "/api/legacy", func(ctx context.Context, client *admin.Client, timeout time.Duration, r *report) ([]byte, error) {
		found, data, err := client.Legacy(ctx, cluster, timeout)
		var rows [][]any
		for _, u := range found.Rows {
			rows = append(rows, []any{u.Cluster, u.AppName, strings.TrimSpace(u.Driver + " " + u.Version), u.User, u.Address, u.Feature, u.Requests, u.LastSeen.Format(time.RFC3339)})
		}
		r.table("CLUSTER|APPLICATION|DRIVER|USER|ADDRESS|FEATURE|REQUESTS|LAST SEEN", rows)
		if rows == nil {
			r.line("no application has used anything that is out of date since the proxy started")
		}
		r.gaps(found.Gaps)
		return data, err
	})
	cmd.Flags().Var(once(&cluster), "cluster", "only this cluster's")
	return cmd
}
