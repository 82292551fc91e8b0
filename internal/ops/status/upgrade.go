package status

import (
	"cmp"
	"slices"
	"time"
)

// This file has what the proxy reports for an upgrade: a comparison with another cluster, and what applications use that is out of date.

// Compared counts requests that were run on both clusters. Its first field is the sum of the others.
type Compared struct {
	Compared   uint64 `json:"compared"`
	Same       uint64 `json:"same"`
	Different  uint64 `json:"different"`
	Unstable   uint64 `json:"unstable"`
	NotChecked uint64 `json:"notChecked"`
	Failed     uint64 `json:"failed"` // on the other cluster alone
}

// Add adds another's.
func (c *Compared) Add(o Compared) {
	*c = Compared{c.Compared + o.Compared, c.Same + o.Same, c.Different + o.Different, c.Unstable + o.Unstable, c.NotChecked + o.NotChecked, c.Failed + o.Failed}
}

// Comparison is one cluster's, since it began.
type Comparison struct {
	Cluster string    `json:"cluster"`
	Began   time.Time `json:"began"`
	Compared
	Dropped uint64 `json:"dropped"` // samples that there was no room or no server for
	Problem string `json:"problem,omitempty"`
}

// ComparedShape is what a comparison has found for one query shape.
type ComparedShape struct {
	Cluster string `json:"cluster"`
	Shape   string `json:"shape"`
	Query   string `json:"query"`
	Compared
	Codes      []int       `json:"codes"`                // of the failures
	Reasons    []string    `json:"reasons"`              // for which some were not checked
	Difference *Difference `json:"difference,omitempty"` // the latest
	// LostIndex says that the other cluster scans the collection, and the first does not.
	LostIndex bool `json:"lostIndex"`
	// The times are the sums over Timed requests.
	Timed        uint64   `json:"timed"`
	FirstSeconds float64  `json:"firstSeconds"`
	OtherSeconds float64  `json:"otherSeconds"`
	AppNames     []string `json:"appNames"`
}

// Difference has no value of a document.
type Difference struct {
	FirstDocuments int64            `json:"firstDocuments"`
	OtherDocuments int64            `json:"otherDocuments"`
	Order          bool             `json:"order"` // only that differs
	Fields         []DifferingField `json:"fields"`
}

// DifferingField has a field's type on each cluster.
type DifferingField struct {
	Path  string `json:"path"`
	First string `json:"first"`
	Other string `json:"other"`
}

// Add adds what has been found of the same shape.
func (s *ComparedShape) Add(o *ComparedShape) {
	s.Cluster, s.Shape, s.Query, s.Difference = o.Cluster, o.Shape, o.Query, cmp.Or(o.Difference, s.Difference)
	s.Compared.Add(o.Compared)
	s.Codes, s.Reasons, s.AppNames = union(s.Codes, o.Codes), union(s.Reasons, o.Reasons), union(s.AppNames, o.AppNames)
	s.LostIndex, s.Timed, s.FirstSeconds, s.OtherSeconds = s.LostIndex || o.LostIndex, s.Timed+o.Timed, s.FirstSeconds+o.FirstSeconds, s.OtherSeconds+o.OtherSeconds
}

// union returns a new list, in order, of the first few values that came.
func union[T cmp.Ordered](a, b []T) []T {
	const most = 10
	all := append([]T{}, a...)
	for _, value := range b {
		if len(all) < most && !slices.Contains(all, value) {
			all = append(all, value)
		}
	}
	slices.Sort(all)
	return all
}

// WorstFirst orders shapes by failures, differences, lost indexes, and then the time that the other cluster adds.
func WorstFirst(a, b ComparedShape) int {
	rank := func(s *ComparedShape) []float64 {
		all, lost := float64(max(s.Compared.Compared, 1)), 0.0
		if s.LostIndex {
			lost = 1
		}
		return []float64{float64(s.Failed) / all, float64(s.Different) / all, lost, (s.OtherSeconds - s.FirstSeconds) / float64(max(s.Timed, 1))}
	}
	return cmp.Or(slices.Compare(rank(&b), rank(&a)), cmp.Compare(a.Cluster, b.Cluster), cmp.Compare(a.Shape, b.Shape))
}

// Comparisons is what several have found.
type Comparisons struct {
	Clusters []Comparison    `json:"clusters"`
	Rows     []ComparedShape `json:"rows"`
}

// JoinComparisons adds up what each instance has found, and puts the worst shapes first.
func JoinComparisons(parts []Comparisons) Comparisons {
	all, places := Comparisons{[]Comparison{}, []ComparedShape{}}, map[[2]string]int{}
	for _, part := range parts {
		for _, c := range part.Clusters {
			i := slices.IndexFunc(all.Clusters, func(other Comparison) bool { return other.Cluster == c.Cluster })
			if i < 0 {
				all.Clusters = append(all.Clusters, c)
				continue
			}
			sum := &all.Clusters[i]
			sum.Add(c.Compared)
			sum.Began, sum.Dropped, sum.Problem = slices.MinFunc([]time.Time{sum.Began, c.Began}, time.Time.Compare), sum.Dropped+c.Dropped, cmp.Or(sum.Problem, c.Problem)
		}
		for _, row := range part.Rows {
			key := [2]string{row.Cluster, row.Shape}
			if _, known := places[key]; !known {
				places[key], all.Rows = len(all.Rows), append(all.Rows, ComparedShape{})
			}
			all.Rows[places[key]].Add(&row)
		}
	}
	slices.SortFunc(all.Rows, WorstFirst)
	return all
}

// LegacyUse is one application's use of something that works only through the proxy, or not on a newer server.
type LegacyUse struct {
	LegacyUser
	Requests uint64    `json:"requests"`
	LastSeen time.Time `json:"lastSeen"`
}

// LegacyUser tells one LegacyUse from another. User and Address are set only for a client that gives no appName.
type LegacyUser struct {
	Cluster string `json:"cluster"`
	Feature string `json:"feature"`
	AppName string `json:"appName"`
	Driver  string `json:"driver"`
	Version string `json:"version"`
	User    string `json:"user"`
	Address string `json:"address"`
}
