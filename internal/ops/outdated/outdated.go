// Package outdated keeps which applications use what works only through the proxy, or not on a newer server.
// It has no I/O and no clock. A Table belongs to one goroutine.
package outdated

import (
	"slices"

	"github.com/mongoroute/mongoroute/internal/ops/status"
)

// maxRows bounds a Table, with one more for each feature. Those who come later are counted together.
const maxRows = 2000

// Table is ready as the zero value.
type Table struct {
	rows map[status.LegacyUser]*status.LegacyUse
}

// Add counts requests. A feature's name is never a client's text.
func (t *Table) Add(use status.LegacyUse) {
	if t.rows[use.LegacyUser] == nil && len(t.rows) >= maxRows {
		use.LegacyUser = status.LegacyUser{Cluster: use.Cluster, Feature: use.Feature, AppName: status.Others}
	}
	row := t.rows[use.LegacyUser]
	if row == nil {
		if t.rows == nil {
			t.rows = map[status.LegacyUser]*status.LegacyUse{}
		}
		row = &status.LegacyUse{LegacyUser: use.LegacyUser}
		t.rows[use.LegacyUser] = row
	}
	row.Requests += use.Requests
	if use.LastSeen.After(row.LastSeen) {
		row.LastSeen = use.LastSeen
	}
}

// AddAll adds another table's rows.
func (t *Table) AddAll(other *Table) {
	for _, row := range other.rows {
		t.Add(*row)
	}
}

// Rows returns them by application, and then by feature.
func (t *Table) Rows() []status.LegacyUse {
	rows := make([]status.LegacyUse, 0, len(t.rows))
	for _, row := range t.rows {
		rows = append(rows, *row)
	}
	key := func(u *status.LegacyUse) []string {
		return []string{u.Cluster, u.AppName, u.User, u.Address, u.Driver, u.Version, u.Feature}
	}
	slices.SortFunc(rows, func(a, b status.LegacyUse) int { return slices.Compare(key(&a), key(&b)) })
	return rows
}

// ByFeature returns the requests of all applications together.
func (t *Table) ByFeature() map[string]uint64 {
	sums := map[string]uint64{}
	for _, row := range t.rows {
		sums[row.Feature] += row.Requests
	}
	return sums
}
