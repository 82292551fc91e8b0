// Package status holds what the proxy reports of itself: the counters that each
// loop keeps, and the snapshot that metrics and the status page are made of. It
// has no I/O. Nothing in it holds a password or a document's content.
package status

import "time"

// Snapshot is the proxy at one moment. It belongs to whoever asked for it.
type Snapshot struct {
	Version         string    `json:"version"`
	Started         time.Time `json:"started"`
	Time            time.Time `json:"time"`
	Draining        bool      `json:"draining"`
	BufferedBytes   int64     `json:"bufferedBytes"`
	DroppedLogLines uint64    `json:"droppedLogLines"`
	LatencyBounds   []float64 `json:"latencyBoundsSeconds"`
	Clusters        []Cluster `json:"clusters"`

	Instance string `json:"instance"` // names this process
	Peers    []Peer `json:"peers"`

	Certificates []Certificate `json:"certificates"`
	LastReload   *Reload       `json:"lastReload,omitempty"`
}

// Peer is another instance, or an address at which one should be.
type Peer struct {
	Address  string `json:"address"`
	Instance string `json:"instance,omitempty"`
	Up       bool   `json:"up"`
	Error    string `json:"error,omitempty"`
	Version  string `json:"version,omitempty"`
	Draining bool   `json:"draining,omitempty"`
	// Differs has the config's keys that it has other settings for, and "pause", "exclusions" or "deployment" after a cluster's name.
	Differs []string `json:"differs"`
}

// Certificate is one that the proxy presents.
type Certificate struct {
	Cluster  string    `json:"cluster"`
	Listener string    `json:"listener"` // empty for the one that servers are shown
	Expires  time.Time `json:"expires"`
}

// Reload is an attempt to apply a changed config.
type Reload struct {
	Time time.Time `json:"time"`
	OK   bool      `json:"ok"` // the log has the cause of a failure
}

// Cluster is one upstream deployment and its clients.
type Cluster struct {
	Name      string   `json:"name"`
	Topology  string   `json:"topology"` // an sdam.TopologyType
	SetName   string   `json:"setName,omitempty"`
	Writable  bool     `json:"writable"`
	Paused    bool     `json:"paused"`
	Listeners []string `json:"listeners"`
	Members   []Member `json:"members"`
	// Problem says what keeps members out of reach, if their own errors do not, or why they refuse the proxy.
	Problem string `json:"problem,omitempty"`
	// Rejected says that the servers are up, and will not work with this config.
	Rejected bool `json:"rejected,omitempty"`

	Clients        int           `json:"clients"`
	RefusedClients uint64        `json:"refusedClients"` // at a limit, since the start
	Applications   []Application `json:"applications"`   // the most clients first
	Users          int           `json:"users"`          // logged in now or lately

	Work
	HeldRequests int64 `json:"heldRequests"`
	HeldBytes    int64 `json:"heldBytes"`
	Cursors      int   `json:"cursors"`
	// StalledRequests have been under way for a second or more, and do not wait by design.
	StalledRequests int `json:"stalledRequests"`

	Rules         []Rule  `json:"rules"`
	ByApplication []Total `json:"byApplication"`
	ByUser        []Total `json:"byUser"`

	// These only grow. Each map has every reason.
	Requests  []Requests        `json:"requests"`
	Held      map[string]uint64 `json:"held"`
	Retried   map[string]uint64 `json:"retried"`
	Refused   map[string]uint64 `json:"refused"`
	Fallbacks map[string]uint64 `json:"readFallbacks"`
	// ReadQuestions counts how often the primary was asked what reads must see.
	ReadQuestions uint64 `json:"readQuestions"`
	// ReadWaits counts the waits for a secondary to have a write.
	ReadWaits       uint64  `json:"readWaits"`
	ReadWaitSeconds float64 `json:"readWaitSeconds"`
	// Replays are by how they ended, and Unprotected is the work that replay could not cover, by the reason.
	Replays       []Count    `json:"replays"`
	Unprotected   []Count    `json:"unprotected"`
	ReplayBytes   int64      `json:"replayBytes"` // kept now
	MergedReads   Merged     `json:"mergedReads"`
	MergedInserts Merged     `json:"mergedInserts"`
	Reads         Operations `json:"reads"`
	Writes        Operations `json:"writes"`
	// Switchover says what one that is under way is doing.
	Switchover string `json:"switchover,omitempty"`
	// Comparison is nil unless compare is set. Legacy counts the uses of each feature that is out of date.
	Comparison *Comparison       `json:"comparison,omitempty"`
	Legacy     map[string]uint64 `json:"legacy"`

	// PoolWaits counts the requests that queued for a connection.
	PoolWaits          uint64  `json:"poolWaits"`
	PoolWaitSeconds    float64 `json:"poolWaitSeconds"`
	FailoverCount      uint64  `json:"failoverCount"`      // of those that have ended
	UnplannedFailovers uint64  `json:"unplannedFailovers"` // of those, the ones that no switchover made
	FailoverSeconds    float64 `json:"failoverSeconds"`

	Failovers []Failover `json:"failovers"` // the latest few, oldest first
}

