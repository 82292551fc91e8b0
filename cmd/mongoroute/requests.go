package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/mongoroute/mongoroute/internal/ops/admin"
	"github.com/mongoroute/mongoroute/internal/ops/status"
)

// This file has the subcommands that show and cancel clients' work.

func filterFlags(cmd *cobra.Command, f *status.Filter) {
	flags := cmd.Flags()
	flags.Var(once(&f.Cluster), "cluster", "only this cluster's")
	flags.Var(once(&f.User), "user", "only this user's, as `NAME` or NAME@DATABASE")
	flags.Var(once(&f.AppName), "app", "only those of the application with this appName")
	flags.DurationVar(&f.MinAge, "min-age", 0, "only those that have taken this long, such as 5s")
}

// listCommand makes cmd print a table, or with --json what the admin port has sent.
func listCommand(cmd *cobra.Command, route string, list func(context.Context, *admin.Client, time.Duration, *report) ([]byte, error)) *cobra.Command {
	var asJSON bool
	cmd.Args = cobra.NoArgs
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON, as "+route+" serves it")
	return adminCommand(cmd, func(ctx context.Context, client *admin.Client, timeout time.Duration, _ []string) (string, error) {
		var r report
		data, err := list(ctx, client, timeout, &r)
		if err != nil && !errors.As(err, new(finding)) || !asJSON {
			return strings.Trim(r.String(), "\n"), err
		}
		var out bytes.Buffer
		err = cmp.Or(json.Indent(&out, bytes.TrimSpace(data), "", "  "), err)
		return out.String(), err
	})
}

func newRequestsCommand() *cobra.Command {
	var f status.Filter
	cmd := listCommand(&cobra.Command{
		Use:     "requests",
		Short:   "List what is running, queued or held, and the open transactions, oldest first",
		Example: "  mongoroute requests --app checkout --min-age 5s",
	}, "/api/requests", func(ctx context.Context, client *admin.Client, timeout time.Duration, r *report) ([]byte, error) {
		found, data, err := client.Requests(ctx, f, timeout)
		r.activity(found.Activity)
		if r.Len() == 0 {
			r.line("no requests and no open transactions")
		}
		r.gaps(found.Gaps)
		return data, err
	})
	filterFlags(cmd, &f)
	return cmd
}

func (r *report) gaps(g admin.Gaps) {
	if g.Incomplete != "" {
		r.line("%s", g.Incomplete)
	}
}

func clientOf(o status.Origin) string { return o.Client + when(o.Peer != "", " at "+o.Peer) }

func (r *report) activity(a status.Activity) {
	var rows [][]any
	for _, q := range a.Requests {
		stage := q.Stage + when(q.Rule != "", " by "+q.Rule) + when(q.Waits, ", awaits data") + when(q.ClientLeft, ", client left")
		rows = append(rows, []any{q.ID, seconds(q.AgeSeconds), stage, q.User, q.AppName, clientOf(q.Origin), q.Member, q.Command, q.Shape, q.Query})
	}
	r.table("ID|AGE|STAGE|USER|APPLICATION|CLIENT|MEMBER|COMMAND|SHAPE|QUERY", rows)
	rows = nil
	for _, t := range a.Transactions {
		rows = append(rows, []any{t.ID, seconds(t.AgeSeconds), seconds(t.IdleSeconds), t.User, t.AppName, clientOf(t.Origin), t.Member})
	}
	r.table("TRANSACTION|AGE|IDLE|USER|APPLICATION|CLIENT|MEMBER", rows)
}

