package outdated

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/mongoroute/mongoroute/internal/ops/status"
)

func TestClientsCannotGrowTheTableOrHideAFeature(t *testing.T) {
	var table Table
	for i := range 2 * maxRows {
		table.Add(status.LegacyUse{LegacyUser: status.LegacyUser{Feature: "OP_QUERY", AppName: fmt.Sprint(i)}, Requests: 1})
	}
	late := time.Unix(2, 0)
	for _, seen := range []time.Time{late, time.Unix(1, 0)} {
		table.Add(status.LegacyUse{LegacyUser: status.LegacyUser{Feature: "eval", AppName: "late"}, Requests: 1, LastSeen: seen})
	}
	rows := table.Rows()
	i := slices.IndexFunc(rows, func(u status.LegacyUse) bool { return u.Feature == "eval" })
	if len(rows) != maxRows+2 || table.ByFeature()["OP_QUERY"] != 2*maxRows || rows[i].Requests != 2 || !rows[i].LastSeen.Equal(late) {
		t.Errorf("it has %d rows, %v and %+v", len(rows), table.ByFeature(), rows[i])
	}
}