// Merged counts the requests that were answered together with others, and the commands that stood for them.
type Merged struct {
	Requests uint64 `json:"requests"`
	Commands uint64 `json:"commands"`
}

// Work is what a pause waits for.
type Work struct {
	RunningRequests  int `json:"runningRequests"`
	OpenTransactions int `json:"openTransactions"`
}

// Member is one server.
type Member struct {
	Address    string            `json:"address"`
	Role       string            `json:"role"` // an sdam.ServerType
	Error      string            `json:"error,omitempty"`
	Tags       map[string]string `json:"tags,omitempty"`
	RTTSeconds float64           `json:"rttSeconds"`
	LagSeconds *float64          `json:"lagSeconds,omitempty"` // of a secondary
	Pool       Pool              `json:"pool"`
	Excluded   bool              `json:"excluded,omitempty"`
	Reads      uint64            `json:"reads"` // since the start
	// ReadLimit is how many reads the pool keeps it to for now, if any.
	ReadLimit int `json:"readLimit,omitempty"`
	// Behind marks a secondary that reads no longer wait for.
	Behind bool `json:"behind,omitempty"`
}

// Pool counts a member's connections, and the requests that queue for one.
type Pool struct {
	Idle       int `json:"idle"`
	Busy       int `json:"busy"`
	Connecting int `json:"connecting"`
	Stalled    int `json:"stalled"` // of the busy
	Waiting    int `json:"waiting"`
}

// Application counts the clients that introduced themselves in one way. The names are the clients' own.
type Application struct {
	Name    string `json:"name"`
	Driver  string `json:"driver"`
	Version string `json:"version"`
	Clients int    `json:"clients"`
}

// Requests counts the finished requests of one command on one member. Both
// names come from sets that clients cannot grow.
type Requests struct {
	Member   string            `json:"member"` // empty if it reached none
	Command  string            `json:"command"`
	Outcomes map[string]uint64 `json:"outcomes"`
	// Latency is by outcome, and has those that occurred. It leaves out requests that wait by design.
	Latency map[string]Histogram `json:"latency"`
}

// Histogram counts requests by the first of the snapshot's LatencyBounds that
// they did not exceed, with one more count for the rest.
type Histogram struct {
	Counts  []uint64 `json:"counts"`
	Seconds float64  `json:"seconds"` // in all
}

// Total is the number of requests.
func (h Histogram) Total() (n uint64) {
	for _, count := range h.Counts {
		n += count
	}
	return n
}

// Failover is one change of primary.
type Failover struct {
	From    string    `json:"from"`
	To      string    `json:"to"` // empty while it goes on
	Began   time.Time `json:"began"`
	Seconds float64   `json:"seconds"`
	// How many requests were held, sent again and failed meanwhile.
	Held    int64 `json:"held"`
	Retried int64 `json:"retried"`
	Failed  int64 `json:"failed"`
	// LostTransactions were open and idle, and ended with the old primary. They count as failed too.
	LostTransactions int64 `json:"lostTransactions"`
	// Planned marks a switchover, which began when requests were first held.
	Planned bool    `json:"planned"`
	Replays []Count `json:"replays"`
}

// Switchover is the result of a planned change of primary.
type Switchover struct {
	From          string  `json:"from"`
	To            string  `json:"to"`
	PausedSeconds float64 `json:"pausedSeconds"`
}
