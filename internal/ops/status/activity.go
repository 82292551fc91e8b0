package status

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"
)

// This file has what the proxy reports of its clients' work. The names are the clients' own.

// Origin says whose work something is.
type Origin struct {
	User    string `json:"user"` // as name@database; empty with no login
	AppName string `json:"appName"`
	Client  string `json:"client"`
	Peer    string `json:"peer,omitempty"` // the instance that has it, unless that is the one that was asked
}

// Request is one that is under way, or a slow one that has ended.
type Request struct {
	ID         string  `json:"id"`
	Cluster    string  `json:"cluster"`
	AgeSeconds float64 `json:"ageSeconds"` // for one that has ended, how long it took
	Stage      string  `json:"stage"`
	Origin
	Member      string `json:"member"`
	Command     string `json:"command"`
	Namespace   string `json:"namespace"`
	Shape       string `json:"shape"`                 // its id
	Query       string `json:"query"`                 // its text
	Rule        string `json:"rule,omitempty"`        // whose turn it waits for
	Transaction string `json:"transaction,omitempty"` // the id of the one that it belongs to
	Waits       bool   `json:"waits,omitempty"`       // for data, by design
	Writes      bool   `json:"writes,omitempty"`
	ClientLeft  bool   `json:"clientLeft,omitempty"`

	Ended   time.Time `json:"ended,omitzero"`
	Outcome string    `json:"outcome,omitempty"`
	// MayHaveGoneOn marks a write that was at its server when its client left.
	MayHaveGoneOn bool `json:"mayHaveGoneOn,omitempty"`
}

// Transaction is one that is open.
type Transaction struct {
	ID          string  `json:"id"`
	Cluster     string  `json:"cluster"`
	AgeSeconds  float64 `json:"ageSeconds"`
	IdleSeconds float64 `json:"idleSeconds"` // since its last statement began
	Origin
	Member string `json:"member"`
}

// Activity is the work under way, oldest first.
type Activity struct {
	Requests     []Request     `json:"requests"`
	Transactions []Transaction `json:"transactions"`
}

// Add appends another's.
func (a *Activity) Add(other Activity) {
	a.Requests, a.Transactions = append(a.Requests, other.Requests...), append(a.Transactions, other.Transactions...)
}

// At marks all of it as a peer's.
func (a *Activity) At(peer string) Activity {
	for i := range a.Requests {
		a.Requests[i].Peer = peer
	}
	for i := range a.Transactions {
		a.Transactions[i].Peer = peer
	}
	return *a
}

// Sort puts the oldest first.
func (a *Activity) Sort() {
	slices.SortStableFunc(a.Requests, func(x, y Request) int { return cmp.Compare(y.AgeSeconds, x.AgeSeconds) })
	slices.SortStableFunc(a.Transactions, func(x, y Transaction) int { return cmp.Compare(y.AgeSeconds, x.AgeSeconds) })
}

// Summary names the oldest few, or is empty.
func (a *Activity) Summary() string {
	const shown = 3
	var parts []string
	add := func(what, id string, o Origin, age float64) {
		parts = append(parts, fmt.Sprintf("%s %s (application %q, user %q, %.1f s old)", what, id, o.AppName, o.User, age))
	}
	a.Sort()
	for _, r := range a.Requests[:min(len(a.Requests), shown)] {
		add(fmt.Sprintf("%q on %q, request", r.Command, r.Namespace), r.ID, r.Origin, r.AgeSeconds)
	}
	for _, t := range a.Transactions[:min(len(a.Transactions), shown)] {
		add("transaction", t.ID, t.Origin, t.AgeSeconds)
	}
	if more := len(a.Requests) + len(a.Transactions) - len(parts); more > 0 {
		parts = append(parts, fmt.Sprint(more, " more"))
	}
	return strings.Join(parts, ", ")
}

// Filter chooses work. Each field that is set must hold.
type Filter struct {
	Cluster, ID   string
	User, AppName string // User may leave the database out
	MinAge        time.Duration
}

// Admits reports whether the filter chooses a request or a transaction.
func (f *Filter) Admits(id string, o Origin, age time.Duration) bool {
	name := o.User[:max(strings.LastIndexByte(o.User, '@'), 0)]
	return (f.ID == "" || f.ID == id) && (f.User == "" || f.User == o.User || f.User == name) && (f.AppName == "" || f.AppName == o.AppName) && age >= f.MinAge
}

// Cancellation is the work that a cancel has ended.
type Cancellation struct {
	Activity
	// Unconfirmed says, for each that a server may still be running, why that is not known.
	Unconfirmed []string `json:"unconfirmed"`
}

// Others is the key of the row for the names that a table had no room for.
const Others = "(others)"

// TopRow is the last five minutes of one application, user, namespace or shape.
type TopRow struct {
	Cluster       string  `json:"cluster"`
	Key           string  `json:"key"`
	Query         string  `json:"query,omitempty"` // a shape's text
	Requests      uint64  `json:"requests"`
	Errors        uint64  `json:"errors"`
	Seconds       float64 `json:"seconds"` // in all
	P50Seconds    float64 `json:"p50Seconds"`
	P99Seconds    float64 `json:"p99Seconds"`
	MaxSeconds    float64 `json:"maxSeconds"`
	QueuedSeconds float64 `json:"queuedSeconds"`
	BytesIn       uint64  `json:"bytesIn"`
	BytesOut      uint64  `json:"bytesOut"`
	Merged        uint64  `json:"merged"` // of the requests
}

// Total is the counts of one application or user, or of those that have none of their own.
type Total struct {
	Name     string  `json:"name"`
	Others   bool    `json:"others,omitempty"`
	Requests uint64  `json:"requests"`
	Errors   uint64  `json:"errors"`
	Seconds  float64 `json:"seconds"`
}

// Rule is what one rule has done since it was added, and what it does now.
type Rule struct {
	Name    string `json:"name"`
	Matches uint64 `json:"matches"`
	Refused uint64 `json:"refused"`
	Running int    `json:"running"` // under its limits
	Waiting int    `json:"waiting"`
}

// Plural returns a number with its noun.
func Plural[N int | int64 | uint64](n N, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprint(n, " ", noun, "s")
}