func newSlowCommand() *cobra.Command {
	var f status.Filter
	cmd := listCommand(&cobra.Command{
		Use:     "slow",
		Short:   "List the latest requests that took 100 ms or more",
		Example: "  mongoroute slow --user shop --min-age 1s",
	}, "/api/slow", func(ctx context.Context, client *admin.Client, timeout time.Duration, r *report) ([]byte, error) {
		found, data, err := client.Slow(ctx, f, timeout)
		var rows [][]any
		for _, q := range found.Requests {
			rows = append(rows, []any{q.Ended.Format(time.RFC3339), seconds(q.AgeSeconds), q.Outcome + when(q.MayHaveGoneOn, ", may have gone on"), q.User, q.AppName, clientOf(q.Origin), q.Member, q.Shape, q.Query})
		}
		r.table("ENDED|TOOK|OUTCOME|USER|APPLICATION|CLIENT|MEMBER|SHAPE|QUERY", rows)
		if rows == nil {
			r.line("no slow requests")
		}
		r.gaps(found.Gaps)
		return data, err
	})
	filterFlags(cmd, &f)
	return cmd
}

func newTopCommand() *cobra.Command {
	var cluster, by string
	var limit int
	cmd := listCommand(&cobra.Command{
		Use:     "top",
		Short:   "Sum up the last five minutes by application, user, namespace or query shape",
		Example: "  mongoroute top --by shape",
	}, "/api/top", func(ctx context.Context, client *admin.Client, timeout time.Duration, r *report) ([]byte, error) {
		found, data, err := client.Top(ctx, cluster, by, limit, timeout)
		header, byShape := "CLUSTER|"+printable(strings.ToUpper(by))+"|REQUESTS|ERRORS|TIME|P50|P99|SLOWEST|QUEUED|MERGED|BYTES IN|BYTES OUT", strings.EqualFold(by, "shape")
		var rows [][]any
		for _, t := range found.Rows {
			row := []any{t.Cluster, t.Key, t.Requests, t.Errors, seconds(t.Seconds), seconds(t.P50Seconds), seconds(t.P99Seconds), seconds(t.MaxSeconds),
				seconds(t.QueuedSeconds), t.Merged, t.BytesIn, t.BytesOut}
			if byShape {
				row = append(row, t.Query)
			}
			rows = append(rows, row)
		}
		r.table(header+when(byShape, "|QUERY"), rows)
		if rows == nil {
			r.line("no requests in the last five minutes")
		}
		r.gaps(found.Gaps)
		return data, err
	})
	cmd.Flags().Var(once(&cluster), "cluster", "only this cluster's")
	cmd.Flags().StringVar(&by, "by", "appName", "appName, user, namespace or shape")
	cmd.Flags().IntVar(&limit, "limit", 50, "how many rows to print, the most time first")
	return cmd
}

func newCancelCommand() *cobra.Command {
	var f status.Filter
	cmd := adminCommand(&cobra.Command{
		Use:   "cancel (ID | --app NAME | --user NAME)",
		Short: "End requests or transactions, on the proxy and on their servers",
		Long: "Cancel ends the request or transaction with an id from mongoroute requests, or all of an application's or a user's.\n" +
			"Their clients get an error that drivers do not retry. A write may have been applied in part.",
		Example: "  mongoroute cancel 48151623\n  mongoroute cancel --app reports --min-age 1m",
		Args:    cobra.MaximumNArgs(1),
	}, func(ctx context.Context, client *admin.Client, timeout time.Duration, args []string) (string, error) {
		f.ID = strings.TrimSpace(strings.Join(args, ""))
		if f.ID == "" && f.User == "" && f.AppName == "" {
			return "", errors.New("say what to cancel: an ID from mongoroute requests, --app NAME or --user NAME")
		}
		ended, err := client.Cancel(ctx, f, timeout)
		var r report
		r.line("cancelled %s and %s", status.Plural(len(ended.Requests), "request"), status.Plural(len(ended.Transactions), "transaction"))
		r.activity(ended.Activity)
		if len(ended.Unconfirmed) > 0 {
			err = fmt.Errorf("the clients were answered, but a server may still run these: %s", printable(strings.Join(ended.Unconfirmed, "; ")))
		}
		return strings.TrimSuffix(r.String(), "\n"), err
	})
	filterFlags(cmd, &f)
	return cmd
}
